package raftstore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/seglog/seglog/partition"
)

// GetLog sets entry to the one at index, in memory that belongs to the caller. If the log has no
// such entry, the error is raft.ErrLogNotFound itself. AppendedAt has the instant and the offset
// from UTC that were stored, without a zone's name or a monotonic clock reading.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	b, err := s.loadBounds()
	switch {
	case err != nil:
		return err
	case entry == nil:
		return invalid("cannot read Raft entry %d into nil", index)
	case b.empty() || index < b.first || index > b.last:
		return raft.ErrLogNotFound
	}
	offset := int64(index)
	w, inOrder := s.ahead.take(offset, b.epoch)
	if inOrder {
		if r := w.read(s.log, offset); r != nil {
			err := decode(r, entry)
			if err == nil {
				entry.Data, entry.Extensions = bytes.Clone(entry.Data), bytes.Clone(entry.Extensions)
			}
			s.ahead.put(w)
			return err
		}
	}
	r, err := s.log.Get(context.Background(), offset)
	if errors.Is(err, partition.ErrOutOfRange) { // it was deleted just now
		return raft.ErrLogNotFound
	} else if err != nil {
		return err
	}
	s.ahead.put(window{epoch: b.epoch, next: offset + 1})
	return decode(&r, entry)
}

// readAhead serves the callers that read in order, as Raft does for each follower and for the
// state machine. Reading one entry checks its whole batch, so without it they would check a
// batch of n entries n times.
type readAhead struct {
	mu      sync.Mutex
	windows []window // least recently used first
}

// maxWindows allows for a cluster of seven.
const maxWindows = 8

// window is where one caller has got to in the log.
type window struct {
	epoch   uint64
	next    int64
	reader  *partition.Reader  // at next; nil until the caller has read two entries in order
	records []partition.Record // those just before next, in the reader's buffer
}

func (w *window) first() int64 { return w.next - int64(len(w.records)) }

// take removes and returns a window that has the record at offset, or ends just before it.
func (a *readAhead) take(offset int64, epoch uint64) (w window, found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := len(a.windows) - 1; i >= 0; i-- {
		if w := &a.windows[i]; w.epoch == epoch && w.first() <= offset && offset <= w.next {
			taken := *w
			a.windows = slices.Delete(a.windows, i, i+1)
			return taken, true
		}
	}
	return window{}, false
}

func (a *readAhead) put(w window) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.windows) == maxWindows {
		a.windows = slices.Delete(a.windows, 0, 1)
	}
	a.windows = append(a.windows, w)
}

// read returns the record at offset, which is valid until the next read. After any failure it
// returns nil, and the window is useless: Partition.Get then says what is wrong.
func (w *window) read(p *partition.Partition, offset int64) *partition.Record {
	if offset < w.next {
		return &w.records[offset-w.first()]
	}
	var err error
	if w.reader == nil {
		w.reader, err = p.NewReader(offset, partition.ReaderOptions{ReuseBuffers: true, MaxRecords: 256})
	}
	if err == nil {
		w.records, err = w.reader.Read(context.Background())
	}
	if err != nil {
		return nil
	}
	w.next = w.records[len(w.records)-1].Offset + 1
	if w.first() != offset { // a repair has left a gap
		return nil
	}
	return &w.records[0]
}
