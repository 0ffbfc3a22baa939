package vfs

import (
	"time"

	"golang.org/x/sys/unix"
)

// getGeneration is FS_IOC_GETVERSION, which differs from FS_IOC_GETFLAGS only in its type letter.
const getGeneration = unix.FS_IOC_GETFLAGS&^0xff00 | 'v'<<8

func birthOf(dir DirFS) (b birth) {
	opened, isReal := dir.(*openDir)
	if !isReal {
		return b
	}
	fd := int(opened.dir.Fd())
	if generation, err := unix.IoctlGetInt(fd, getGeneration); err == nil {
		b.generation = uint32(generation)
	}
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat) == nil && stat.Mask&unix.STATX_BTIME != 0 {
		b.nanos = time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
	}
	return b
}
