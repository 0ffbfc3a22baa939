package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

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

func (o *option[T]) String() string { return "" }
func (o *option[T]) Type() string   { return o.kind }

// requireFlags makes flags mandatory.
func requireFlags(c *cobra.Command, names ...string) {
	for _, name := range names {
		_ = c.MarkFlagRequired(name) // fails only for a flag that c lacks
	}
}

// atLeast parses decimal numbers, where the flag package would take 010 for 8.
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
	if ms, unitErr := settings.Millis.Parse(text); unitErr == nil && ms >= 0 && ms <= math.MaxInt64/int64(time.Millisecond) {
		d, err = time.Duration(ms)*time.Millisecond, nil
	}
	if err != nil || d < 0 || !hasUnit(text) {
		return 0, errors.New("write a length of time with its unit, such as 90s, 36h or 7d")
	}
	return d, nil
}

func hasUnit(text string) bool { return strings.TrimRight(text, "0123456789") == text }

// parseMoment reads a date, or how long ago.
func (a *app) parseMoment(text string) (time.Time, error) {
	now := a.now()
	if d, err := parseDuration(text); err == nil {
		return now.Add(-d), nil
	}
	t, err := parseDate(text, now.Location())
	if errors.Is(err, errDate) {
		err = fmt.Errorf("%w, or how long ago, such as 2h or 7d", err)
	}
	return t, err
}

var (
	errDate = errors.New("write the year first, as in 2025-03-31, 2025-03-31 14:30 or 2025-03-31T14:30:00+07:00")

	datePattern = regexp.MustCompile(`^(\d{4})[-/](\d\d?)[-/](\d\d?)` +
		`(?:[T ] *(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)?)?` +
		` *(?:(Z|UTC|GMT)|([+-]\d\d)(?::?(\d\d))?(?: [A-Z]{3,5})?)?$`)
)

// parseDate reads a date with or without a time and a zone. Without one, it is in local.
func parseDate(text string, local *time.Location) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	p := datePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if p == nil || p[4] == "" && strings.HasPrefix(p[9], "-") { // 2025-03-31-14:30 may mean a time or a zone
		return time.Time{}, errDate
	}
	zone := "Z"
	if p[9] != "" {
		zone = p[9] + ":" + cmp.Or(p[10], "00")
	}
	wall, err := time.Parse(time.RFC3339, fmt.Sprintf("%s-%02s-%02sT%02s:%02s:%02s%s%s", p[1], p[2], p[3], p[4], p[5], p[6], p[7], zone))
	switch {
	case err != nil:
		return wall, errors.New("there is no such date or time")
	case p[8] != "" || p[9] != "":
		return wall, nil
	}
	return inZone(wall, local)
}

// inZone returns the one moment at which the clocks of a zone show wall.
func inZone(wall time.Time, zone *time.Location) (found time.Time, err error) {
	for _, near := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(near).In(zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := t.Zone(); actual != offset {
			continue
		} else if !found.IsZero() && !found.Equal(t) {
			return t, fmt.Errorf("the clocks showed that time twice; add the zone, %s or %s", found.Format("-07:00"), t.Format("-07:00"))
		}
		found = t
	}
	if found.IsZero() {
		err = errors.New("the clocks skipped that time; add a zone, such as Z or +02:00")
	}
	return found, err
}
