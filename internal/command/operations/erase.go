package operations

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Erase removes records, or counts them.
var Erase = Operation[EraseRequest, Erasing, Erased]{"erase", erase}

// EraseRequest chooses records by their keys, or one by its offset.
type EraseRequest struct {
	Topic     string
	Keys      [][]byte
	Offset    Optional[int64]
	Partition Optional[int]
	DryRun    bool
}

// Erasing is how far an erasure has got.
type Erasing struct {
	Partition   int
	Offset, End int64
}

// Erased is what an erasure did.
type Erased struct {
	Rows []ErasedRow
	// Unseen is the keys that no record had, sorted.
	Unseen []string
}

// ErasedRow counts the records of one partition.
type ErasedRow struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Removed   int64  `json:"removed_records"`
}

func erase(ctx context.Context, d *topic.Dir, r EraseRequest, out Output[Erasing]) (Erased, error) {
	if !r.DryRun {
		defer out.noteLogged(d, r.Topic)() // Erase logs what it cannot reach
	}
	t, err := d.Topic(r.Topic)
	if err != nil {
		return Erased{}, err
	}
	e := &erasure{seen: map[string]bool{}, offset: r.Offset, only: r.Partition, dryRun: r.DryRun}
	for _, key := range r.Keys {
		e.seen[string(key)] = false
	}
	defer out.reportProgress(e.status)()
	rows, err := e.run(ctx, t)
	return Erased{rows, e.unseen()}, err
}

// erasure removes or counts the records that have one of some keys, or the record at an offset. It
// searches every partition, since a key's records may have been put in any.
type erasure struct {
	seen   map[string]bool // for each key, whether a record had it
	offset Optional[int64]
	only   Optional[int]
	dryRun bool

	atPartition, atOffset, end atomic.Int64 // for status
}

// run has a row for each partition that it reached. One that fails does not stop the others.
func (e *erasure) run(ctx context.Context, t *topic.Topic) (rows []ErasedRow, failures error) {
	count := len(t.Partitions())
	if _, err := t.Partition(e.only.Value); err != nil && e.only.Given {
		return nil, err
	} else if e.offset.Given && !e.only.Given && count > 1 {
		return nil, errWhichPartition(count)
	}
	for n := range count {
		if e.only.Given && n != e.only.Value {
			continue
		}
		p, err := t.Partition(n)
		if errors.Is(err, topic.ErrNotFound) { // another broker has it
			continue
		} else if err == nil {
			row := ErasedRow{Topic: t.Name(), Partition: n}
			row.Removed, err = e.runOn(ctx, n, p)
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
		if picked && !e.offset.Given {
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
	if e.offset.Given {
		return r.Offset == e.offset.Value
	}
	_, named := e.seen[string(r.Key)]
	return named && r.Key != nil
}

// status may be called during run.
func (e *erasure) status() Erasing {
	return Erasing{int(e.atPartition.Load()), e.atOffset.Load(), e.end.Load()}
}

// unseen returns the keys that no record had, sorted.
func (e *erasure) unseen() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.seen)), func(key string) bool { return e.seen[key] })
}
