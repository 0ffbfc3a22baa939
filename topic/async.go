package topic

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/seglog/seglog/partition"
)

// AppendAsync is Append without the wait: call Wait on the result for the offsets or the errors.
// The caller may reuse the records at once. In each partition, calls take offsets in the order in
// which they were made, also when mixed with the other appends, and a crash leaves a prefix of
// them. Dir.Close, Reopen and a partition's Sync first finish the appends that are waiting.
//
// It blocks while one of its partitions already has 4 MiB of batches waiting, and once in a
// topic's life, to store that the topic has keys. If ctx ends meanwhile, or has ended, the batches
// that it has not yet queued are never written. After the call returns, ctx has no effect.
func (t *Topic) AppendAsync(ctx context.Context, records ...Record) *Pending {
	w := &Pending{topic: t, placed: make([]Result, len(records))}
	s, spread, err := t.choosePartitions(ctx, records, w.placed)
	switch {
	case err != nil:
		w.err = err
	case spread:
		buffer := split(len(s.partitions), records, w.placed)
		defer buffer.release()
		slices.Sort(buffer.used)
		w.batches = make([]pendingBatch, len(buffer.used))
		for i, n := range buffer.used {
			w.batches[i] = t.startBatch(ctx, s, n, buffer.batches[n].records)
		}
	case len(records) > 0:
		w.batches = []pendingBatch{t.startBatch(ctx, s, w.placed[0].Partition, records)}
	}
	return w
}

// Pending is an append that AppendAsync has begun.
type Pending struct {
	topic   *Topic
	placed  []Result       // only Partition is set
	batches []pendingBatch // in the order of their partitions
	err     error          // why no partitions were chosen
}

type pendingBatch struct {
	partition int
	append    *partition.Pending
	err       error // why append is nil
}

func (t *Topic) startBatch(ctx context.Context, s *state, n int, records []Record) pendingBatch {
	b := pendingBatch{partition: n}
	if s.partitions[n] == nil {
		b.err = t.writable() // only a read-only topic has such a partition
		return b
	}
	b.err = catch(func() error { // a panic must not hide the batches that are already queued
		b.append = s.partitions[n].AppendAsync(ctx, records...)
		return nil
	})
	return b
}

// Wait returns what Append would have. It may be called late, by several goroutines, or never.
// If ctx ends first, the Err of each record that is still waiting matches both ctx.Err() and
// partition.ErrUnknownOutcome; the append goes on, and a later Wait has its result.
func (w *Pending) Wait(ctx context.Context) ([]Result, error) {
	results := slices.Clone(w.placed)
	if w.err != nil {
		failAll(results, w.err)
		return results, w.topic.appendError(results, w.err)
	}
	var err error
	outcomes := make([]partitionBatch, len(w.batches))
	for i, b := range w.batches {
		o := &outcomes[i]
		o.err = b.err
		if b.append != nil {
			o.next, o.err = b.append.Wait(ctx)
		}
		if o.err != nil {
			w.topic.noteAppendError(ctx, b.partition, o.err)
			err = errors.Join(err, o.err)
		}
	}
	for i := range results {
		at, _ := slices.BinarySearchFunc(w.batches, results[i].Partition, func(b pendingBatch, n int) int { return cmp.Compare(b.partition, n) })
		outcomes[at].fillResult(&results[i])
	}
	return results, w.topic.appendError(results, err)
}
