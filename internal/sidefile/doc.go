// Package sidefile reads and writes the small files that hold what Kafka's
// format lacks. Each is an envelope, big-endian:
//
//	0    4 bytes  kind
//	4    u32      format version
//	8    u32      n
//	12   n bytes  payload
//	12+n u64      xxhash64 of all that precedes it
//
// A file that is replaced as a whole holds one envelope. A file that is overwritten in place
// holds two: see Slots.
//
// # Invariants
//
//  1. The envelope's layout never changes, so every release can tell a damaged file from
//     one in a newer format.
//  2. A payload is returned only if its checksum, kind and version are valid.
//  3. A crash during a write to Slots leaves the last synced value or a later one.
//
// # Locks
//
// The package has no locks. Slots needs one caller at a time, but ReadSlots may run
// concurrently with a writer, even one in another process.
package sidefile
