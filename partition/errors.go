package partition

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Errors of reading, for errors.Is.
var (
	// ErrOutOfRange is an offset below the start or beyond the end: see RangeError.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrNotFound is an offset that has no record, or a cursor that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrTruncated means that records already read were removed: see TruncatedError.
	ErrTruncated = errors.New("log truncated")
	// ErrCorrupt is damage to stored data: see CorruptError.
	ErrCorrupt = log.ErrCorrupt
	// ErrUnavailable means that the data cannot be reached now. Try again.
	ErrUnavailable = cold.ErrUnavailable
)

// Errors of writing, for errors.Is.
var (
	// ErrConflict is an AppendAt whose offset was not the next: see ConflictError.
	ErrConflict = errors.New("offset conflict")
	// ErrTooLarge is a batch over a limit: see TooLargeError.
	ErrTooLarge = log.ErrTooLarge
	// ErrTimestamp is a record whose time was refused: see TimestampError.
	ErrTimestamp = log.ErrTimestamp
	// ErrFull means that the disk or the disk budget has no room. Writes resume
	// once there is some.
	ErrFull = errors.New("no room")
	// ErrUnknownOutcome means that the change may or may not have reached the
	// disk. Reopen the partition to find out.
	ErrUnknownOutcome = log.ErrUnknownOutcome
	// ErrFailed refuses a write because the outcome of an earlier one is unknown.
	ErrFailed = errors.New("the partition takes no writes until it is reopened")
)

// Errors of any call, for errors.Is.
var (
	// ErrLocked means that the directory has a writer: see LockedError.
	ErrLocked = vfs.ErrLocked
	// ErrReadOnly refuses a change through a partition opened with Options.ReadOnly.
	ErrReadOnly = errors.New("the partition is open read-only; open it without Options.ReadOnly to change it")
	// ErrClosed refuses any call after Close.
	ErrClosed = errors.New("the partition is closed; open it again")
	// ErrSetting is an unknown setting or a bad value: see SettingError.
	ErrSetting = settings.ErrInvalid
	// ErrOwnerPolicy refuses retention to a guest, or a dry run to a read-only
	// partition, that has no Options.Retention while the log's owner has one.
	ErrOwnerPolicy = errors.New("the log's owner decides retention with a policy in its code, so only the owner can run it")
)

// Errors that package log defines, as it is where they arise.
type (
	// CorruptError gives the Path, the Position in bytes, the first Offset and the
	// Reason of damage. It matches ErrCorrupt.
	CorruptError = log.CorruptError
	// TooLargeError gives the Size of a batch and the Limit that it passed. It matches ErrTooLarge.
	TooLargeError = log.TooLargeError
	// TimestampError gives the Index of a record among those appended, its Time, and
	// the Limit that it passed. It matches ErrTimestamp.
	TimestampError = log.TimestampError
)

// SettingError says why a setting was refused. It matches ErrSetting.
type SettingError struct{ Name, Value, Reason string }

func (e *SettingError) Error() string { return (*settings.Error)(e).Error() }

func (e *SettingError) Unwrap() error { return ErrSetting }

// LockedError says who writes a directory. It matches ErrLocked.
type LockedError struct {
	// PID is zero if it is not known.
	PID int
	// Holder describes it for a person.
	Holder string
}

func (e *LockedError) Error() string { return (*vfs.HeldError)(e).Error() }

func (e *LockedError) Unwrap() error { return ErrLocked }

// RangeError gives the offsets that the log held. It matches ErrOutOfRange.
type RangeError struct{ Offset, StartOffset, EndOffset int64 }

func (e *RangeError) Error() string {
	return fmt.Sprintf("%v: %d, and the log starts at %d and ends before %d", ErrOutOfRange, e.Offset, e.StartOffset, e.EndOffset)
}

func (e *RangeError) Unwrap() error { return ErrOutOfRange }

// TruncatedError matches ErrTruncated. The reader had reached Offset; of what it
// read, only the records below Cut are still in the log.
type TruncatedError struct{ Offset, Cut int64 }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("%v from offset %d, and the reader had reached %d; discard what it read from there, and read again",
		ErrTruncated, e.Cut, e.Offset)
}

func (e *TruncatedError) Unwrap() error { return ErrTruncated }

// ConflictError gives the offset that was next. It matches ErrConflict.
type ConflictError struct{ Offset, Next int64 }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%v: asked to append at %d, but %d is next; read up to it and decide again", ErrConflict, e.Offset, e.Next)
}

func (e *ConflictError) Unwrap() error { return ErrConflict }

// opError adds the operation and the directory to an error, and ErrFull if that
// is what it comes to.
func opError(op, dir string, err error) error {
	switch {
	case err == nil:
		return nil
	case vfs.IsFull(err) && !errors.Is(err, ErrFull) && !errors.Is(err, ErrUnknownOutcome) && !errors.Is(err, ErrFailed):
		return fmt.Errorf("%s %s: %w; free some and try again: %w", op, dir, ErrFull, err)
	}
	return fmt.Errorf("%s %s: %w", op, dir, settings.Expose[SettingError](err))
}

func (p *Partition) opError(op string, err error) error { return opError(op, p.dir.Path, err) }
