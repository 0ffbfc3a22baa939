package partition

import (
	"context"
	"io"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Errors of reading, for errors.Is.
var (
	// ErrOutOfRange is an offset below the start or beyond the end: see RangeError.
	ErrOutOfRange = errs.ErrOutOfRange
	// ErrNotFound is an offset or a key that has no record, or a cursor that does not exist.
	ErrNotFound = errs.ErrNotFound
	// ErrTruncated means that records already read were removed: see TruncatedError.
	ErrTruncated = errs.ErrTruncated
	// ErrCorrupt is damage to stored data: see CorruptError.
	ErrCorrupt = log.ErrCorrupt
	// ErrUnavailable means that the data cannot be reached now. Try again.
	ErrUnavailable = errs.ErrUnavailable
)

// Errors of writing, for errors.Is.
var (
	// ErrConflict is an AppendAt whose offset was not the next, or an AppendIf whose condition
	// did not hold: see ConflictError and KeyConflictError.
	ErrConflict = errs.ErrConflict
	// ErrTooLarge is a batch over a limit: see TooLargeError.
	ErrTooLarge = log.ErrTooLarge
	// ErrTimestamp is a record whose time was refused: see TimestampError.
	ErrTimestamp = log.ErrTimestamp
	// ErrFull means that the disk or the disk budget has no room. Writes resume
	// once there is some.
	ErrFull = errs.ErrFull
	// ErrUnknownOutcome means that the change may or may not have reached the
	// disk. Reopen the partition to find out, unless the error also matches a context's:
	// the append then goes on, and the partition stays usable.
	ErrUnknownOutcome = log.ErrUnknownOutcome
	// ErrFailed refuses a write because the outcome of an earlier one is unknown.
	ErrFailed = errs.ErrFailed
)

// Errors of any call, for errors.Is.
var (
	// ErrLocked means that the directory has a writer: see LockedError.
	ErrLocked = vfs.ErrLocked
	// ErrReadOnly refuses a change through a partition opened with Options.ReadOnly.
	ErrReadOnly = errs.ErrReadOnly
	// ErrClosed refuses any call after Close.
	ErrClosed = errs.ErrClosed
	// ErrSetting is an unknown setting or a bad value: see SettingError.
	ErrSetting = settings.ErrInvalid
	// ErrOwnerPolicy is what Retain and RetainDryRun return to a guest or a read-only
	// partition, if the log's owner sets Options.Retention and this caller does not.
	ErrOwnerPolicy = errs.ErrOwnerPolicy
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

// LockedError says which process writes a directory. It matches ErrLocked.
type LockedError struct {
	// PID is zero if it is not known.
	PID int
	// Holder describes the process for a person.
	Holder string
}

func (e *LockedError) Error() string { return (*vfs.HeldError)(e).Error() }

func (e *LockedError) Unwrap() error { return ErrLocked }

// RangeError gives the Offset that was asked for, and the offsets that the log held. It
// matches ErrOutOfRange.
type RangeError struct{ Offset, StartOffset, EndOffset int64 }

func (e *RangeError) Error() string { return (*errs.RangeError)(e).Error() }

func (e *RangeError) Unwrap() error { return ErrOutOfRange }

// TruncatedError matches ErrTruncated. The reader had reached Offset; of what it
// read, only the records below Cut are still in the log.
type TruncatedError struct{ Offset, Cut int64 }

func (e *TruncatedError) Error() string { return (*errs.TruncatedError)(e).Error() }

func (e *TruncatedError) Unwrap() error { return ErrTruncated }

// ConflictError gives the Offset that AppendAt asked for, and the one that was Next. It
// matches ErrConflict.
type ConflictError struct{ Offset, Next int64 }

func (e *ConflictError) Error() string { return (*errs.ConflictError)(e).Error() }

func (e *ConflictError) Unwrap() error { return ErrConflict }

// KeyConflictError gives a Key that refused an AppendIf, the Offset of its newest record, and the
// condition's Since. It matches ErrConflict.
type KeyConflictError struct {
	Key           []byte
	Offset, Since int64
}

func (e *KeyConflictError) Error() string { return (*errs.KeyConflictError)(e).Error() }

func (e *KeyConflictError) Unwrap() error { return ErrConflict }

// opError gives an error the form in which users get it: with the operation, the
// directory, and this package's error types.
func opError(op, dir string, err error) error {
	if err == nil {
		return nil
	}
	return errs.Op(op, vfs.At(dir).String(), expose(err))
}

func (p *Partition) opError(op string, err error) error { return opError(op, p.dir, err) }

func expose(err error) error {
	err = errs.Expose(err, func(e *errs.RangeError) error { return (*RangeError)(e) })
	err = errs.Expose(err, func(e *errs.TruncatedError) error { return (*TruncatedError)(e) })
	err = errs.Expose(err, func(e *errs.ConflictError) error { return (*ConflictError)(e) })
	err = errs.Expose(err, func(e *errs.KeyConflictError) error { return (*KeyConflictError)(e) })
	err = errs.Expose(err, func(e *vfs.HeldError) error { return (*LockedError)(e) })
	return errs.Expose(err, func(e *settings.Error) error { return (*SettingError)(e) })
}

// readError does not wrap io.EOF or the context's error, which callers compare with ==.
func (p *Partition) readError(ctx context.Context, err error) error {
	if err == nil || err == io.EOF || err == ctx.Err() { //nolint:errorlint // a wrapped one has another cause
		return err
	}
	return p.opError("read", err)
}
