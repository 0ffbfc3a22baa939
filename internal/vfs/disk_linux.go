package vfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A lock on the open file, not on the process, also keeps out a second writer
// in the same process, and survives the closing of another descriptor.
const getLock = unix.F_OFD_GETLK

func lock(f *os.File) error {
	return lockError(unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart}))
}

func unlock(f *os.File) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Whence: io.SeekStart})
}

func (f file) Sync() error {
	return f.call("fdatasync", unix.Fdatasync)
}

func (f file) Reserve(off, n int64) error {
	var stat unix.Statfs_t
	if err := f.call("fstatfs", func(fd int) error { return unix.Fstatfs(fd, &stat) }); err != nil {
		return err
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, off, n) })
	}
	return errors.ErrUnsupported
}

// WriteBack does not wait, so it leaves any error for the next Sync to report.
func (f file) WriteBack(off, n int64) {
	_ = unix.SyncFileRange(int(f.Fd()), off, n, unix.SYNC_FILE_RANGE_WRITE)
}

func (f file) call(op string, syscall func(fd int) error) error {
	for {
		if err := syscall(int(f.Fd())); !errors.Is(err, unix.EINTR) {
			return pathError(op, f.File, err)
		}
	}
}

var madvice = [...]int{
	HugePages: unix.MADV_HUGEPAGE, SmallPages: unix.MADV_NOHUGEPAGE,
	WillWrite: unix.MADV_POPULATE_WRITE, Written: unix.MADV_DONTNEED,
}

func (m *memory) Advise(advice Advice, off, n int64) {
	if end := min(off+n, int64(len(m.data))); off < end {
		_ = unix.Madvise(m.data[off-off%int64(os.Getpagesize()):end], madvice[advice])
	}
}
