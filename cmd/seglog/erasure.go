package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

type erasureRow struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Records   int64  `json:"records"`
}

// erasure removes or counts the records that have one of some keys, or the record at an offset. It
// searches every partition, since a key's records may have been put in any.
type erasure struct {
	seen   map[string]bool // for each key, whether a record had it
	offset option[int64]
	only   option[int]
	dryRun bool

	atPartition, atOffset, end atomic.Int64 // for status
}

func newErasure(keys [][]byte, offset option[int64], only option[int], dryRun bool) *erasure {
	e := &erasure{seen: map[string]bool{}, offset: offset, only: only, dryRun: dryRun}
	for _, key := range keys {
		e.seen[string(key)] = false
	}
	return e
}

// run has a row for each partition that it reached. One that fails does not stop the others.
func (e *erasure) run(ctx context.Context, t *topic.Topic) (rows []erasureRow, failures error) {
	count := len(t.Partitions())
	if _, err := t.Partition(e.only.value); err != nil && e.only.given {
		return nil, err
	} else if e.offset.given && !e.only.given && count > 1 {
		return nil, errWhichPartition(count)
	}
	for n := range count {
		if e.only.given && n != e.only.value {
			continue
		}
		p, err := t.Partition(n)
		if errors.Is(err, topic.ErrNotFound) { // another broker has it
			continue
		} else if err == nil {
			row := erasureRow{Topic: t.Name(), Partition: n}
			row.Records, err = e.runOn(ctx, n, p)
			rows = append(rows, row)
		}
		failures = errors.Join(failures, err)
		if err != nil && ctx.Err() != nil {
			break
		}
	}
	return rows, failures
}

func (e *erasure) runOn(ctx context.Context, n int, p *partition.Partition) (count int64, err error) {
	end := p.EndOffset()
	e.atPartition.Store(int64(n))
	e.atOffset.Store(p.StartOffset())
	e.end.Store(end)
	match := func(r topic.Record) bool {
		e.atOffset.Store(r.Offset)
		picked := e.picks(&r)
		if picked && !e.offset.given {
			e.seen[string(r.Key)] = true
		}
		return picked
	}
	if !e.dryRun {
		return p.Erase(ctx, match)
	}
	reader, err := p.NewReader(partition.Earliest, partition.ReaderOptions{ReuseBuffers: true, AutoOffsetReset: partition.ResetEarliest})
	for err == nil && reader.Offset() < end {
		var records []topic.Record
		records, err = reader.Read(ctx)
		for _, r := range records {
			matched := match(r)
			if matched {
				count++
			}
		}
	}
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		err = nil
	}
	return count, err
}

func (e *erasure) picks(r *topic.Record) bool {
	if e.offset.given {
		return r.Offset == e.offset.value
	}
	_, named := e.seen[string(r.Key)]
	return named && r.Key != nil
}

// status may be called during run.
func (e *erasure) status() string {
	return fmt.Sprintf("partition %d: at offset %s of %s", e.atPartition.Load(), withCommas(e.atOffset.Load()), withCommas(e.end.Load()))
}

// unseen returns the keys that no record had, sorted.
func (e *erasure) unseen() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.seen)), func(key string) bool { return e.seen[key] })
}
