package topic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/seglog/seglog/partition"
)

// Result is the outcome of appending one record.
type Result struct {
	// Partition is -1 if Append failed before it chose the partitions.
	Partition int
	// Offset is -1 if Err is set.
	Offset int64
	// Err means that the record was not written, except that after
	// partition.ErrUnknownOutcome it may or may not have been.
	Err error
}

// Append writes records, and returns a Result for each, in their order. A record with a
// key, even an empty one, goes to the partition that the partitioner chooses. All of a
// call's records with a nil key go to one partition, and successive calls take the
// partitions in turn.
//
// The records for one partition are written as one atomic batch, but the call is not
// atomic across partitions. Some batches can fail while others succeed: the error joins
// the failures, and the results say which records to send again. Append neither keeps
// nor changes its arguments.
func (t *Topic) Append(records ...Record) ([]Result, error) {
	results := make([]Result, len(records))
	s, spread, err := t.choosePartitions(records, results)
	switch {
	case err != nil:
		for i := range results {
			results[i] = Result{Partition: -1, Offset: -1, Err: err}
		}
	case spread:
		// With a SyncInterval an append only copies memory, which for a small call is
		// faster than starting goroutines.
		err = t.appendSplit(s, records, results, t.dir.opts.Defaults.SyncInterval == 0 || len(records) > 1024)
	case len(records) > 0:
		var b partitionBatch
		b.next, b.err = t.appendTo(s, results[0].Partition, records)
		for i := range results {
			b.fillResult(&results[i])
		}
		err = b.err
	}
	return results, opError("append to topic", t.name, err)
}

// AppendTo writes records to partition n, whatever their keys, as one atomic batch. It
// returns the offset of the first.
func (t *Topic) AppendTo(n int, records ...Record) (first int64, err error) {
	if _, err := t.Partition(n); err != nil {
		return 0, err
	}
	if !t.state.Load().metadata.Keyed && hasKeys(records) {
		if err := t.markKeyed(); err != nil {
			return 0, opError("append to topic", t.name, err)
		}
	}
	return t.appendTo(t.state.Load(), n, records)
}

func (t *Topic) appendTo(s *state, n int, records []Record) (first int64, err error) {
	if s.partitions[n] == nil {
		return 0, t.writable() // only a read-only topic has such a partition
	}
	first, err = s.partitions[n].Append(records...)
	if errors.Is(err, partition.ErrUnknownOutcome) || errors.Is(err, partition.ErrFailed) {
		t.noteFailure(n, err)
	}
	return first, err
}

func hasKeys(records []Record) bool {
	return slices.ContainsFunc(records, func(r Record) bool { return r.Key != nil })
}

// choosePartitions sets each result's Partition. It returns the state that it used, and
// whether the records are spread over more than one partition.
func (t *Topic) choosePartitions(records []Record, results []Result) (s *state, spread bool, err error) {
	s = t.state.Load()
	if !s.acceptsKeys() && hasKeys(records) {
		s, err = t.enableKeys()
		if err != nil {
			return nil, false, err
		}
	}
	n, keyless := len(s.partitions), -1
	for i := range records {
		to := keyless
		if key := records[i].Key; key != nil {
			to = s.place(key, n)
			if to < 0 || to >= n {
				return nil, false, fmt.Errorf("the partitioner %q chose partition %d, and there are 0 to %d", s.metadata.Partitioner, to, n-1)
			}
		} else if keyless < 0 {
			keyless = int((t.nextKeyless.Add(1) - 1) % uint64(n))
			to = keyless
		}
		results[i].Partition = to
		spread = spread || to != results[0].Partition
	}
	return s, spread, nil
}

func (s *state) acceptsKeys() bool { return s.metadata.Keyed && s.place != nil }

// enableKeys returns a state that accepts keys. It fails if the topic has a custom
// partitioner that Ensure has not supplied.
func (t *Topic) enableKeys() (*state, error) {
	for {
		switch s := t.state.Load(); {
		case s.acceptsKeys():
			return s, nil
		case s.place == nil && s.metadata.Partitioner != "":
			return nil, fmt.Errorf("appending keys without the partitioner %q is %w; give it to Ensure, or name the partition", s.metadata.Partitioner, ErrMismatch)
		}
		if err := t.markKeyed(); err != nil {
			return nil, err
		}
	}
}

// markKeyed stores Keyed in the metadata. It runs before the first keyed record
// is written, so that Grow knows of the record even after a crash.
func (t *Topic) markKeyed() error {
	return t.change(func() error {
		if md := &t.state.Load().metadata; md.Keyed && md.Partitioner != "" { // another append was first
			return nil
		}
		return t.editLocked(func(md *metadata) error {
			md.Keyed = true
			md.Partitioner = cmp.Or(md.Partitioner, murmur2Name)
			return nil
		})
	})
}

// shortestPartition returns the partition with the lowest end offset. Records without
// keys go there first, so that writers that append once and exit do not all pick
// partition 0.
func (s *state) shortestPartition() (n uint64) {
	for i, p := range s.partitions {
		if p.EndOffset() < s.partitions[n].EndOffset() {
			n = uint64(i)
		}
	}
	return n
}

// partitionBatch is the records of one Append that go to one partition.
type partitionBatch struct {
	records []Record
	next    int64 // the offset for the next call of fillResult
	err     error
}

// fillResult sets Offset and Err in the result of the batch's next record.
func (b *partitionBatch) fillResult(r *Result) {
	r.Offset, r.Err = b.next, b.err
	if b.err != nil {
		r.Offset = -1
	}
	b.next++
}

// splitBuffer is the reusable memory of one appendSplit.
type splitBuffer struct {
	batches []partitionBatch // by partition
	used    []int            // the partitions that have records
}

var splitBuffers = sync.Pool{New: func() any { return new(splitBuffer) }}

// appendSplit groups records by the Partition in their results, appends each group as a
// batch, and completes the results.
func (t *Topic) appendSplit(s *state, records []Record, results []Result, parallel bool) (err error) {
	w := splitBuffers.Get().(*splitBuffer)
	if len(w.batches) < len(s.partitions) {
		w.batches = make([]partitionBatch, len(s.partitions))
	}
	for i := range records {
		n := results[i].Partition
		if len(w.batches[n].records) == 0 {
			w.used = append(w.used, n)
		}
		w.batches[n].records = append(w.batches[n].records, records[i])
	}
	write := func(i int) error {
		b := &w.batches[w.used[i]]
		b.err = catch(func() (err error) {
			b.next, err = t.appendTo(s, w.used[i], b.records)
			return err
		})
		return nil // a failure must not stop the other batches
	}
	if parallel {
		_ = inParallel(0, len(w.used), write)
	} else {
		for i := range w.used {
			_ = write(i)
		}
	}
	for i := range results {
		w.batches[results[i].Partition].fillResult(&results[i])
	}
	for _, n := range w.used {
		b := &w.batches[n]
		err = errors.Join(err, b.err)
		clear(b.records)
		*b = partitionBatch{records: b.records[:0]}
	}
	w.used = w.used[:0]
	splitBuffers.Put(w)
	return err
}
