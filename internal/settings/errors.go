package settings

import (
	"errors"
	"fmt"
)

// ErrInvalid matches every Error.
var ErrInvalid = errors.New("invalid setting")

// Error says why a setting was refused.
type Error struct{ Name, Value, Reason string }

func (e *Error) Error() string {
	return fmt.Sprintf("%v %s=%q: %s", ErrInvalid, e.Name, e.Value, e.Reason)
}

func (e *Error) Unwrap() error { return ErrInvalid }

// Expose lets errors.As find the first Error in err as a *T. T is the public error
// type with the same fields in package partition, which this package cannot import.
// The message stays the same.
func Expose[T ~struct{ Name, Value, Reason string }, P interface {
	*T
	error
}](err error) error {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	public := T(*e)
	return &exposedError{err, P(&public)}
}

type exposedError struct{ cause, public error }

func (e *exposedError) Error() string { return e.cause.Error() }

func (e *exposedError) Unwrap() []error { return []error{e.cause, e.public} }
