// Package tiering moves the sealed segments of a log to its store. A segment gets there in
// four steps, each durable before the next begins:
//
//	upload    its image is put in the store, and read back
//	record    the manifest gets its entry                      (Tx.AddUpload)
//	publish   the store gets a remote manifest that lists it   (Tx.SetPublished)
//	evict     its local files are removed                      (Tx.EvictBelow)
//
// It leaves the log as any segment does, when the start moves or a truncation commits.
//
// Invariants:
//
//  1. Nothing is written to a store until it is validated as this partition's own.
//  2. A local copy is evicted only after a remote manifest lists its object, or the objects
//     that it is a rewrite of.
//  3. An object is deleted only after a remote manifest without it is published, and only
//     by the partition that uploaded it.
//
// Locks: Tierer.runMu is held for a retention run and to replace an object, so no upload overlaps
// a garbage collection. Tierer.storeMu comes after it, and is held to validate the store and to publish.
// Both come before the engine's locks, and they are the only locks held during a request.
// So appends, reads and Close never wait for the store.
package tiering
