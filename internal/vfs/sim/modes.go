package sim

import (
	"io/fs"
	"maps"
	"os"
	"slices"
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
	// Windows is IgnoreCase that refuses what Windows does on FAT, its strictest file system:
	//
	//   - to rename over an open file, or to move a directory with an open file below it;
	//   - to remove a mapped file, by any of its names, or a locked directory;
	//   - to free the name of an open file or directory before it is closed;
	//   - to preallocate, to map for writing, or to map past the end of a file.
	//
	// It is mounted under vfs.OverWindows, as the real disk is on Windows.
	Windows Mode = "windows"
)

// defaultMode lets a whole package's tests run in another mode.
func defaultMode() Mode {
	mode := Mode(os.Getenv("SEGLOG_SIMULATED_DISK"))
	if !slices.Contains([]Mode{Linux, IgnoreCase, Windows}, mode) {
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

// isOpen reports whether n, or any file below it, is open or mapped.
func (n *node) isOpen() bool { return n.handles+n.mappings > 0 || n.holdsOpenFile() }

func (n *node) holdsOpenFile() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(n.names)), (*node).isOpen)
}

// checkRename returns the refusal, if any, to rename n over old, which may be nil.
func (m Mode) checkRename(n, old *node) error {
	if m != Windows {
		if n.mappings > 0 || old != nil && old.mappings > 0 {
			return errMapped
		}
		return nil
	}
	isPinned := n.names != nil && n.locked
	if isPinned || n.holdsOpenFile() || old != nil && old.isOpen() {
		return fs.ErrPermission
	}
	return nil
}

// checkRemove returns the refusal, if any, to remove a name of n.
func (m Mode) checkRemove(n *node, onClose bool) error {
	isPinned := n.names != nil && n.locked
	switch {
	case m == Windows && (n.mappings > 0 || isPinned || n.handles > 0 && !onClose):
		return fs.ErrPermission
	case n.mappings > 0 && n.links == 1:
		return errMapped
	}
	return nil
}

// isRemoved reports whether e is a name of n that was given to RemoveOnClose.
func (n *node) isRemoved(e entry) bool { return n != nil && slices.Contains(n.removedNames, e) }

// dropRemovedNames removes those names, if n is no longer open.
func (d *Disk) dropRemovedNames(n *node) {
	if n.handles > 0 {
		return
	}
	for _, e := range n.removedNames {
		d.changeDir(dirChange{from: e, node: n})
	}
	n.removedNames = nil
}
