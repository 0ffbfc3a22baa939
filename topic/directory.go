package topic

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

// catalog reads and changes the topic metadata of a data directory, without needing an
// open Dir.
type catalog struct {
	root    vfs.Path
	handle  *vfs.Dir
	listing *cachedListing
	edits   *editLock
	index   *nameIndex      // nil except in a writer's Dir
	logger  *logqueue.Queue // nil outside a Dir
}

// openCatalog opens the data directory at path. Unless mustExist is set, it creates the
// directory. The catalog stays in it, also after it is renamed or another takes its name.
func openCatalog(path string, mustExist bool) (catalog, error) {
	root, err := locate(path, mustExist)
	if err != nil {
		return catalog{}, err
	}
	handle, err := root.OpenDir()
	if err != nil {
		return catalog{}, err
	}
	edits := &editLock{mu: newMutex(), naming: newMutex()}
	return catalog{root: handle.Path(), handle: handle, listing: new(cachedListing), edits: edits}, nil
}

func locate(path string, mustExist bool) (root vfs.Path, err error) {
	if path == "" {
		return root, errors.New("the path is empty; name a directory")
	}
	if root, err = vfs.Abs(path); err != nil {
		return root, err
	}
	switch info, err := root.Stat(); {
	case errors.Is(err, fs.ErrNotExist) && mustExist:
		return root, fmt.Errorf("%w; check the path and the mount", fs.ErrNotExist)
	case err == nil && !info.IsDir:
		return root, errors.New("the path is a file; name a directory")
	case mustExist:
		return root, err
	}
	return root, root.MakeDir()
}

func (c catalog) close() { _ = c.handle.Close() } // closing a directory can lose nothing

func (c catalog) String() string { return c.root.String() }

func (c catalog) join(name string) vfs.Path { return c.root.Join(name) }

func (c catalog) metadataPath(name string) vfs.Path { return c.join(name + metadataSuffix) }

func (c catalog) partitionDir(topic string, n int) vfs.Path { return c.join(partitionName(topic, n)) }

// partitionPath is partitionDir for the functions of package partition. It must not appear in
// a message.
func (c catalog) partitionPath(topic string, n int) string { return c.partitionDir(topic, n).Ref() }

// sync makes the names in the directory durable. It needs no file descriptor.
func (c catalog) sync() error { return c.handle.Sync() }

// removeSocketTemp removes the directory that a kill can leave while the admin socket is being made,
// since it would stop a Kafka broker. It does seglog no harm, so a failure is ignored.
func (c catalog) removeSocketTemp() {
	temp := c.join(sidefile.SocketTempName)
	if info, err := temp.Stat(); err != nil || !info.IsDir {
		return
	} else if notEmpty := errors.Is(temp.Remove(), fs.ErrExist); !notEmpty { // it may be a link, which must not be followed
		return
	}
	names, _ := temp.List()
	for _, name := range names {
		_ = temp.Join(name).Remove()
	}
	_ = temp.Remove()
}

// checkExists fails with fs.ErrNotExist if the directory was deleted after it was opened. One
// that was only renamed still has its files.
func (c catalog) checkExists() error {
	if !errors.Is(c.handle.CheckInPlace(), fs.ErrNotExist) {
		return nil
	}
	if files, err := c.root.List(); len(files) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("the data directory %s was deleted while it was open: %w", c, fs.ErrNotExist)
}

func (c catalog) errNoTopic() error {
	if gone := c.checkExists(); gone != nil {
		return fmt.Errorf("%w: %w", ErrNotFound, gone)
	}
	return fmt.Errorf("%w in %s", ErrNotFound, c)
}
