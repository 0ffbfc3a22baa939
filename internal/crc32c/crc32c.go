// Package crc32c computes the checksum of Kafka's batches. It gives the answers of
// hash/crc32, which it uses except on processors that can multiply 512 bits without
// carry. There, a batch of a few hundred bytes takes a third of the time.
//
// The build tag purego leaves the assembly out.
package crc32c

import "hash/crc32"

// Table is for a checksum taken in pieces, through hash/crc32.
var Table = crc32.MakeTable(crc32.Castagnoli)

// Sum returns the CRC-32C of data.
func Sum(data []byte) uint32 { return SumBefore(data, data) }
