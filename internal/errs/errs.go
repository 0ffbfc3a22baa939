// Package errs gives the errors that leave packages partition and topic one form.
package errs

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Package partition exports and documents these.
var (
	ErrFull   = errors.New("no room")
	ErrFailed = errors.New("the partition takes no writes until it is reopened")
)

// Op prefixes err with an operation and its subject, and returns nil for nil. An
// error from a full disk is made to match ErrFull, unless the partition has to be
// reopened before a retry. S is partition.SettingError: see settings.Expose.
func Op[S ~struct{ Name, Value, Reason string }, P interface {
	*S
	error
}](op, subject string, err error) error {
	if err == nil {
		return nil
	}
	mustReopen := errors.Is(err, log.ErrUnknownOutcome) || errors.Is(err, ErrFailed)
	if vfs.IsFull(err) && !errors.Is(err, ErrFull) && !mustReopen {
		return fmt.Errorf("%s %s: %w; free some and try again: %w", op, subject, ErrFull, err)
	}
	return fmt.Errorf("%s %s: %w", op, subject, settings.Expose[S, P](err))
}
