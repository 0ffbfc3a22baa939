package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// option is a flag that knows whether it was given, and has a parser of its own.
type option[T any] struct {
	value T
	given bool
	kind  string
	parse func(string) (T, error)
}

// add makes the option a flag of c. kind names its value in the help.
func (o *option[T]) add(c *cobra.Command, name, kind string, parse func(string) (T, error), help string) {
	o.kind, o.parse = kind, parse
	c.Flags().Var(o, name, help)
}

func (o *option[T]) Set(text string) (err error) {
	if o.given {
		return errors.New("the flag is given twice")
	}
	o.value, err = o.parse(strings.TrimSpace(text))
	o.given = true
	return err
}

func (o *option[T]) optional() operations.Optional[T] {
	return operations.Optional[T]{Value: o.value, Given: o.given}
}

func (o *option[T]) String() string { return "" }
func (o *option[T]) Type() string   { return o.kind }

// requireFlags makes flags mandatory.
func requireFlags(c *cobra.Command, names ...string) {
	for _, name := range names {
		_ = c.MarkFlagRequired(name) // fails only for a flag that c lacks
	}
}

// atLeast returns a parser of decimal numbers. The flag package would read 010 as octal.
func atLeast(least int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least {
			return 0, fmt.Errorf("write a whole number, %d or more", least)
		}
		return n, nil
	}
}

func parseOffset(text string) (int64, error) {
	switch n, err := strconv.ParseInt(text, 10, 64); {
	case strings.EqualFold(text, "earliest"):
		return partition.Earliest, nil
	case strings.EqualFold(text, "latest"):
		return partition.Latest, nil
	case err == nil && n >= 0:
		return n, nil
	}
	return 0, errors.New("write an offset of 0 or more, earliest or latest")
}

func parseSize(text string) (int64, error) {
	n, err := settings.Bytes.Parse(text)
	if err == nil && n <= 0 {
		err = errors.New("it must be above 0")
	}
	return n, err
}

// parseDuration reads 7d and 1h30m, but no number without a unit.
func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	ms, unitErr := settings.Millis.Parse(text)
	fitsDuration := ms >= 0 && ms <= math.MaxInt64/int64(time.Millisecond)
	if unitErr == nil && fitsDuration {
		d, err = time.Duration(ms)*time.Millisecond, nil
	}
	if err != nil || d < 0 || !hasUnit(text) {
		return 0, errors.New("write a length of time with its unit, such as 90s, 36h or 7d")
	}
	return d, nil
}

func hasUnit(text string) bool { return strings.TrimRight(text, "0123456789") == text }
