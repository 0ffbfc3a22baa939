package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/seglog/seglog/internal/vfs"
)

// Dir returns a Store that keeps each object as a file under root, which it
// creates if need be. On a volume that has to be mounted, use ExistingDir.
//
// The Store belongs to the directory, and not to its path. If the directory is moved or
// deleted, every call fails until it is back, even if another directory takes its name.
func Dir(root string) (Store, error) {
	path, exists, err := locate(root)
	if err == nil && !exists {
		err = path.MakeDir()
	}
	if err != nil {
		return nil, err
	}
	return newDir(path), nil
}

// ExistingDir is Dir for a second disk or a network mount. It never creates root, and
// every call on the Store fails while root is missing.
//
// Create root yourself, as a directory inside the volume and not its mount point. If the
// volume is not mounted, root is then missing, and nothing is uploaded to the local disk
// by mistake.
func ExistingDir(root string) (Store, error) {
	path, _, err := locate(root)
	if _, isUnreachable := errors.AsType[*fs.PathError](err); err != nil && !isUnreachable {
		return nil, err
	}
	return newDir(path), nil
}

func locate(root string) (path vfs.Path, exists bool, err error) {
	if root == "" {
		return path, false, errors.New("the path of the tier is empty; name a directory")
	}
	if path, err = vfs.Abs(root); err != nil {
		return path, false, err
	}
	switch info, err := path.Stat(); {
	case errors.Is(err, fs.ErrNotExist):
		return path, false, nil
	case err == nil && !info.IsDir:
		return path, true, fmt.Errorf("the tier %s is a file; name a directory", path)
	default:
		return path, err == nil, err
	}
}

type dir struct {
	root    root
	pruning sync.RWMutex // keeps Delete from removing an empty directory that a Put is about to use
}

func newDir(path vfs.Path) *dir {
	d := &dir{root: root{path: path}}
	if opened, err := d.root.open(); err == nil { // otherwise the first call that finds the directory notes its identity
		_ = opened.Close()
	}
	return d
}

func (d *dir) String() string { return d.root.path.String() }

func checkName(name string) error {
	if _, err := filepath.Localize(name); err != nil || name == "." || strings.HasSuffix(name, vfs.TempSuffix) {
		return fmt.Errorf("an object cannot be named %q: %w", name, fs.ErrInvalid)
	}
	return nil
}

func (d *dir) Put(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	if err := cmp.Or(checkName(name), ctx.Err()); err != nil {
		return err
	}
	return d.root.use(func(top vfs.Path) error {
		d.pruning.RLock()
		defer d.pruning.RUnlock()
		if err := makeParents(top, name); err != nil {
			return err
		}
		file := top.Join(name)
		if err := file.ReplaceFile(body{ctx: ctx, reader: vfs.Section(data, 0, size)}); err != nil {
			return err
		}
		if info, err := file.Stat(); err == nil {
			d.root.noteStored(sample{name, info})
		}
		return file.Parent().SyncDir()
	})
}

// makeParents creates the directories of an object below top. One that exists may not be
// durable yet, so each one's parent is synced every time.
func makeParents(top vfs.Path, name string) error {
	parts := strings.Split(name, "/")
	parent := top
	for _, part := range parts[:len(parts)-1] {
		if err := parent.Join(part).Mkdir(); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := parent.SyncDir(); err != nil {
			return err
		}
		parent = parent.Join(part)
	}
	return nil
}

func (d *dir) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := cmp.Or(checkName(name), ctx.Err()); err != nil {
		return nil, err
	}
	var f vfs.File
	err := d.root.use(func(top vfs.Path) (err error) {
		f, err = top.Join(name).Open(os.O_RDONLY)
		return err
	})
	if f == nil {
		return nil, err
	}
	// An open file is the store's object, even if the directory has just been moved.
	return body{ctx, io.NewSectionReader(f, offset, length), f}, nil
}

