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
	// Mapped copies into a memory mapping of preallocated blocks. Where the file cannot be
	// mapped, or the file system cannot guarantee the blocks, the Writer falls back to Unmapped.
	Mapped
	// Unmapped uses pwrite, and writes zeros just ahead of small appends. The kernel then extends
	// the file and allocates its page cache once for many appends.
	Unmapped
)

// Bounds on the preallocation step.
const (
	minStep        = 64 << 10 // so that a rarely written log stays small
	maxZeroedStep  = 1 << 20
	maxReserveStep = 8 << 20
	hugePage       = 2 << 20
)

// smallAppend is the largest append that mode Unmapped writes zeros for.
const smallAppend = 2 << 10

var zeros [minStep]byte

// Writer appends to a .log file. Reads and Sync may run concurrently with any method
// but Close; the others need one caller at a time.
type Writer struct {
	File
	mode       Mode
	size       int64
	reserved   int64 // the file's length with preallocated space, if that is above size
	growAt     int64 // the size at which to preallocate more
	step       int64 // how much to preallocate at once
	grewAt     time.Time
	largeUntil int64 // the size up to which zero writes nothing
	mapRefused int64 // the size of a mapping for reads that the system refused, as Windows does past the file's end

	background  sync.WaitGroup // the goroutines of prefaultAndWriteBack
	writingBack atomic.Bool
	writtenBack int64 // the byte up to which write-back has been started
	huge        bool  // the rest of the mapping is advised to use huge pages

	dirty   atomic.Bool
	syncing struct {
		sync.Mutex // the kernel reports a lost write to only one of two concurrent syncs
		err        error
	}
}

