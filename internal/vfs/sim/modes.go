package sim

import (
	"os"
	"strings"
)

// Mode says which system's rules a disk follows.
type Mode string

// The modes.
const (
	// Linux tells names apart by case, and lets an open file be replaced or removed.
	Linux Mode = ""
	// IgnoreCase is Linux with the names of macOS and Windows: a file keeps the spelling that it
	// was created with, and is found under any other.
	IgnoreCase Mode = "ignore-case"
)

// defaultMode lets a whole package's tests run in another mode.
func defaultMode() Mode {
	mode := Mode(os.Getenv("SEGLOG_SIMULATED_DISK"))
	if mode != Linux && mode != IgnoreCase {
		panic("SEGLOG_SIMULATED_DISK names no mode: " + mode)
	}
	return mode
}

// NewIn is New with a mode, which the disk's copies from Crash and Kill keep.
func NewIn(mode Mode) *Disk { return newDisk(newDir(), mode) }

// spelling returns the name under which a directory holds name, or name itself if it does not.
func (m Mode) spelling(names map[string]*node, name string) string {
	if m == Linux || names[name] != nil {
		return name
	}
	for stored := range names {
		if strings.EqualFold(stored, name) {
			return stored
		}
	}
	return name
}
