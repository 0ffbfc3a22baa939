package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var errDate = errors.New("write the year first, as in 2025-03-31, 2025-03-31 14:30 or 2025-03-31T14:30:00+07:00")

// A date is 2006-1-2, then one of clockLayouts, then one of offsetLayouts. In a layout,
// a space matches any run of spaces, and seconds may have a fraction.
var (
	clockLayouts  = []string{" 15:04:05", "T15:04:05", " 15:04", "T15:04", "", "T 15:04:05", "T 15:04"}
	offsetLayouts = []string{"", "-07:00", "-0700", "-07", " -07:00", " -0700", " -07"}
)

const decades = 30 * 365 * 24 * time.Hour

// parseDateOrAge reads a date, or a duration that counts back from now.
func (a *app) parseDateOrAge(text string) (time.Time, error) {
	now := a.now()
	if d, err := parseDuration(text); err == nil {
		// Nobody counts decades in seconds or less, so this is a timestamp that was given its unit.
		if d > decades && strings.HasSuffix(text, "s") {
			a.note("warning: %s means that long ago, in %d; if it counts from 1970, write %s", text, now.Add(-d).Year(), formatTime(time.Unix(0, 0).Add(d)))
		}
		return now.Add(-d), nil
	}
	t, err := parseDate(text, now.Location())
	if errors.Is(err, errDate) {
		err = fmt.Errorf("%w, or how long ago, such as 2h or 7d", err)
	}
	return t, err
}

// parseDate reads a date, with an optional time and zone. A date with no zone is in local.
func parseDate(text string, local *time.Location) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	if err := explainEpoch(strings.TrimPrefix(strings.TrimSpace(text), "@")); err != nil {
		return time.Time{}, err
	}
	// Cut off the zone's name, because time.Parse reads a name that it does not know as UTC.
	text = strings.ToUpper(strings.TrimSpace(text))
	numbers := strings.TrimRight(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	zoneName := text[len(numbers):]
	t, hasOffset, err := parseByLayouts(strings.TrimRight(numbers, " "))
	namesUTC := zoneName == "Z" || zoneName == "UTC" || zoneName == "GMT"
	isAbbreviation := len(zoneName) >= 3 && len(zoneName) <= 5
	offsetGivesZone := hasOffset && (zoneName == "" || isAbbreviation) // as in +0200 CEST
	switch {
	case err != nil:
		return t, err
	case offsetGivesZone, namesUTC && !hasOffset:
		return t, nil
	case zoneName == "":
		return inZone(t, local)
	}
	return time.Time{}, errDate
}

// parseByLayouts tries every combination of layouts. Without an offset, the result is in UTC.
func parseByLayouts(text string) (_ time.Time, hasOffset bool, failure error) {
	// Accept 2025/03/31. A later slash, as in 10:00/11:00, must not become an offset's minus sign.
	n := min(len(text), len("2006/01/"))
	text = strings.ReplaceAll(text[:n], "/", "-") + text[n:]
	failure = errDate
	for _, offset := range offsetLayouts {
		for _, clock := range clockLayouts {
			if clock == "" && strings.Count(text, "-") > 2 {
				continue // 2025-03-31-14:30 may mean a time or an offset
			}
			t, err := time.Parse("2006-1-2"+clock+offset, text)
			if err == nil {
				return t, offset != "", nil
			}
			if e, ok := errors.AsType[*time.ParseError](err); ok && strings.HasSuffix(e.Message, "out of range") {
				failure = errors.New("there is no such date or time")
			}
		}
	}
	return time.Time{}, false, failure
}

// inZone returns the instant at which the clocks of zone show the date and time of wall.
// When daylight saving starts or ends there may be none or two, and both are errors.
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
