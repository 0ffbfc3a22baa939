//go:build !amd64 || purego

package crc32c

import "hash/crc32"

// SumBefore is Sum, for a caller that will soon read next.
func SumBefore(data, _ []byte) uint32 { return crc32.Checksum(data, Table) }
