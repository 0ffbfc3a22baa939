// Package log holds records, Kafka's record batch format (magic 2), and the
// .log file, which is batches back to back. It is a building block of package
// partition, which aliases the names that programs need.
//
// A batch is big-endian:
//
//	 0  i64  base offset               outside the CRC
//	 8  i32  length of all that follows  outside the CRC
//	12  i32  leader epoch              outside the CRC
//	16  i8   magic                     outside the CRC
//	17  u32  CRC-32C of all that follows
//	21  i16  attributes
//	23  i32  last offset, less the base offset
//	27  i64  base time
//	35  i64  largest time
//	43  i64  producer id, i16 epoch, i32 sequence
//	57  i32  record count
//	61       the records, compressed as one stream
//
// Times in this package are milliseconds since 1970, and NoTime for none.
package log

import "time"

// Record is one entry of a log. Nil and empty keys and values stay distinct.
type Record struct {
	// Offset is the record's place in the log. Appending ignores it.
	Offset int64
	// Time is kept to the millisecond. Appending gives a zero Time the clock's;
	// reading gives one for a record that Kafka stored with no timestamp.
	Time       time.Time
	Key, Value []byte
	// Headers keep their order and their duplicates.
	Headers []Header
}

// Header is a name and a value attached to a record.
type Header struct {
	Key   string
	Value []byte
}

// NoTime is Kafka's "no timestamp".
const NoTime int64 = -1

// Time converts a stored time. NoTime becomes the zero Time.
func Time(ms int64) time.Time {
	if ms == NoTime {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
