package tier

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/seglog/seglog/internal/vfs"
)

// root is the directory of a store. A Store has no Close, and an open directory would keep
// its volume from being unmounted. So each call opens the path, checks that it leads to
// the same directory as before, and works in what it opened.
type root struct {
	path vfs.Path

	mu       sync.Mutex
	identity *vfs.Identity // nil until the directory is first found
	// sample is an object that the store holds. It identifies the store if the identity has
	// changed, because the objects were moved or the file system has no stable inode numbers.
	sample sample
}

type sample struct {
	name string // empty if no object is known
	info vfs.Info
}

func (s sample) isIn(dir vfs.Path) bool {
	if s.name == "" {
		return false
	}
	info, err := dir.Join(s.name).Stat()
	return err == nil && info.Size == s.info.Size && info.ModTime.Equal(s.info.ModTime)
}

// open returns the store's directory, or an error that does not match fs.ErrNotExist, so
// that an unmounted volume is not mistaken for missing objects.
func (r *root) open() (*vfs.Dir, error) {
	dir, err := vfs.At(r.path.String()).OpenDir() // on whatever is mounted there now
	if err != nil {
		return nil, r.explainAbsence(err)
	}
	if err := r.recognize(dir); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func (r *root) recognize(dir *vfs.Dir) error {
	found, err := dir.Identity()
	if err != nil {
		return r.explainAbsence(err)
	}
	r.mu.Lock()
	if r.identity == nil {
		r.identity = &found
	}
	known, object := *r.identity, r.sample
	r.mu.Unlock()
	if found == known {
		return nil
	}
	if !object.isIn(dir.Path()) {
		return fmt.Errorf("the tier %s is %w; check that it is mounted, or restart to use the new one", r.path, vfs.ErrReplaced)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.identity = &found
	return nil
}

// use runs work in the store's directory. It fails if the directory has left its path by
// the end, because what work did or saw would then not be found there.
func (r *root) use(work func(vfs.Path) error) error {
	dir, err := r.open()
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }() // closing a directory can lose nothing
	err = work(dir.Path())
	if gone := dir.CheckInPlace(); gone != nil {
		return r.explainAbsence(gone)
	}
	return err
}

func (r *root) explainAbsence(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the tier %s is not there; check the mount", r.path)
	}
	return err
}

// noteStored makes a new object the sample, so that an older copy of the store lacks it.
func (r *root) noteStored(object sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sample = object
}

// noteFound makes an object the sample if there is none.
func (r *root) noteFound(object sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sample.name == "" {
		r.sample = object
	}
}

func (r *root) noteDeleted(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sample.name == name {
		r.sample = sample{}
	}
}
