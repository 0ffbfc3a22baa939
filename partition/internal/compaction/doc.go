// Package compaction removes records from sealed segments, in either tier. Compaction removes those
// that a newer record of the same key has superseded, and erasure those that a caller's function picks.
//
// Both use one rewriter. It copies what stays of a segment, or of several small ones, to a new file,
// and has the engine put that in their place (Tx.CommitRewrite).
//
// Compaction works in rounds. A round reads the keys of the dirty records, those from the clean
// offset on, to find which are superseded. It rewrites the segments, oldest first, has the replaced
// objects deleted, and then stores the new clean offset. One round covers up to 2^28 offsets.
//
// Invariants:
//
//  1. A record is dropped only for a newer one with the same bytes as its key, which is durable
//     in a sealed segment and, in a tiered log, listed by a remote manifest.
//  2. A tombstone is dropped only below the clean offset and the first damaged segment, where no
//     tier has an older record of its key.
//  3. Each rewrite is atomic, and leaves a log in which every key has its newest value. So
//     compaction and erasure may stop anywhere.
//  4. A rewritten segment covers the same offsets as the old ones, and ends with a batch that
//     reaches the last of them, or the last that its indexes can express.
//
// Locks: Compactor.mu is held for a whole compaction or erasure, and so for the caller's function
// and for requests to the store. It comes before the locks of tiering and the engine. Reads and
// Close never take it, and an append only when it is over the disk budget.
package compaction