// Create makes a new, empty file. The caller syncs the directory. firstStep is the first
// preallocation step: the Pace of the previous segment's Writer, or 0 for the smallest.
func Create(path string, mode Mode, firstStep int64) (*Writer, error) {
	at := vfs.At(path)
	file, err := at.Open(os.O_RDWR | os.O_CREATE | os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return &Writer{File: File{path: at, file: file}, mode: mode, step: firstStep}, nil
}

// Reopen opens the file of from for appending at byte position size, and durably truncates
// it there. It first rewrites the bytes from position synced onward, reading them through
// from: after a failed sync, the page cache can show bytes that never reached the disk.
func Reopen(from *File, mode Mode, synced, size int64) (*Writer, error) {
	file, err := from.path.Open(os.O_RDWR)
	if err != nil {
		return nil, err
	}
	w := &Writer{File: File{path: from.path, file: file}, mode: mode, size: size, writtenBack: size}
	if err = w.rewrite(from, synced); err == nil {
		err = w.Trim()
	}
	if err == nil {
		// Sync even if nothing changed here: an earlier truncation may not be durable yet.
		w.dirty.Store(true)
		err = w.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w.Map(size) // for reads; the first append replaces this mapping
	return w, nil
}

// rewrite copies the bytes of from, from byte position synced onward, over the same bytes of w.
// Where an overwrite needs new blocks and the disk has none, it checks that the disk has them.
func (w *Writer) rewrite(from *File, synced int64) error {
	write := func() error {
		_, err := io.Copy(io.NewOffsetWriter(w.file, synced), vfs.Section(from, synced, w.size-synced))
		return err
	}
	if from.patch != nil { // which the file does not have yet
		return w.path.WithReserve(write)
	}
	err := write() // without the reserve, which a long range would use up
	if !vfs.IsFull(err) {
		return err
	}
	if syncErr := w.file.Sync(); syncErr != nil || !w.path.IsOnDisk(synced, w.size) {
		return errors.Join(err, syncErr)
	}
	return nil
}

// Append writes batches at the end of the file, and preallocates no space past byte
// position limit. If it fails it wrote nothing, unless the error is ErrUnknownOutcome.
func (w *Writer) Append(batches []byte, limit int64) (err error) {
	if w.path.HasReserve() {
		err = w.path.BesideReserve(func() error { return w.put(batches, limit) })
	} else {
		err = w.put(batches, limit)
	}
	if err != nil {
		return w.undo(err)
	}
	w.size += int64(len(batches))
	if !w.dirty.Load() {
		w.dirty.Store(true)
	}
	return nil
}

// put writes batches after the end. If it fails, it may have written some of them.
func (w *Writer) put(batches []byte, limit int64) error {
	end := w.size + int64(len(batches))
	if end > w.growAt {
		w.grow(end, max(end, limit))
	}
	if w.mode != Mapped || end > w.reserved {
		return w.write(batches)
	}
	if _, err := w.mapped.WriteAt(batches, w.size); err != nil {
		return w.writeAfterFault(batches, err)
	}
	return nil
}

func (w *Writer) write(batches []byte) error {
	_, err := w.file.WriteAt(batches, w.size)
	return err
}

// writeAfterFault repeats a mapped write as a system call, which names the cause. A full disk
// is one: a copy of the file can share its preallocated blocks, and then a write needs new ones.
func (w *Writer) writeAfterFault(batches []byte, fault error) error {
	length, err := w.file.Size()
	if shortened := err != nil || length < w.reserved; shortened || !errors.Is(fault, vfs.ErrFault) {
		return errors.Join(ErrUnknownOutcome, fault, err) // earlier batches may be gone too
	}
	return w.write(batches)
}

// undo durably removes what a failed write left. That may include complete batches, which
// recovery would otherwise keep although the append reported an error.
func (w *Writer) undo(cause error) error {
	if errors.Is(cause, ErrUnknownOutcome) {
		return cause
	}
	err := w.Trim()
	if err == nil {
		err = w.Sync()
	}
	if err != nil {
		return errors.Join(ErrUnknownOutcome, cause, err)
	}
	return cause
}

// grow preallocates space beyond end. That is only an optimization: if it fails, as on a
// nearly full disk, Append tries pwrite and reports that result.
func (w *Writer) grow(end, limit int64) {
	// The step follows the write rate. A slow log then preallocates little, and gets no
	// huge pages, which every sync would have to write in full.
	now := time.Now()
	switch {
	case w.grewAt.IsZero():
		w.step = max(w.step, minStep)
	case now.Sub(w.grewAt) < time.Second:
		w.step = min(2*w.step, maxReserveStep)
	default:
		w.step = max(w.step/4, minStep)
	}
	w.grewAt = now
	if max(w.mapped.size, w.mapRefused) < end {
		w.background.Wait()
		w.huge = false
		mapped := w.remap(limit, w.mode == Mapped)
		if !mapped && w.mode == Mapped {
			w.mode = Unmapped
		} else if !mapped {
			w.mapRefused = limit
		}
	}
	switch w.mode {
	case Mapped:
		w.reserve(end, min(limit, w.mapped.size))
	case Synced:
		w.zero(end, min(end+min(w.step, maxZeroedStep), limit), minStep)
	case Unmapped:
		w.zero(end, min(end-end%minStep+minStep, limit), smallAppend)
	case Plain:
		w.growAt = limit
	}
}

// reserve preallocates blocks to at least one step beyond end, but not past limit.
func (w *Writer) reserve(end, limit int64) {
	from, to := max(w.reserved, w.size), min(end-end%w.step+2*w.step, limit)
	if to > from {
		if err := w.file.Reserve(from, to-from); err != nil {
			if errors.Is(err, errors.ErrUnsupported) {
				w.mode = Unmapped
			} else {
				_ = w.trim() // frees what was preallocated before the disk filled
			}
			w.growAt, w.step = end+minStep, minStep/2
			return
		}
		w.reserved = to
		w.prefaultAndWriteBack(from, to)
	}
	w.growAt = w.reserved - w.step
	if w.reserved >= limit {
		w.growAt = limit
	}
}

// prefaultAndWriteBack starts a goroutine that takes the page faults of a newly preallocated
// range, and then starts write-back of the pages already filled, so that the next sync has
// little to do. One goroutine does both, so as not to compete with the writer for a processor.
func (w *Writer) prefaultAndWriteBack(from, to int64) {
	mapping := w.mapped.Mapping
	if huge := w.step >= hugePage; huge != w.huge {
		// The advice must come before the writer touches the range. It is given only on a
		// change, because madvise waits for every page fault in progress.
		w.huge = huge
		advice := vfs.SmallPages
		if huge {
			advice = vfs.HugePages
		}
		mapping.Advise(advice, from, w.mapped.size-from)
	}
	back, written := w.writtenBack, w.size-w.size%hugePage
	writeBack := back < written && !w.writingBack.Swap(true) // one write-back at a time
	if writeBack {
		w.writtenBack = written
	}
	w.background.Go(func() {
		mapping.Advise(vfs.WillWrite, from, to-from)
		if writeBack {
			defer w.writingBack.Store(false)
			mapping.Advise(vfs.Written, back, written-back)
			w.file.WriteBack(back, written-back)
		}
	})
}

// Pace is the preallocation step: how many bytes the Writer preallocates at once. It grows
// and shrinks with the write rate.
func (w *Writer) Pace() int64 { return w.step }

// zero preallocates by writing zeros from end to byte position to, unless the append that ends
// there has more than largest bytes. Writing every block twice would then cost more than it saves.
func (w *Writer) zero(end, to, largest int64) {
	w.growAt = end
	if end-w.size > largest {
		w.largeUntil = end + minStep // a small append that comes next is probably the rest of the same group
	}
	if end <= w.largeUntil {
		return
	}
	for w.growAt < to {
		n, err := w.file.WriteAt(zeros[:min(to-w.growAt, minStep)], w.growAt)
		w.growAt += int64(n)
		if err != nil {
			break
		}
	}
	w.reserved = w.growAt
}

// Reserved is the length of the file including preallocated space. If there is no such
// space, it may be less than the file's length.
func (w *Writer) Reserved() int64 { return w.reserved }

// Trim truncates the file to its last batch, freeing the preallocated space. Sync makes that durable.
func (w *Writer) Trim() error { return w.path.WithReserve(w.trim) }

func (w *Writer) trim() error {
	w.background.Wait()
	w.remap(0, false)
	w.reserved, w.growAt, w.mapRefused = 0, 0, 0
	if length, err := w.file.Size(); err != nil || length == w.size {
		return err
	}
	defer w.dirty.Store(true)
	return w.file.Truncate(w.size)
}

// Shrink is Trim for a Writer that has gone quiet but stays in use. Preallocation starts
// again from the smallest step.
func (w *Writer) Shrink() error {
	w.step, w.grewAt = minStep, time.Time{}
	if err := w.Trim(); err != nil {
		return err
	}
	w.Map(w.size) // for reads; the next append replaces this mapping
	return nil
}

// Sync makes every completed Append durable. After one failure, every later Sync fails
// too, because the kernel may have dropped the pages that it could not write.
func (w *Writer) Sync() error {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	needed := w.syncing.err == nil && w.dirty.Swap(false)
	if needed {
		w.syncing.err = w.file.Sync()
	}
	return w.syncing.err
}

// Close releases the file without syncing it.
func (w *Writer) Close() error {
	w.background.Wait()
	return w.File.Close()
}
