package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// Options configure Open. The zero value is safe and durable.
type Options struct {
	_ [0]func() // not comparable, so that a later release can add a field of any type

	// SegmentBytes is the size at which the log starts a new file. DeleteRange frees the space of
	// old entries a file at a time. The default is 64 MiB.
	SegmentBytes int64
	// Logger receives reports of recovery and of failures in the background. Nil is silent.
	Logger *slog.Logger
}

const defaultSegmentBytes = 64 << 20

// Store is a raft.LogStore, raft.StableStore and raft.MonotonicLogStore. It is safe for
// concurrent use. Its errors match those of package partition, and bad arguments fs.ErrInvalid.
// After partition.ErrUnknownOutcome, close the store and open it again.
type Store struct {
	log    *partition.Partition
	stable *stable
	ahead  readAhead

	mu     chanmutex.Mutex        // held for each change to the log
	bounds atomic.Pointer[bounds] // nil once the store is closed
}

var (
	_ raft.LogStore          = (*Store)(nil)
	_ raft.StableStore       = (*Store)(nil)
	_ raft.MonotonicLogStore = (*Store)(nil)
)

// bounds is the extent of the log between two changes.
type bounds struct {
	first, last uint64 // both 0 if the log is empty
	epoch       uint64 // grows whenever an index may come to mean another entry
}

func (b *bounds) empty() bool { return b.last == 0 }

// Open opens the store in dir, and creates it if there is none. It fails with partition.ErrLocked
// if the store is open elsewhere, and with fs.ErrNotExist if the log or the stable store has gone
// missing: a node that has forgotten its entries or its vote could undo a commit.
func Open(dir string, opts Options) (*Store, error) {
	segmentBytes, limits := cmp.Or(opts.SegmentBytes, defaultSegmentBytes), &settings.Table[settings.SegmentBytes]
	switch {
	case dir == "":
		return nil, invalid("a Raft store needs a directory")
	case segmentBytes < limits.Min || segmentBytes > limits.Max:
		return nil, invalid("SegmentBytes is %d, and must be from %d to %d", segmentBytes, limits.Min, limits.Max)
	}
	logDir := filepath.Join(dir, "log")
	hasLog, err := vfs.At(logDir).Exists()
	if err != nil {
		return nil, err
	}
	// The stable store is created before the log, and written only once both exist.
	s := &Store{mu: chanmutex.New()}
	s.stable, err = openStable(filepath.Join(dir, "stable"), partition.Options{MustExist: hasLog, Logger: opts.Logger})
	if err != nil {
		return nil, err
	}
	s.log, err = openPartition(logDir, partition.Options{
		SegmentBytes: segmentBytes,
		MustExist:    s.stable.log.EndOffset() > 0,
		Logger:       opts.Logger,
	})
	if err != nil {
		return nil, errors.Join(err, s.stable.close())
	}
	s.publishLocked(maxIndex, 0)
	return s, nil
}

// pinned are the settings that a store depends on. They are stored as overrides, which also bind
// a program that opens the partition with options of its own.
var pinned = map[string]string{
	"retention.ms":      "-1",
	"retention.bytes":   "-1",
	"max.message.bytes": strconv.Itoa(log.MaxBatchSize),
}

func openPartition(dir string, opts partition.Options) (*partition.Partition, error) {
	opts.Retention = retention.Forever() // a policy in code also makes a guest's Retain fail
	p, err := partition.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(p.Settings(), needsPinning) {
		if err := p.Alter(pinned); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

func needsPinning(s partition.Setting) bool {
	want, isPinned := pinned[s.Name]
	return isPinned && (s.Value != want || s.Source != partition.SourceOverride)
}

// Close releases the store. Shut the Raft node down first. Later calls get partition.ErrClosed.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bounds.Store(nil)
	// The stable store goes last, since its lock is the first that Open takes.
	return errors.Join(s.log.Close(), s.stable.close())
}

// IsMonotonic is true: the log has no gaps, so Raft must empty it when it installs a snapshot.
func (s *Store) IsMonotonic() bool { return true }

// FirstIndex returns the index of the first entry, or 0 if the log is empty.
func (s *Store) FirstIndex() (uint64, error) {
	b, err := s.loadBounds()
	if err != nil {
		return 0, err
	}
	return b.first, nil
}

// LastIndex returns the index of the last entry, or 0 if the log is empty.
func (s *Store) LastIndex() (uint64, error) {
	b, err := s.loadBounds()
	if err != nil {
		return 0, err
	}
	return b.last, nil
}

var errClosed = fmt.Errorf("raft store: %w", partition.ErrClosed)

func (s *Store) loadBounds() (*bounds, error) {
	b := s.bounds.Load()
	if b == nil {
		return nil, errClosed
	}
	return b, nil
}

// publishLocked shows readers the log as it is now, but no entry after index last.
func (s *Store) publishLocked(last, epoch uint64) {
	b := &bounds{epoch: epoch}
	start, end := s.log.StartOffset(), min(s.log.EndOffset(), int64(last+1))
	if start < end {
		b.first, b.last = uint64(start), uint64(end-1)
	}
	s.bounds.Store(b)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid)
}
