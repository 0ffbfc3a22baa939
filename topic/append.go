package topic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Result is what became of one record.
type Result struct {
	// Partition is -1 if the record could not be placed.
	Partition int
	// Offset is -1 if Err is set.
	Offset int64
	// Err means that the record was not written, unless it is partition.ErrUnknownOutcome.
	Err error
}

// Append writes records, and returns a Result for each, in their order. A record
// with a key, even an empty one, goes where the partitioner says. Those with a nil
// key go to one partition together, and the next call's to the next.
//
// Each partition's share is one atomic batch, and the batches are written in
// parallel. Some can fail while others succeed: the error joins the failures, and
// the results say which records to send again. Append neither keeps nor changes
// its arguments.
func (t *Topic) Append(records ...Record) ([]Result, error) {
	results := make([]Result, len(records))
	s, spread, err := t.place(records, results)
	switch {
	case err != nil:
		for i := range results {
			results[i] = Result{Partition: -1, Offset: -1, Err: err}
		}
	case spread:
		// Where an append is only a copy, a few are done before a goroutine has started.
		err = s.scatter(records, results, t.dir.opts.Defaults.SyncInterval == 0 || len(records) > 1024)
	case len(records) > 0:
		var b share
		b.first, b.err = s.partitions[results[0].Partition].Append(records...)
		for i := range results {
			b.report(&results[i])
		}
		err = b.err
	}
	return results, opError("append to topic", t.name, err)
}

// AppendTo writes records to the partition with a number, whatever their keys, as
// one batch. It returns the offset of the first.
func (t *Topic) AppendTo(n int, records ...Record) (first int64, err error) {
	p, err := t.Partition(n)
	if err == nil && !t.state.Load().entry.Keyed && hasKeys(records) {
		t.mu.Lock()
		err = opError("append to topic", t.name, t.markKeyedLocked())
		t.mu.Unlock()
	}
	if err != nil {
		return 0, err
	}
	return p.Append(records...)
}

func hasKeys(records []Record) bool {
	return slices.ContainsFunc(records, func(r Record) bool { return r.Key != nil })
}

// place sets each result's Partition, and reports whether they differ.
func (t *Topic) place(records []Record, results []Result) (s *state, spread bool, err error) {
	s = t.state.Load()
	if !s.takesKeys() && hasKeys(records) {
		if s, err = t.admitKeys(); err != nil {
			return nil, false, err
		}
	}
	n, keyless := len(s.partitions), -1
	for i := range records {
		to := keyless
		if key := records[i].Key; key != nil {
			if to = s.place(key, n); to < 0 || to >= n {
				return nil, false, fmt.Errorf("the partitioner %q chose partition %d, and there are 0 to %d", s.entry.Partitioner, to, n-1)
			}
		} else if keyless < 0 {
			keyless = int((t.turn.Add(1) - 1) % uint64(n))
			to = keyless
		}
		results[i].Partition = to
		spread = spread || to != results[0].Partition
	}
	return s, spread, nil
}

func (s *state) takesKeys() bool { return s.entry.Keyed && s.place != nil }

// admitKeys returns a state that takes keys.
func (t *Topic) admitKeys() (*state, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.state.Load()
	switch {
	case s.takesKeys():
		return s, nil
	case s.place == nil && s.entry.Partitioner != "":
		return nil, fmt.Errorf("appending keys without the partitioner %q is %w; give it to Ensure, or name the partition", s.entry.Partitioner, ErrMismatch)
	}
	err := t.markKeyedLocked()
	return t.state.Load(), err
}

// markKeyedLocked stores that the topic has keyed records before it has any, so
// that Grow cannot miss them.
func (t *Topic) markKeyedLocked() error {
	return t.editLocked(func(e *entry) error {
		e.Keyed, e.Partitioner = true, cmp.Or(e.Partitioner, murmur2Name)
		return nil
	})
}

// emptiest is where keyless records start, so that short-lived writers spread them too.
func (s *state) emptiest() (n uint64) {
	for i, p := range s.partitions {
		if p.EndOffset() < s.partitions[n].EndOffset() {
			n = uint64(i)
		}
	}
	return n
}

// share is one partition's part of an append.
type share struct {
	records []Record
	first   int64
	err     error
}

// report completes the result of the share's next record.
func (b *share) report(r *Result) {
	if r.Offset, r.Err = b.first, b.err; b.err != nil {
		r.Offset = -1
	}
	b.first++
}

// sorter is the scratch space of one scatter.
type sorter struct {
	shares []share // by partition
	used   []int
}

var sorters = sync.Pool{New: func() any { return new(sorter) }}

func (s *state) scatter(records []Record, results []Result, parallel bool) (err error) {
	w := sorters.Get().(*sorter)
	defer sorters.Put(w)
	if len(w.shares) < len(s.partitions) {
		w.shares = make([]share, len(s.partitions))
	}
	for i := range records {
		n := results[i].Partition
		if len(w.shares[n].records) == 0 {
			w.used = append(w.used, n)
		}
		w.shares[n].records = append(w.shares[n].records, records[i])
	}
	write := func(i int) error {
		b := &w.shares[w.used[i]]
		b.first, b.err = s.partitions[w.used[i]].Append(b.records...)
		return nil // one failure stops no other share
	}
	if parallel {
		_ = inParallel(0, len(w.used), write)
	} else {
		for i := range w.used {
			_ = write(i)
		}
	}
	for i := range results {
		w.shares[results[i].Partition].report(&results[i])
	}
	for _, n := range w.used {
		b := &w.shares[n]
		err = errors.Join(err, b.err)
		clear(b.records)
		*b = share{records: b.records[:0]}
	}
	w.used = w.used[:0]
	return err
}
