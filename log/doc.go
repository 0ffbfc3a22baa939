// Package log holds records, Kafka's record batch format (magic 2), and the
// .log file, which is batches back to back. It is a building block of package
// partition, which aliases the names that programs need.
//
// A batch is big-endian:
//
//	 0  i64  base offset                 outside the CRC
//	 8  i32  length of all that follows  outside the CRC
//	12  i32  leader epoch                outside the CRC
//	16  i8   magic                       outside the CRC
//	17  u32  CRC-32C of all that follows
//	21  i16  attributes
//	23  i32  last offset minus the base offset
//	27  i64  base time
//	35  i64  largest time
//	43  i64  producer id, i16 epoch, i32 sequence
//	57  i32  record count
//	61       the records, compressed as one stream
//
// A timestamp held in an int64 is in milliseconds since the Unix epoch, or is NoTime.
//
// # Invariants
//
//  1. File.Read returns only complete batches whose CRC matches. The CRC does not cover the
//     base offset, so the caller checks that against the previous batch or an index.
//  2. A File returns copies, never mapped memory. A fault in a mapping does not crash the
//     process.
//  3. A length read from the disk is checked before it can cause a large allocation. No
//     batch decompresses to more than MaxBatchSize.
//  4. If Writer.Append fails, it wrote nothing, unless the error is ErrUnknownOutcome.
//  5. After Writer.Sync has failed, every later Sync on that Writer fails.
//
// # Locks
//
// File.mapped is read-locked to use the mapping, and write-locked to replace it.
// Writer.syncing allows one sync at a time. Neither is held while taking the other, or
// between calls. A Decoder has no lock, and needs one caller at a time.
package log
