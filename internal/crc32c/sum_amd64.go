//go:build !purego

package crc32c

import (
	"hash/crc32"
	"unsafe"

	"golang.org/x/sys/cpu"
)

var canFold = cpu.X86.HasSSE42 && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VPCLMULQDQ

// SumBefore is Sum, for a caller that will soon read next. While it computes, the
// processor fetches as much of next as there is of data. That never faults.
func SumBefore(data, next []byte) uint32 {
	if !canFold {
		return crc32.Checksum(data, Table)
	}
	return fold(data, unsafe.SliceData(next), &multipliers)
}

// fold rests on this: 16 bytes, multiplied by a power of x and added to the 16 that
// lie so far ahead, can be left out without changing the CRC. It does that to four
// lanes at once, until 16 bytes are all that remain.
//
//go:noescape
func fold(data []byte, fetch *byte, by *[6]multiplier) uint32

// multiplier moves the two halves of a lane ahead.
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
