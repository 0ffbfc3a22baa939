package raftstore

import (
	"fmt"
	"math"

	"github.com/hashicorp/raft"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

const (
	// batchBytes bounds the entries that share a batch. Each batch costs a sync to write, and
	// must be checked whole to read any of its entries.
	batchBytes = 1 << 20
	// entryOverhead is more than a batch of one entry takes beyond its Data and Extensions.
	entryOverhead = 256
	maxEntryBytes = log.MaxBatchSize - entryOverhead
	maxIndex      = math.MaxInt64 - 1
)

// StoreLog is StoreLogs for one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs appends entries, and returns once they are durable. Their indexes must be consecutive,
// and follow LastIndex. An empty log takes any first index from 1 to 2⁶³-2. An entry can have just
// under 256 MiB, and a call any size. StoreLogs neither keeps nor changes its arguments.
//
// A crash during a call leaves a prefix of its entries, which may be none or all. A call that
// fails changes nothing that can be read, and may be repeated. But if the store is opened again
// first, it can have a prefix of that call.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	if err := checkEntries(entries); err != nil {
		return err
	}
	records := encode(entries)

	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.loadBounds()
	if err != nil || len(entries) == 0 {
		return err
	}
	first := entries[0].Index
	if !b.empty() && first != b.last+1 {
		return invalid("cannot store Raft entry %d after entry %d: the indexes must be consecutive", first, b.last)
	}
	last, epoch := b.last, b.epoch
	if b.empty() || s.log.EndOffset() != int64(first) {
		epoch++
		err = s.endAtLocked(b, int64(first))
	}
	for done := 0; done < len(entries) && err == nil; {
		n := batchLen(entries[done:])
		err = s.log.AppendAt(int64(entries[done].Index), records[done:done+n]...)
		done += n
	}
	if err == nil {
		last = entries[len(entries)-1].Index
	}
	s.publishLocked(last, epoch)
	return err
}

// endAtLocked makes offset the partition's next, and so removes what a failed call has left. That
// call does not clean up itself, because a truncation too can fail on a full disk.
func (s *Store) endAtLocked(b *bounds, offset int64) error {
	if b.empty() {
		return s.log.ResetTo(offset)
	}
	return s.log.TruncateFrom(offset)
}

func checkEntries(entries []*raft.Log) error {
	for i, e := range entries {
		switch {
		case e == nil:
			return invalid("cannot store a nil Raft entry")
		case e.Index == 0 || e.Index > maxIndex:
			return invalid("cannot store Raft entry %d: an index must be from 1 to %d", e.Index, int64(maxIndex))
		case i > 0 && e.Index != entries[i-1].Index+1:
			return invalid("cannot store Raft entry %d after entry %d: the indexes must be consecutive", e.Index, entries[i-1].Index)
		case size(e) > maxEntryBytes:
			return fmt.Errorf("cannot store Raft entry %d: %w", e.Index, &partition.TooLargeError{Size: size(e), Limit: maxEntryBytes})
		}
	}
	return nil
}

func size(e *raft.Log) int64 { return int64(len(e.Data)) + int64(len(e.Extensions)) }

// batchLen returns how many of the entries go in the next batch: at least one.
func batchLen(entries []*raft.Log) int {
	const maxLen = 1 << 16 // entries with no data take space too
	var total int64
	for i, e := range entries {
		total += size(e)
		if i > 0 && total > batchBytes || i == maxLen {
			return i
		}
	}
	return len(entries)
}

// DeleteRange removes the entries from index from to index to, inclusive: a prefix of the log, a
// suffix, or all of it. The range may reach beyond the log. It is atomic, and durable when it
// returns. A range that would leave a gap, or that ends before it starts, is refused.
func (s *Store) DeleteRange(from, to uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.loadBounds()
	switch {
	case err != nil:
		return err
	case from > to:
		return invalid("cannot delete Raft entries %d to %d: the range ends before it starts", from, to)
	case b.empty() || to < b.first || from > b.last:
		return nil
	case from > b.first && to < b.last:
		return invalid("cannot delete Raft entries %d to %d from the middle of %d to %d: that would leave a gap", from, to, b.first, b.last)
	}
	defer s.publishLocked(b.last, b.epoch+1)
	switch {
	case from > b.first:
		return s.log.TruncateFrom(int64(from))
	case to < b.last:
		return s.log.DeleteBefore(int64(to + 1))
	default:
		return s.log.DeleteBefore(s.log.EndOffset()) // with anything that a failed StoreLogs has left
	}
}
