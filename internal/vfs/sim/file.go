package sim

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/seglog/seglog/internal/vfs"
)

const block = 4096

func blocks(size int) int64 { return int64(size+block-1) / block * block }

// change is a write or, with no data, a change of the size to at.
type change struct {
	at   int
	data []byte
}

func resized(data []byte, size int) []byte {
	if size <= len(data) {
		return data[:size:size]
	}
	return append(data, make([]byte, size-len(data))...)
}

func (c change) apply(data []byte) []byte {
	if c.data == nil {
		return resized(data, c.at)
	}
	data = resized(data, max(len(data), c.at+len(c.data)))
	copy(data[c.at:], c.data)
	return data
}

type file struct {
	disk                    *Disk
	node                    *node
	path                    string
	writable, locks, closed bool
}

func (f *file) do(kind Kind, operation func(injected error) error) error {
	return f.disk.do(kind, f.path, func(injected error) error {
		if f.closed {
			return fs.ErrClosed
		} else if !f.writable && (Op{Kind: kind}).Changes() {
			return fs.ErrPermission
		}
		return operation(injected)
	})
}

// room is the size that the file can grow to.
func (f *file) room() int {
	d := f.disk
	if d.capacity < 0 {
		return 1<<31 - 1
	}
	return int(blocks(len(f.node.data)) + max(0, d.capacity-d.usage.Bytes)/block*block)
}

func (f *file) change(c change) {
	n := f.node
	f.disk.usage.Bytes -= blocks(len(n.data))
	n.data = c.apply(n.data)
	n.changes = append(n.changes, c)
	n.modTime = time.Now()
	f.disk.usage.Bytes += blocks(len(n.data))
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.do(Read, func(error) error {
		n = f.read(p, off)
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) read(p []byte, off int64) int {
	n := copy(p, f.node.data[min(off, int64(len(f.node.data))):])
	f.disk.usage.BytesRead += int64(n)
	return n
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.do(Write, func(injected error) error {
		n = max(0, min(len(p), f.room()-int(off)))
		if errors.Is(injected, ErrShort) {
			n = min(n, len(p)/2)
		} else if injected != nil {
			n = 0
			return injected
		}
		if n > 0 {
			f.change(change{int(off), slices.Clone(p[:n])})
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.do(Stat, func(error) error {
		size = int64(len(f.node.data))
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, func(error) error {
		if f.node.mappings > 0 && int(size) < len(f.node.data) {
			return errMapped
		}
		f.change(change{at: int(size)})
		return nil
	})
}

func (f *file) Reserve(off, n int64) error {
	if f.disk.mode == Windows {
		return errors.ErrUnsupported
	}
	return f.do(Reserve, func(error) error {
		if size := min(int(off+n), f.room()); size > len(f.node.data) {
			f.change(change{at: size})
		}
		if int(off+n) > len(f.node.data) {
			return syscall.ENOSPC
		}
		return nil
	})
}

func (f *file) Sync() error {
	return f.do(Sync, func(injected error) error {
		if errors.Is(injected, ErrSkip) {
			return nil
		}
		n := f.node
		for i, c := range n.changes {
			if injected != nil && c.data != nil && i%2 == 0 { // every other write is lost, for good
				c = change{at: max(len(n.durable), c.at+len(c.data))}
			}
			n.durable = c.apply(n.durable)
		}
		n.changes = nil
		return injected
	})
}

func (f *file) WriteBack(int64, int64) {}

func (f *file) Close() error {
	d := f.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.node.locked = f.node.locked && !f.locks
	d.usage.Files--
	d.unref(f.node, &f.node.handles)
	d.dropRemovedNames(f.node)
	return nil
}

func (f *file) Map(n int, writable bool) (m vfs.Mapping, err error) {
	err = f.do(Map, func(error) error {
		if writable && !f.writable {
			return fs.ErrPermission
		}
		if f.disk.mode == Windows && (writable || n > len(f.node.data)) {
			return errors.ErrUnsupported
		}
		f.node.mappings++
		f.disk.usage.Mappings++
		m = &mapping{file: &file{disk: f.disk, node: f.node, path: f.path, writable: writable}, size: n}
		return nil
	})
	return m, err
}

// mapping reports every failure as vfs.ErrFault. Using a closed mapping is a bug that a
// real one might hide, so it panics.
type mapping struct {
	file *file
	size int
}

func (m *mapping) access(kind Kind, p []byte, off int64, operation func()) (int, error) {
	err := m.file.do(kind, func(error) error {
		if int(off)+len(p) > min(m.size, len(m.file.node.data)) {
			return vfs.ErrFault
		}
		operation()
		return nil
	})
	if errors.Is(err, fs.ErrClosed) {
		panic("use after unmap: " + m.file.path)
	} else if err != nil {
		return 0, vfs.ErrFault
	}
	return len(p), nil
}

func (m *mapping) ReadAt(p []byte, off int64) (int, error) {
	return m.access(Read, p, off, func() { m.file.read(p, off) })
}

func (m *mapping) WriteAt(p []byte, off int64) (int, error) {
	return m.access(MapWrite, p, off, func() { m.file.change(change{int(off), slices.Clone(p)}) })
}

func (m *mapping) Bytes() []byte {
	m.file.disk.mu.Lock()
	defer m.file.disk.mu.Unlock()
	if m.file.closed {
		panic("use after unmap: " + m.file.path)
	}
	return m.file.node.data[:min(m.size, len(m.file.node.data))]
}

func (m *mapping) Advise(vfs.Advice, int64, int64) {}

func (m *mapping) Close() error {
	f := m.file
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.closed {
		panic("unmapped twice: " + f.path)
	}
	f.closed = true
	f.disk.usage.Mappings--
	f.disk.unref(f.node, &f.node.mappings)
	return nil
}
