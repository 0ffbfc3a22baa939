package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/seglog/seglog/partition"
)

// The layout of a record's key. The package comment draws it.
const (
	layout                 = 1
	typeAt, termAt, timeAt = 1, 2, 10
	maxKeySize             = timeAt + 16
	extensionsHeader       = "extensions"
)

// encode returns entries as records, which share their Data and Extensions.
func encode(entries []*raft.Log) []partition.Record {
	records := make([]partition.Record, len(entries))
	keys := make([]byte, len(entries)*maxKeySize)
	for i, e := range entries {
		key := keys[i*maxKeySize:][:timeAt:maxKeySize]
		key[0], key[typeAt] = layout, byte(e.Type)
		binary.BigEndian.PutUint64(key[termAt:], e.Term)
		records[i] = partition.Record{Key: appendTime(key, e.AppendedAt), Value: e.Data}
		if e.Extensions != nil {
			records[i].Headers = []partition.Header{{Key: extensionsHeader, Value: e.Extensions}}
		}
	}
	return records
}

// appendTime keeps t's offset from UTC if that is in whole minutes, as every zone's is today.
// Package time refuses or garbles some of the others.
func appendTime(dst []byte, t time.Time) []byte {
	_, offset := t.Zone()
	with, err := t.AppendBinary(dst)
	if err != nil || offset%60 != 0 {
		with, _ = t.UTC().AppendBinary(dst) // only a zone can make it fail
	}
	return with
}

// decode is the inverse of encode. The entry shares the record's value and header.
func decode(r *partition.Record, into *raft.Log) error {
	e := raft.Log{Index: uint64(r.Offset), Data: r.Value}
	if len(r.Key) < timeAt || r.Key[0] != layout {
		return fmt.Errorf("record %d is not a Raft entry in a layout that this seglog reads: %w", r.Offset, errors.ErrUnsupported)
	}
	if err := e.AppendedAt.UnmarshalBinary(r.Key[timeAt:]); err != nil {
		return fmt.Errorf("record %d is not a Raft entry: %w: %w", r.Offset, err, errors.ErrUnsupported)
	}
	e.Type, e.Term = raft.LogType(r.Key[typeAt]), binary.BigEndian.Uint64(r.Key[termAt:])
	for _, h := range r.Headers {
		if h.Key == extensionsHeader {
			e.Extensions = h.Value
		}
	}
	*into = e
	return nil
}
