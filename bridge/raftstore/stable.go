package raftstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/partition"
)

// ErrKeyNotFound is what Get and GetUint64 return for a key that was never set. Raft recognises
// it by its text.
var ErrKeyNotFound = errors.New("not found")

// Set stores value under key. It is atomic, and durable when it returns. Each call writes every
// key, so the stable store suits a few small values, such as Raft's term and vote.
func (s *Store) Set(key, value []byte) error { return s.stable.set(string(key), value) }

// Get returns a copy of the value of key, or ErrKeyNotFound.
func (s *Store) Get(key []byte) ([]byte, error) { return s.stable.get(string(key)) }

// SetUint64 is Set for a number, which it stores as eight bytes, big-endian.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns the number that SetUint64 stored, or 0 and ErrKeyNotFound.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, invalid("key %q holds %d bytes, and not a number", key, len(value))
	}
	return binary.BigEndian.Uint64(value), nil
}

const (
	stableSegmentBytes = 64 << 10
	stableLayout       = "\x01" // the key of each record
)

// stable is a map whose every version is one record of a partition.
type stable struct {
	log *partition.Partition

	mu     chanmutex.Mutex                    // held for each change
	values atomic.Pointer[[]partition.Header] // as in the last record; nil once closed
}

func openStable(dir string, opts partition.Options) (*stable, error) {
	opts.SegmentBytes = stableSegmentBytes
	p, err := openPartition(dir, opts)
	if err != nil {
		return nil, err
	}
	var last partition.Record
	if end := p.EndOffset(); end > 0 {
		last, err = p.Get(context.Background(), end-1)
		if err == nil && string(last.Key) != stableLayout {
			err = fmt.Errorf("%s is not a stable store in a layout that this seglog reads: %w", dir, errors.ErrUnsupported)
		}
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	s := &stable{log: p, mu: chanmutex.New()}
	s.values.Store(&last.Headers)
	return s, nil
}

func (s *stable) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values.Store(nil)
	return s.log.Close()
}

func (s *stable) get(key string) ([]byte, error) {
	values := s.values.Load()
	if values == nil {
		return nil, errClosed
	}
	for _, h := range *values {
		if h.Key == key {
			return bytes.Clone(h.Value), nil
		}
	}
	return nil, ErrKeyNotFound
}

func (s *stable) set(key string, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.values.Load()
	if old == nil {
		return errClosed
	}
	// Old versions go first, so that a failure to delete them leaves the value unchanged.
	if s.log.Stats().Segments > 1 {
		if err := s.log.DeleteBefore(s.log.EndOffset() - 1); err != nil {
			return err
		}
	}
	values := slices.DeleteFunc(slices.Clone(*old), func(h partition.Header) bool { return h.Key == key })
	values = append(values, partition.Header{Key: key, Value: bytes.Clone(value)})
	if _, err := s.log.Append(partition.Record{Key: []byte(stableLayout), Headers: values}); err != nil {
		return err
	}
	s.values.Store(&values)
	return nil
}
