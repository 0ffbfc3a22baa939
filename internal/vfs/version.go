package vfs

import (
	"runtime"
	"time"

	"github.com/seglog/seglog/internal/pace"
)

// Version tells, with one Stat, whether a file may have been written, or a directory may have gained
// or lost a name. FAT and some network file systems do not record the latter, so a user must look at
// a directory now and then regardless.
type Version struct {
	modTime time.Time // zero if a change could leave it the same
	id      FileID
}

// DirVersion returns the present version of the directory p.
func (p Path) DirVersion() Version {
	if pace.FakeClock() { // which cannot be compared with the disk's
		return Version{}
	}
	now := time.Now()
	info, _ := p.Stat() // on failure, the version matches no other
	// File systems count time in ticks, which on some are as long as two seconds.
	tick := 50 * time.Millisecond
	if info.ModTime.Nanosecond() == 0 {
		tick += 2 * time.Second
	}
	if now.Sub(info.ModTime) <= tick {
		return Version{}
	}
	return Version{info.ModTime, info.ID}
}

// FileVersion returns the present version of the file p, which must not be written through a mapping.
func (p Path) FileVersion() Version {
	if runtime.GOOS == "windows" { // which may not date a write until the file is closed
		return Version{}
	}
	return p.DirVersion()
}

// Same reports whether nothing changed between two versions.
func (v Version) Same(other Version) bool {
	return !v.modTime.IsZero() && v.modTime.Equal(other.modTime) && v.id == other.id
}
