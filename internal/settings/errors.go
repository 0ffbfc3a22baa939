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
