//go:build !purego

package crc32c

import (
	"hash/crc32"
	"unsafe"

	"golang.org/x/sys/cpu"
)

var canFold = cpu.X86.HasSSE42 && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VPCLMULQDQ

// SumBefore is Sum for a caller that will soon read next. While it computes, it prefetches
// len(data) bytes from the start of next. A prefetch never faults, so next may be shorter.
func SumBefore(data, next []byte) uint32 {
	if !canFold {
		return crc32.Checksum(data, Table)
	}
	return fold(data, unsafe.SliceData(next), &multipliers)
}

// fold computes the CRC by folding. A 16-byte lane can be dropped without changing the CRC,
// if it is first multiplied by x to the power of some distance, and added to the lane that
// lies that distance ahead. fold does so for four lanes at once, until one lane remains.
//
//go:noescape
func fold(data []byte, fetch *byte, by *[6]multiplier) uint32

// multiplier holds the constants that fold the two halves of a lane over one distance.
type multiplier struct{ low, high uint64 }

// The last four are one vector, which moves three lanes onto the fourth.
var multipliers = [6]multiplier{ahead(256), ahead(64), ahead(48), ahead(32), ahead(16), {}}

func ahead(bytes int) multiplier { return multiplier{xToThe(8*bytes + 31), xToThe(8*bytes - 33)} }

// xToThe returns a power of x modulo the polynomial, with the bits reversed as the CRC has them.
func xToThe(n int) uint64 {
	power := uint32(1 << 31)
	for range n {
		power = power>>1 ^ power&1*crc32.Castagnoli
	}
	return uint64(power)
}
