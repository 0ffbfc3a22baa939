package crc32c

import "hash/crc32"

// Table is for a checksum taken in pieces, through hash/crc32.
var Table = crc32.MakeTable(crc32.Castagnoli)

// Sum returns the CRC-32C of data.
func Sum(data []byte) uint32 { return SumBefore(data, data) }
