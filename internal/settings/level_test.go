package settings

import (
	"testing"

	"github.com/stretchr/testify/require"
)

type given = map[string]string

func TestParseLevel(t *testing.T) {
	for _, c := range []struct {
		given given
		want  Level
	}{
		{given{"retention.ms": " +5 "}, Level{RetentionMs: 5}},
		{given{"log.retention.ms": "7d"}, Level{RetentionMs: 604_800_000}},
		{given{"log.retention.hours": "-7"}, Level{RetentionMs: Off}},
		{given{"log.retention.hours": "1", "log.retention.minutes": "999"}, Level{RetentionMs: 999 * 60_000}},
		{given{"log.retention.hours": "1", "log.retention.minutes": "1", "log.retention.ms": "-1"}, Level{RetentionMs: Off}},
		{given{"log.roll.ms": "1000", "log.segment.ms": "1s", "segment.ms": "1000"}, Level{SegmentMs: 1000}},
		{given{"retention.bytes": "-9", "segment.bytes": "1.5 GiB"}, Level{RetentionBytes: Off, SegmentBytes: 3 << 29}},
		{given{"message.max.bytes": "5MB", "compression.type": "ZSTD"}, Level{MaxMessageBytes: 5_000_000, Compression: 4}},
	} {
		level, err := Parse(Properties(c.given))
		require.NoError(t, err)
		require.Equal(t, c.want, level)
		again, err := Parse(Properties(level.Strings()))
		require.NoError(t, err)
		require.Equal(t, level, again)
	}
}

func TestParseLevelRefuses(t *testing.T) {
	for says, given := range map[string]given{
		"0 or more milliseconds, or -1": {"retention.ms": "-2"},
		"such as 90s":                   {"retention.ms": "1M"},
		"such as 500MB":                 {"segment.bytes": "1G"},
		"whole number of bytes, or":     {"segment.bytes": "1.000kb"},
		"whole number of milliseconds,": {"segment.ms": ""},
		"fits 64 bits":                  {"retention.ms": "99999999999999999999"},
		"fits 32 bits":                  {"log.retention.hours": "7d"},
		"0 to 268435456 bytes":          {"max.message.bytes": "257MiB"},
		"gzip or snappy":                {"compression.type": "none"},
		"compact or compact,delete":     {"cleanup.policy": "compact,"},
		"number from 0 to 1":            {"min.cleanable.dirty.ratio": "NaN"},
		"nearest is segment.bytes":      {"Segment.Byte": "100"},
		"weaken durability":             {"log.flush.interval.ms": "1"},
		`disagrees with log.roll.ms`:    {"log.roll.ms": "1", "segment.ms": "2"},
	} {
		_, err := Parse(Properties(given))
		require.ErrorIs(t, err, ErrInvalid)
		require.ErrorContains(t, err, says)
	}
}

func TestDefaultsAreValid(t *testing.T) {
	for _, d := range Table {
		value, err := d.parse(d.Format(d.Default), 1)
		require.NoError(t, err)
		require.Equal(t, d.Default, value)
	}
}

func TestCompactionSettingsAsUsersWriteThem(t *testing.T) {
	for _, c := range []struct{ name, given, want string }{
		{"cleanup.policy", " Delete , COMPACT", "compact,delete"},
		{"cleanup.policy", "compact,compact", "compact"},
		{"cleanup.policy", "delete,delete", "delete"},
		{"min.cleanable.dirty.ratio", ".01", "0.01"},
		{"min.cleanable.dirty.ratio", "1.0E-9", "1e-09"},
		{"min.cleanable.dirty.ratio", "-0", "0"},
	} {
		level, err := Parse(Properties(given{c.name: c.given}))
		require.NoError(t, err)
		require.Equal(t, given{c.name: c.want}, level.Strings())
	}
	values := Resolve(Level{MinCompactionLagMs: 2, MaxCompactionLagMs: 1})
	require.ErrorContains(t, values.Check(), "below min.compaction.lag.ms=2")
}