// body is a reader that stops when its context ends.
type body struct {
	ctx    context.Context
	reader io.Reader
	io.Closer
}

func (b body) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.reader.Read(p)
}

func (d *dir) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		stopped := false
		err := d.root.use(func(top vfs.Path) error {
			more, err := d.walk(ctx, top, startOfWalk(top, prefix), prefix, yield)
			stopped = !more && err == nil
			return err
		})
		if err != nil && !stopped {
			yield(Object{}, err)
		}
	}
}

// startOfWalk returns the top-level directory that prefix names, so that listing one
// partition does not cost a listing of all. It returns "" to start at top.
func startOfWalk(top vfs.Path, prefix string) string {
	first, _, isBelow := strings.Cut(prefix, "/")
	if !isBelow || checkName(first) != nil || first == lostAndFound {
		return ""
	}
	switch info, err := top.Join(first).Stat(); {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.IsDir:
		return first + "/"
	}
	return ""
}

// lostAndFound belongs to the file system, and is not readable.
const lostAndFound = "lost+found"

// walk yields the objects under parent, which is empty or ends in a slash. more is
// false if walk failed or yield asked it to stop.
func (d *dir) walk(ctx context.Context, top vfs.Path, parent, prefix string, yield func(Object, error) bool) (more bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	entries, err := top.Join(parent).List()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for _, entry := range entries {
		entry = spellAsIn(top, prefix, parent, entry, entries)
		name, unfinished := strings.CutSuffix(parent+entry, vfs.TempSuffix)
		matches := strings.HasPrefix(name, prefix)
		mayHoldMatches := strings.HasPrefix(prefix, parent+entry+"/")
		if !matches && !mayHoldMatches || name == lostAndFound {
			continue
		}
		info, err := top.Join(parent + entry).Stat()
		switch {
		case errors.Is(err, fs.ErrNotExist): // deleted since it was listed
		case err != nil:
			return false, err
		case info.IsDir:
			more, err := d.walk(ctx, top, parent+entry+"/", prefix, yield)
			closedBySystem := errors.Is(err, fs.ErrPermission) && vfs.IsSystemFile(entry, entries)
			if !more && !closedBySystem {
				return false, err
			}
		case matches:
			if !unfinished {
				d.root.noteFound(sample{name, info})
			}
			if !yield(Object{Name: name, Size: info.Size, Unfinished: unfinished}, nil) {
				return false, nil
			}
		}
	}
	return true, nil
}

// spellAsIn returns an entry of the directory parent with the letter case that it has in
// prefix, if the disk takes both for one name. On such a disk the objects of "a/" go into
// "A" if that exists, and a listing of "a/" must find them.
func spellAsIn(top vfs.Path, prefix, parent, entry string, entries []string) string {
	rest, isBelow := strings.CutPrefix(prefix, parent)
	start, _, _ := strings.Cut(rest, "/")
	differsInCase := isBelow && len(start) <= len(entry) && start != entry[:len(start)] && strings.EqualFold(start, entry[:len(start)])
	if !differsInCase {
		return entry
	}
	respelled := start + entry[len(start):]
	if exists, _ := top.Join(parent + respelled).Exists(); exists && !slices.Contains(entries, respelled) {
		return respelled
	}
	return entry
}

func (d *dir) Delete(ctx context.Context, name string) error {
	if err := cmp.Or(checkName(name), ctx.Err()); err != nil {
		return err
	}
	return d.root.use(func(top vfs.Path) error {
		file := top.Join(name)
		if err := errors.Join(file.Remove(), file.Temp().Remove()); err != nil {
			return err
		}
		d.root.noteDeleted(name)
		parent := file.Parent()
		if err := parent.SyncDir(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if d.pruning.TryLock() { // if a Put is running, leave the empty directories, which are harmless
			defer d.pruning.Unlock()
			for parent.String() != top.String() && parent.Remove() == nil {
				parent = parent.Parent()
			}
		}
		return nil
	})
}
