package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// epochUnit is a unit in which programs count time since 1970.
type epochUnit struct {
	name   string
	least  int64 // the count in 1973
	toTime func(count int64) time.Time
}

const millisecondsName = "milliseconds"

// Each unit is 1,000 times the one before, so for dates from 1973 to 2286 their counts do not overlap.
var epochUnits = []epochUnit{
	{"seconds", 1e8, func(n int64) time.Time { return time.Unix(n, 0) }},
	{millisecondsName, 1e11, time.UnixMilli},
	{"microseconds", 1e14, time.UnixMicro},
	{"nanoseconds", 1e17, func(n int64) time.Time { return time.Unix(0, n) }},
}

// likelyUnit returns the unit in which count would be a likely date, and that date.
func likelyUnit(count int64) (name string, date time.Time, ok bool) {
	for _, unit := range epochUnits {
		if count >= unit.least && count/100 < unit.least {
			return unit.name, unit.toTime(count), true
		}
	}
	return "", time.Time{}, false
}

// explainEpoch returns an error that gives the date to write, if text is a likely count since 1970.
func explainEpoch(text string) error {
	whole, _, _ := strings.Cut(text, ".")
	count, _ := strconv.ParseInt(whole, 10, 64)
	unit, date, ok := likelyUnit(count)
	_, err := time.Parse("20060102", text[:min(len(text), 8)])
	mayBeDate := err == nil && strings.HasPrefix(text, "20") // as in 202503311430
	if !ok || mayBeDate {
		return nil
	}
	return fmt.Errorf("it looks like %s since 1970; write that with the year first, as %s", unit, formatTime(date))
}
