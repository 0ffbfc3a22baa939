package log

import "time"

// Record is one entry of a log. Nil and empty keys and values stay distinct.
type Record struct {
	// Offset is the record's number in the log. An append ignores it and assigns its own.
	Offset int64
	// Time is the record's timestamp, stored to the millisecond. An append replaces a zero
	// Time with the current time. A read returns a zero Time only for a record that Kafka
	// stored with no timestamp.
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

// Time converts a stored timestamp to a time.Time. NoTime becomes the zero Time.
func Time(ms int64) time.Time {
	if ms == NoTime {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
