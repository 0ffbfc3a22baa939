package vfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"
)

// TempSuffix ends the name of a temporary file that will be renamed into place.
const TempSuffix = ".seglog-tmp"

// Path names a file or a directory. One from At is looked up in full at every use. One from
// a Dir is looked up in that open directory, and its text is only for messages.
type Path struct {
	fs   FS
	name string
	dir  *Dir // nil if the Path is looked up in full
}

// At returns the Path with a name, which may come from Ref.
func At(name string) Path {
	if rest, isRef := strings.CutPrefix(name, refMark); isRef {
		id, name, _ := strings.Cut(rest, refMark)
		if dir, isOpen := openDirs.Load(id); isOpen {
			return dir.(*Dir).Path().named(name)
		}
		return closedDir.Path().named(name)
	}
	return Path{fs: mounted(name), name: name}
}

// Abs is At for a name that a user gave. The Path does not depend on the working directory.
func Abs(name string) (_ Path, err error) {
	if !strings.HasPrefix(name, refMark) {
		name, err = filepath.Abs(name)
	}
	return At(name), err
}

// Ref returns a string that At turns back into p, as /proc/self/fd/N/name would be on Linux. It
// carries p through a public function that takes a path, and must not appear in a message.
func (p Path) Ref() string {
	if p.dir == nil {
		return p.name
	}
	return refMark + p.dir.id + refMark + p.name
}

const refMark = "\x00" // which no file name can contain

func (p Path) String() string { return p.name }

// Base returns the last element of p.
func (p Path) Base() string { return filepath.Base(p.name) }

// Join returns the Path of a name in the directory p.
func (p Path) Join(name string) Path { return p.named(filepath.Join(p.name, name)) }

// Parent returns the directory that holds p. The parent of a Dir is that of the Path that it
// was opened with.
func (p Path) Parent() Path {
	switch {
	case p.dir == nil:
		return At(filepath.Dir(p.name))
	case p.name == p.dir.origin.name:
		return p.dir.origin.Parent()
	}
	return p.named(filepath.Dir(p.name))
}

// Temp returns the Path of the temporary file that is to be renamed to p.
func (p Path) Temp() Path { return p.named(p.name + TempSuffix) }

func (p Path) named(name string) Path {
	p.name = name
	return p
}

// Open takes the flags of os.OpenFile.
func (p Path) Open(flag int) (File, error) { return p.fs.Open(p.name, flag) }

// Stat describes p, following a symbolic link.
func (p Path) Stat() (Info, error) { return p.fs.Stat(p.name) }

// List returns the names in the directory p, sorted.
func (p Path) List() ([]string, error) { return p.fs.List(p.name) }

// Mkdir creates the directory p. The caller syncs its parent.
func (p Path) Mkdir() error { return p.fs.Mkdir(p.name) }

// Rename moves p to another name, in place of any file there.
func (p Path) Rename(to Path) error { return p.fs.Rename(p.name, to.fs, to.name) }

// Link gives the file p a second name.
func (p Path) Link(to Path) error { return p.fs.Link(p.name, to.fs, to.name) }

// SetModTime sets the modification time of p.
func (p Path) SetModTime(t time.Time) error { return p.fs.SetModTime(p.name, t) }

// Remove unlinks a file or an empty directory. A missing one is not an error.
func (p Path) Remove() error {
	if err := p.fs.Remove(p.name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Exists reports whether there is anything at p.
func (p Path) Exists() (bool, error) {
	_, err := p.Stat()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
