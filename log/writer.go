package log

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/vfs"
)

// ErrUnknownOutcome means that a write may or may not be on the disk.
var ErrUnknownOutcome = errors.New("outcome unknown")

// Mode is how a Writer gets bytes into its file.
type Mode uint8

const (
	// Plain uses pwrite.
	Plain Mode = iota
	// Synced uses pwrite over blocks already written with zeros, so that a sync
	// after each write has no metadata to commit.
	Synced
	// Mapped copies into a mapping over reserved blocks. Where the system cannot
	// promise that, it becomes Plain.
	Mapped
)

const (
	minStep        = 64 << 10 // so that a quiet log stays small
	maxZeroedStep  = 1 << 20
	maxReserveStep = 8 << 20
	hugePage       = 2 << 20
)

var zeros [minStep]byte

// Writer appends to a .log file. Reads and Sync may run beside any method but
// Close; the others need one caller at a time.
type Writer struct {
	File
	mode     Mode
	size     int64
	reserved int64 // the file's length, if that is above size
	growAt   int64 // the size at which to reserve more
	step     int64
	grewAt   time.Time

	helpers     sync.WaitGroup // work ahead of a mapped writer and behind it
	writingBack atomic.Bool
	writtenBack int64
	huge        bool // the rest of the mapping is advised to use huge pages

	dirty   atomic.Bool
	syncing struct {
		sync.Mutex // the kernel reports a lost write to only one of two concurrent syncs
		err        error
	}
}

// Create makes a new, empty file. The caller syncs the directory. pace is the
// Pace of the file before it, or 0.
func Create(path string, mode Mode, pace int64) (*Writer, error) {
	file, err := vfs.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return &Writer{File: File{path: path, file: file}, mode: mode, step: pace}, nil
}

