package tier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/seglog/seglog/internal/vfs"
)

// Dir returns a Store that keeps each object as a file under root, which it
// creates if need be. On a volume that has to be mounted, use ExistingDir.
func Dir(root string) (Store, error) {
	store, err := ExistingDir(root)
	if err != nil {
		return nil, err
	}
	root = store.(*dir).root
	_, err = vfs.At(root).Stat()
	if errors.Is(err, fs.ErrNotExist) {
		err = vfs.At(root).MakeDir()
	}
	if err != nil {
		return nil, err
	}
	return store, nil
}

// ExistingDir is Dir for a second disk or a network mount. It never creates root, and
// every call on the Store fails while root is missing.
//
// Create root yourself, as a directory inside the volume and not its mount point. If the
// volume is not mounted, root is then missing, and nothing is uploaded to the local disk
// by mistake.
func ExistingDir(root string) (Store, error) {
	if root == "" {
		return nil, errors.New("the path of the tier is empty; name a directory")
	}
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	if info, err := vfs.At(root).Stat(); err == nil && !info.IsDir {
		return nil, fmt.Errorf("the tier %s is a file; name a directory", root)
	}
	return &dir{root: root}, nil
}

type dir struct {
	root    string
	pruning sync.RWMutex // keeps Delete from removing an empty directory that a Put is about to use
}

func (d *dir) String() string { return d.root }

func (d *dir) path(ctx context.Context, name string) (string, error) {
	local, err := filepath.Localize(name)
	if err != nil || name == "." || strings.HasSuffix(name, vfs.TempSuffix) {
		return "", fmt.Errorf("an object cannot be named %q: %w", name, fs.ErrInvalid)
	}
	return filepath.Join(d.root, local), ctx.Err()
}

// reachable fails if root is missing, so that an unmounted volume is not mistaken for
// missing objects. Its error then does not match fs.ErrNotExist.
func (d *dir) reachable() error {
	exists, err := vfs.At(d.root).Exists()
	if err == nil && !exists {
		return fmt.Errorf("the tier %s is not there; check the mount", d.root)
	}
	return err
}

func (d *dir) Put(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	file, err := d.path(ctx, name)
	if err != nil {
		return err
	}
	if err := d.reachable(); err != nil {
		return err
	}
	d.pruning.RLock()
	defer d.pruning.RUnlock()
	// A directory that exists may not be durable yet, so sync each one's parent on every
	// Put. vfs.MakeDir is not used, because it would recreate root if the volume had just
	// been unmounted.
	parent := d.root
	for part := range strings.SplitSeq(path.Dir(name), "/") {
		parent = filepath.Join(parent, part)
		if parent == d.root {
			break
		}
		if err := vfs.At(parent).Mkdir(); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := vfs.At(filepath.Dir(parent)).SyncDir(); err != nil {
			return err
		}
	}
	if err := vfs.At(file).ReplaceFile(body{ctx: ctx, reader: vfs.Section(data, 0, size)}); err != nil {
		return err
	}
	return vfs.At(parent).SyncDir()
}

func (d *dir) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	file, err := d.path(ctx, name)
	if err != nil {
		return nil, err
	}
	f, err := vfs.At(file).Open(os.O_RDONLY)
	if err != nil {
		if gone := d.reachable(); gone != nil {
			return nil, gone
		}
		return nil, err
	}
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
		more, err := false, d.reachable()
		if err == nil {
			more, err = d.walk(ctx, "", prefix, yield)
		}
		if more { // if the volume was unmounted during the walk, the listing is incomplete
			err = d.reachable()
		}
		if err != nil {
			yield(Object{}, err)
		}
	}
}

// walk yields the objects under parent, which is empty or ends in a slash. more is
// false if walk failed or yield asked it to stop.
func (d *dir) walk(ctx context.Context, parent, prefix string, yield func(Object, error) bool) (more bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	entries, err := vfs.At(filepath.Join(d.root, parent)).List()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for _, entry := range entries {
		entry = d.spellAsIn(prefix, parent, entry, entries)
		name, unfinished := strings.CutSuffix(parent+entry, vfs.TempSuffix)
		matches := strings.HasPrefix(name, prefix)
		mayHoldMatches := strings.HasPrefix(prefix, parent+entry+"/")
		if !matches && !mayHoldMatches {
			continue
		}
		if name == "lost+found" { // belongs to the file system, and is not readable
			continue
		}
		info, err := vfs.At(filepath.Join(d.root, parent, entry)).Stat()
		switch {
		case errors.Is(err, fs.ErrNotExist): // deleted since it was listed
		case err != nil:
			return false, err
		case info.IsDir:
			more, err := d.walk(ctx, parent+entry+"/", prefix, yield)
			closedBySystem := errors.Is(err, fs.ErrPermission) && vfs.IsSystemFile(entry, entries)
			if !more && !closedBySystem {
				return false, err
			}
		case matches:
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
func (d *dir) spellAsIn(prefix, parent, entry string, entries []string) string {
	rest, isBelow := strings.CutPrefix(prefix, parent)
	start, _, _ := strings.Cut(rest, "/")
	differsInCase := isBelow && len(start) <= len(entry) && start != entry[:len(start)] && strings.EqualFold(start, entry[:len(start)])
	if !differsInCase {
		return entry
	}
	respelled := start + entry[len(start):]
	if exists, _ := vfs.At(filepath.Join(d.root, parent, respelled)).Exists(); exists && !slices.Contains(entries, respelled) {
		return respelled
	}
	return entry
}

func (d *dir) Delete(ctx context.Context, name string) error {
	file, err := d.path(ctx, name)
	if err != nil {
		return err
	}
	if err := errors.Join(d.reachable(), vfs.At(file).Remove(), vfs.At(file+vfs.TempSuffix).Remove()); err != nil {
		return err
	}
	parent := filepath.Dir(file)
	if err := vfs.At(parent).SyncDir(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if d.pruning.TryLock() { // if a Put is running, leave the empty directories, which are harmless
		defer d.pruning.Unlock()
		for parent != d.root && vfs.At(parent).Remove() == nil {
			parent = filepath.Dir(parent)
		}
	}
	return nil
}
