package log

import (
	"errors"
	"fmt"
	"time"
)

// Sentinels for errors.Is. The struct errors below carry the details.
var (
	ErrCorrupt   = errors.New("corrupt data")
	ErrTooLarge  = errors.New("batch too large")
	ErrTimestamp = errors.New("timestamp out of range")
)

// CorruptError says where stored data is damaged. It matches ErrCorrupt.
type CorruptError struct {
	Path     string
	Position int64 // in bytes from the start of the file
	Offset   int64 // the first offset affected, or -1 if the file holds no records
	Reason   string
	// Legacy means that the bytes look like one of Kafka's formats before v2.
	Legacy bool
}

func (e *CorruptError) Error() string {
	if e.Offset < 0 {
		return fmt.Sprintf("%v in %s: %s", ErrCorrupt, e.Path, e.Reason)
	}
	return fmt.Sprintf("%v in %s at byte %d, offset %d: %s", ErrCorrupt, e.Path, e.Position, e.Offset, e.Reason)
}

func (e *CorruptError) Unwrap() error { return ErrCorrupt }

// TooLargeError describes a batch that was refused. It matches ErrTooLarge.
type TooLargeError struct {
	Size, Limit int64
	// Expanded means that Size is before compression and Limit is MaxBatchSize.
	Expanded bool
}

func (e *TooLargeError) Error() string {
	if e.Expanded {
		return fmt.Sprintf("%v: %d bytes uncompressed, and the fixed limit is %d; append fewer or smaller records at once",
			ErrTooLarge, e.Size, e.Limit)
	}
	return fmt.Sprintf("%v: %d bytes, and max.message.bytes is %d; append fewer records at once, or raise it (up to %d)",
		ErrTooLarge, e.Size, e.Limit, MaxBatchSize)
}

func (e *TooLargeError) Unwrap() error { return ErrTooLarge }

// TimestampError describes a record that was refused. It matches ErrTimestamp.
type TimestampError struct {
	Index int // of the record among those appended
	Time  time.Time
	Limit time.Time // the earliest or latest time allowed, whichever Time violates
}

func (e *TimestampError) Error() string {
	side, remedy := "after", "correct the time or raise message.timestamp.after.max.ms"
	switch {
	case e.Time.Unix() < 0:
		side, remedy = "before", "no earlier time can be stored"
	case e.Time.Before(e.Limit):
		side, remedy = "before", "correct the time or raise message.timestamp.before.max.ms"
	}
	return fmt.Sprintf("%v: record %d is dated %s, %s %s; %s", ErrTimestamp, e.Index,
		e.Time.UTC().Format(time.RFC3339Nano), side, e.Limit.UTC().Format(time.RFC3339Nano), remedy)
}

func (e *TimestampError) Unwrap() error { return ErrTimestamp }
