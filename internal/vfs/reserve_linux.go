package vfs

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

func (d *openDir) holdSpace(path string, size int64) (needed bool, err error) {
	var system unix.Statfs_t
	if err := (file{d.dir}).call("fstatfs", func(fd int) error { return unix.Fstatfs(fd, &system) }); err != nil {
		return false, err
	}
	if kind := uint32(system.Type); kind != unix.XFS_SUPER_MAGIC && kind != unix.BTRFS_SUPER_MAGIC {
		return false, nil
	}
	opened, err := d.openFile(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return true, err
	}
	f := file{opened}
	defer f.Close()
	// In steps, because a request for more than is free may get nothing.
	const step = 16 << 10
	held, err := f.allocated()
	for at := held - held%step; err == nil && at < size; at += step {
		err = f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, at, step) })
	}
	return true, err
}

func (d *openDir) freeSpace(path string) bool {
	opened, err := d.openFile(path, os.O_RDWR)
	if err != nil {
		return false
	}
	f := file{opened}
	defer f.Close()
	held, err := f.allocated()
	if err != nil || held == 0 {
		return false
	}
	err = f.Truncate(0)
	return err == nil
}

func (f file) allocated() (bytes int64, err error) {
	const unit = 512
	var stat unix.Stat_t
	err = f.call("fstat", func(fd int) error { return unix.Fstat(fd, &stat) })
	return stat.Blocks * unit, err
}

func (d *openDir) isOnDisk(path string, from, to int64) bool {
	const chunk = 2 << 20 // the largest page
	cached, err := d.openFile(path, os.O_RDONLY)
	if err != nil {
		return false
	}
	defer cached.Close()
	direct, err := d.openFile(path, os.O_RDONLY|unix.O_DIRECT)
	if err != nil {
		return false
	}
	defer direct.Close()
	aligned, err := unix.Mmap(-1, 0, chunk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(aligned) }()
	want := make([]byte, chunk)
	for at := from - from%chunk; at < to; at += chunk {
		want = want[:min(chunk, to-at)]
		if _, err := cached.ReadAt(want, at); err != nil {
			return false
		}
		// Btrfs reads compressed data through the page cache even with O_DIRECT.
		dropErr := unix.Fadvise(int(cached.Fd()), at, chunk, unix.FADV_DONTNEED)
		n, err := unix.Pread(int(direct.Fd()), aligned, at)
		if dropErr != nil || err != nil || !bytes.HasPrefix(aligned[:n], want) {
			return false
		}
	}
	return true
}
