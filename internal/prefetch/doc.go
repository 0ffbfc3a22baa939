// Package prefetch asks the processor to load memory that will soon be read, so that the cache
// misses overlap. Unlike a read, a prefetch never faults and never waits for a disk.
//
// It does nothing except on amd64 and arm64, and nothing with the build tag purego. The package has no
// state and no locks.
package prefetch
