package errs

import (
	"errors"
	"fmt"
)

// Package partition exports and documents these.
var (
	ErrOutOfRange  = errors.New("offset out of range")
	ErrNotFound    = errors.New("not found")
	ErrTruncated   = errors.New("log truncated")
	ErrUnavailable = errors.New("data unavailable; try again")
	ErrConflict    = errors.New("offset conflict")
	ErrFull        = errors.New("no room")
	ErrFailed      = errors.New("the partition takes no writes until it is reopened")
	ErrReadOnly    = errors.New("the partition is open read-only; open it without Options.ReadOnly to change it")
	ErrClosed      = errors.New("the partition is closed; open it again")
	ErrOwnerPolicy = errors.New("the log's owner decides retention with a policy in its code, so only the owner can run it")
)

// NoCursor is the error for a cursor that does not exist.
func NoCursor(name string) error { return fmt.Errorf("cursor %q: %w", name, ErrNotFound) }

// RangeError reaches users as partition.RangeError.
type RangeError struct{ Offset, StartOffset, EndOffset int64 }

func (e *RangeError) Error() string {
	return fmt.Sprintf("%v: %d, and the log starts at %d and ends before %d", ErrOutOfRange, e.Offset, e.StartOffset, e.EndOffset)
}

func (e *RangeError) Unwrap() error { return ErrOutOfRange }

// TruncatedError reaches users as partition.TruncatedError.
type TruncatedError struct{ Offset, Cut int64 }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("%v from offset %d, and the reader had reached %d; discard what it read from there, and read again",
		ErrTruncated, e.Cut, e.Offset)
}

func (e *TruncatedError) Unwrap() error { return ErrTruncated }

// KeyConflictError reaches users as partition.KeyConflictError.
type KeyConflictError struct {
	Key           []byte
	Offset, Since int64
}

func (e *KeyConflictError) Error() string {
	return fmt.Sprintf("%v: a key must have no record from offset %d on, but its newest is at %d; read up to it and decide again",
		ErrConflict, e.Since, e.Offset)
}

func (e *KeyConflictError) Unwrap() error { return ErrConflict }

// ConflictError reaches users as partition.ConflictError.
type ConflictError struct{ Offset, Next int64 }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%v: asked to append at %d, but %d is next; read up to it and decide again", ErrConflict, e.Offset, e.Next)
}

func (e *ConflictError) Unwrap() error { return ErrConflict }
