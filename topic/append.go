package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Result is the outcome of appending one record.
type Result struct {
	// Partition is -1 if the append failed before it chose the partitions.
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
// partitions in turn. A compacted topic refuses a whole call that has one, with fs.ErrInvalid.
//
// The records for one partition are written as one atomic batch, but the call is not
// atomic across partitions. Some batches can fail while others succeed: the error joins
// the failures, and the results say which records to send again. Append neither keeps
// nor changes its arguments.
func (t *Topic) Append(records ...Record) ([]Result, error) {
	return t.AppendContext(context.Background(), records...)
}

// AppendContext is Append that returns when ctx ends, even while the disk hangs. The Err of a
// record that will never be written is then ctx.Err(). If it may yet be written, Err also matches
// partition.ErrUnknownOutcome. Either way, its partition stays usable. The call's own error is
// ctx.Err() itself only if every Err is.
func (t *Topic) AppendContext(ctx context.Context, records ...Record) ([]Result, error) {
	results := make([]Result, len(records))
	s, spread, err := t.choosePartitions(ctx, records, results)
	switch {
	case err != nil:
		failAll(results, err)
	case spread:
		// With a SyncInterval an append only copies memory, which for a small call is
		// faster than starting goroutines.
		err = t.appendSplit(ctx, s, records, results, t.dir.opts.Defaults.SyncInterval == 0 || len(records) > 1024)
	case len(records) > 0:
		var b partitionBatch
		b.next, b.err = t.appendTo(ctx, s, results[0].Partition, records)
		for i := range results {
			b.fillResult(&results[i])
		}
		err = b.err
	}
	return results, t.appendError(results, err)
}

func failAll(results []Result, err error) {
	for i := range results {
		results[i] = Result{Partition: -1, Offset: -1, Err: err}
	}
}

// appendError does not wrap a context's own error, which callers compare with ==, if that is the
// outcome of every record.
func (t *Topic) appendError(results []Result, err error) error {
	if err == nil {
		return nil
	}
	common := err
	if len(results) > 0 {
		common = results[0].Err
	}
	isOwn := common == context.Canceled || common == context.DeadlineExceeded //nolint:errorlint // a wrapped one has more to say
	differs := func(r Result) bool { return r.Err != common }                 //nolint:errorlint // as above
	if isOwn && !slices.ContainsFunc(results, differs) {
		return common
	}
	return opError("append to topic", t.name, err)
}

// AppendTo writes records to partition n, whatever their keys, as one atomic batch. It
// returns the offset of the first. Last, RecordsOf, AppendIf and compaction all take a key to be
// only in the partition that the partitioner chooses.
func (t *Topic) AppendTo(n int, records ...Record) (first int64, err error) {
	if _, err := t.Partition(n); err != nil {
		return 0, err
	}
	if !t.state.Load().metadata.Keyed && hasKeys(records) {
		if err := t.markKeyed(); err != nil {
			return 0, opError("append to topic", t.name, err)
		}
	}
	return t.appendTo(context.Background(), t.state.Load(), n, records)
}

func (t *Topic) appendTo(ctx context.Context, s *state, n int, records []Record) (first int64, err error) {
	if s.partitions[n] == nil {
		return 0, t.writable() // only a read-only topic has such a partition
	}
	if ctx.Done() == nil {
		first, err = s.partitions[n].Append(records...)
	} else {
		first, err = s.partitions[n].AppendContext(ctx, records...)
	}
	if err != nil {
		t.noteAppendError(ctx, n, err)
	}
	return first, err
}

// choosePartitions sets each result's Partition. It returns the state that it used, and
// whether the records are spread over more than one partition.
func (t *Topic) choosePartitions(ctx context.Context, records []Record, results []Result) (s *state, spread bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	s = t.state.Load()
	if !s.acceptsKeys() && hasKeys(records) {
		s, err = t.enableKeys(ctx)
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
				return nil, false, s.errMisplaced(to)
			}
		} else if keyless < 0 {
			keyless = t.keylessPartition(s)
			to = keyless
			if err := s.checkKeyless(to, i); err != nil {
				return nil, false, err
			}
		}
		results[i].Partition = to
		spread = spread || to != results[0].Partition
	}
	return s, spread, nil
}

func (s *state) errMisplaced(n int) error {
	return fmt.Errorf("the partitioner %q chose partition %d, and there are 0 to %d", s.metadata.Partitioner, n, len(s.partitions)-1)
}

// keylessPartition returns another partition at each call.
func (t *Topic) keylessPartition(s *state) int {
	return int((t.nextKeyless.Add(1) - 1) % uint64(len(s.partitions)))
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

// splitBuffer is the reusable memory for dividing one call's records among partitions.
type splitBuffer struct {
	batches []partitionBatch // by partition
	used    []int            // the partitions that have records
}

var splitBuffers = sync.Pool{New: func() any { return new(splitBuffer) }}

// split groups records by the Partition in their results. The caller releases the buffer.
func split(partitions int, records []Record, results []Result) *splitBuffer {
	w := splitBuffers.Get().(*splitBuffer)
	if len(w.batches) < partitions {
		w.batches = make([]partitionBatch, partitions)
	}
	for i := range records {
		n := results[i].Partition
		if len(w.batches[n].records) == 0 {
			w.used = append(w.used, n)
		}
		w.batches[n].records = append(w.batches[n].records, records[i])
	}
	return w
}

func (w *splitBuffer) release() {
	for _, n := range w.used {
		b := &w.batches[n]
		clear(b.records)
		*b = partitionBatch{records: b.records[:0]}
	}
	w.used = w.used[:0]
	splitBuffers.Put(w)
}

// appendSplit appends the records of each partition as a batch, and completes the results.
func (t *Topic) appendSplit(ctx context.Context, s *state, records []Record, results []Result, parallel bool) (err error) {
	w := split(len(s.partitions), records, results)
	defer w.release()
	write := func(i int) error {
		b := &w.batches[w.used[i]]
		b.err = catch(func() (err error) {
			b.next, err = t.appendTo(ctx, s, w.used[i], b.records)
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
		err = errors.Join(err, w.batches[n].err)
	}
	return err
}
