// Package errs declares the errors that the packages under partition return, and
// gives one form to the errors that leave packages partition and topic.
package errs

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Op prefixes err, which is not nil, with an operation and its subject. An error from
// a full disk is made to match ErrFull, unless the partition has to be reopened
// before a retry.
func Op(op, subject string, err error) error {
	mustReopen := errors.Is(err, log.ErrUnknownOutcome) || errors.Is(err, ErrFailed)
	if vfs.IsFull(err) && !errors.Is(err, ErrFull) && !mustReopen {
		return fmt.Errorf("%s %s: %w; free some and try again: %w", op, subject, ErrFull, err)
	}
	return fmt.Errorf("%s %s: %w", op, subject, err)
}

// Expose lets errors.As find the first E in err as the public type that convert
// returns. Internal packages cannot return that type themselves, because the package
// that declares it imports them. The message stays the same.
func Expose[E error](err error, convert func(E) error) error {
	if internal, ok := err.(E); ok { //nolint:errorlint // unwrapped, it can simply be replaced
		return convert(internal)
	}
	if internal, ok := errors.AsType[E](err); ok {
		return &exposedError{cause: err, public: convert(internal)}
	}
	return err
}

type exposedError struct{ cause, public error }

func (e *exposedError) Error() string { return e.cause.Error() }

func (e *exposedError) Unwrap() []error { return []error{e.cause, e.public} }
