// Package coldread reads evicted segments from the cold store, in ranges, through one
// cache that the whole process shares. A partition has one Source, and each of its
// readers a Stream.
//
// Invariants:
//
//  1. A reader waits for a fetch only as long as its context lasts, even if the store
//     ignores contexts: each fetch runs in a goroutine of its own.
//  2. The cache holds at most 64 MiB, besides the ranges that readers are waiting for
//     or copying from. A range that nobody reads leaves it within 30 seconds.
//  3. A failed fetch is not cached.
//
// Locks: Source.mu, then extentCache.mu. Neither is held during a request.
package coldread
