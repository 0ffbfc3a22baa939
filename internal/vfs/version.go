package vfs

import (
	"time"

	"github.com/seglog/seglog/internal/pace"
)

// DirVersion tells, with one Stat, whether a directory may have gained or lost a name. FAT and
// some network file systems do not record that, so a user must look now and then regardless.
type DirVersion struct {
	modTime time.Time // zero if a change could leave it the same
}

// DirVersion returns the present version of the directory p.
func (p Path) DirVersion() DirVersion {
	if pace.FakeClock() { // which cannot be compared with the disk's
		return DirVersion{}
	}
	now := time.Now()
	info, _ := p.Stat() // on failure, the version matches no other
	// File systems count time in ticks, which on some are as long as two seconds.
	tick := 50 * time.Millisecond
	if info.ModTime.Nanosecond() == 0 {
		tick += 2 * time.Second
	}
	if now.Sub(info.ModTime) <= tick {
		return DirVersion{}
	}
	return DirVersion{info.ModTime}
}

// Same reports whether the directory had the same names at both versions.
func (v DirVersion) Same(other DirVersion) bool {
	return !v.modTime.IsZero() && v.modTime.Equal(other.modTime)
}
