package main

import (
	"strconv"

	"github.com/seglog/seglog/topic"
)

// recordFormat writes a record as a line of output.
type recordFormat struct {
	*app
	separator, nullMarker string

	// blankTombstones counts the tombstones that were written just like an empty value.
	blankTombstones int64
}

func (f *recordFormat) append(dst []byte, partition int, r *topic.Record) []byte {
	if f.json {
		dst = strconv.AppendInt(append(dst, `{"partition":`...), int64(partition), 10)
		return append(appendRecord(append(dst, ','), r), '\n')
	}
	if f.separator != "" {
		dst = append(f.appendData(dst, r.Key), f.separator...)
	}
	switch isTombstone := r.Value == nil && r.Key != nil; {
	case r.Value == nil && f.nullMarker != "":
		dst = append(dst, f.nullMarker...)
	case isTombstone && f.terminal.out:
		dst = append(dst, "(tombstone)"...)
	case isTombstone:
		f.blankTombstones++
	}
	return append(f.appendData(dst, r.Value), '\n')
}

func (f *recordFormat) appendData(dst, data []byte) []byte {
	if f.terminal.out {
		return appendEscaped(dst, data)
	}
	return append(dst, data...)
}