// Reopen opens a file for appending at the byte size, and durably cuts off what
// lies beyond. The bytes from synced onward are written again, as from reads
// them, because the page cache may hold what the disk lacks.
func Reopen(from *File, mode Mode, synced, size int64) (*Writer, error) {
	file, err := vfs.Open(from.path, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	w := &Writer{File: File{path: from.path, file: file}, mode: mode, size: size, writtenBack: size}
	if _, err = io.Copy(io.NewOffsetWriter(file, synced), vfs.Section(from, synced, size-synced)); err == nil {
		err = w.Trim()
	}
	if err == nil {
		// Also when nothing changed here: an earlier cut may be only in the cache.
		w.dirty.Store(true)
		err = w.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w.Map(size) // for reads; the first append outgrows it
	return w, nil
}

// Append writes batches at the end, and never reserves space past the byte
// limit. If it fails it wrote nothing, unless the error is ErrUnknownOutcome.
func (w *Writer) Append(batches []byte, limit int64) error {
	end := w.size + int64(len(batches))
	if end > w.growAt {
		w.grow(end, max(end, limit))
	}
	var err error
	if w.mode == Mapped && end <= w.reserved {
		if _, err = w.mapped.WriteAt(batches, w.size); err != nil {
			return errors.Join(ErrUnknownOutcome, err) // earlier batches may be gone too
		}
	} else if _, err = w.file.WriteAt(batches, w.size); err != nil {
		return w.undo(err)
	}
	w.size = end
	if !w.dirty.Load() {
		w.dirty.Store(true)
	}
	return nil
}

// undo removes what a failed write left, durably, since that may be whole batches.
func (w *Writer) undo(cause error) error {
	err := w.Trim()
	if err == nil {
		err = w.Sync()
	}
	if err != nil {
		return errors.Join(ErrUnknownOutcome, cause, err)
	}
	return cause
}

// grow prepares the file beyond end. Preparing is only for speed: where it
// fails, as on a disk that is nearly full, pwrite has the last word.
func (w *Writer) grow(end, limit int64) {
	// The step follows the rate of writing. A slow log then reserves little, and
	// has no huge page that every sync would write whole.
	switch now := time.Now(); {
	case w.grewAt.IsZero():
		w.step, w.grewAt = max(w.step, minStep), now
	case now.Sub(w.grewAt) < time.Second:
		w.step, w.grewAt = min(2*w.step, maxReserveStep), now
	default:
		w.step, w.grewAt = max(w.step/4, minStep), now
	}
	if w.mapped.size < end {
		w.helpers.Wait()
		if w.huge = false; !w.remap(limit, w.mode == Mapped) && w.mode == Mapped {
			w.mode = Plain
		}
	}
	switch w.mode {
	case Mapped:
		w.reserve(end, min(limit, w.mapped.size))
	case Synced:
		w.zero(end, limit)
	case Plain:
		w.growAt = limit
	}
}

// reserve stays a step ahead of the writer.
func (w *Writer) reserve(end, limit int64) {
	from, to := max(w.reserved, w.size), min(end-end%w.step+2*w.step, limit)
	if to > from {
		if err := w.file.Reserve(from, to-from); err != nil {
			if errors.Is(err, errors.ErrUnsupported) {
				w.mode = Plain
			} else {
				_ = w.Trim() // gives back what was reserved before the disk filled
			}
			w.growAt, w.step = end+minStep, minStep/2
			return
		}
		w.reserved = to
		w.help(from, to)
	}
	if w.growAt = w.reserved - w.step; w.reserved >= limit {
		w.growAt = limit
	}
}

// help has a goroutine take the faults of a range just reserved. Then it starts the
// pages that the writer is done with on their way to the disk, so that a sync finds
// little to do. One goroutine does both, so as not to take the writer's processor.
func (w *Writer) help(from, to int64) {
	mapping := w.mapped.Mapping
	if huge := w.step >= hugePage; huge != w.huge {
		// Before the writer can touch the range, and seldom: it waits for every fault under way.
		advice := vfs.SmallPages
		if w.huge = huge; huge {
			advice = vfs.HugePages
		}
		mapping.Advise(advice, from, w.mapped.size-from)
	}
	back, written := w.writtenBack, w.size-w.size%hugePage
	writeBack := back < written && !w.writingBack.Swap(true)
	if writeBack {
		w.writtenBack = written
	}
	w.helpers.Go(func() {
		mapping.Advise(vfs.WillWrite, from, to-from)
		if writeBack {
			defer w.writingBack.Store(false)
			mapping.Advise(vfs.Written, back, written-back)
			w.file.WriteBack(back, written-back)
		}
	})
}

// Pace is how much the Writer last reserved at once.
func (w *Writer) Pace() int64 { return w.step }

// zero writes zeros ahead of small writes. For large ones that would cost more
// than the metadata it saves.
func (w *Writer) zero(end, limit int64) {
	w.growAt = end
	if end-w.size > minStep {
		return
	}
	for to := min(end+min(w.step, maxZeroedStep), limit); w.growAt < to; {
		n, err := w.file.WriteAt(zeros[:min(to-w.growAt, minStep)], w.growAt)
		if w.growAt += int64(n); err != nil {
			break
		}
	}
	w.reserved = w.growAt
}

// Reserved is the length of the file, if that is more than it holds.
func (w *Writer) Reserved() int64 { return w.reserved }

// Trim gives back the reserved space. Sync makes that durable.
func (w *Writer) Trim() error {
	w.helpers.Wait()
	w.remap(0, false)
	w.reserved, w.growAt = 0, 0
	if length, err := w.file.Size(); err != nil || length == w.size {
		return err
	}
	defer w.dirty.Store(true)
	return w.file.Truncate(w.size)
}

// Sync makes durable all that Append has returned for. After one failure it
// fails for ever, because the kernel may have dropped the pages it could not write.
func (w *Writer) Sync() error {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	if w.syncing.err == nil && w.dirty.Swap(false) {
		w.syncing.err = w.file.Sync()
	}
	return w.syncing.err
}

// Close releases the file without syncing it.
func (w *Writer) Close() error {
	w.helpers.Wait()
	return w.File.Close()
}
