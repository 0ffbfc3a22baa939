// Package crc32c computes the checksum of Kafka's batches. It gives the same results
// as hash/crc32, and uses that package except on processors with 512-bit carry-less
// multiplication. On those, a batch of a few hundred bytes takes a third of the time.
//
// The assembly reads no byte outside the data that it sums. The build tag purego leaves the
// assembly out. The package has no mutable state and no locks.
package crc32c
