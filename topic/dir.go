package topic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// pollInterval is how often a Dir looks for what other processes changed.
const pollInterval = 500 * time.Millisecond

// Dir is an open data directory.
type Dir struct {
	catalog catalog
	opts    Options
	lock    io.Closer // nil if read-only

	life    context.Context // ends at Close
	end     context.CancelFunc
	polling sync.WaitGroup

	admin sync.Mutex // held to open, create, delete or close a topic; taken before Topic.mu
	open  struct {
		sync.Mutex
		topics map[string]*Topic
	}
}

// Open opens the data directory at path, and creates it if there is none. It undoes
// or finishes what a crash interrupted, and adopts partitions that Kafka wrote. A
// topic that cannot be opened keeps no other from use; Topic returns its error.
//
// It fails with partition.ErrLocked if the directory has a writer.
func Open(path string, opts Options) (*Dir, error) {
	d, err := open(path, opts)
	return d, opError("open the data directory", path, err)
}

func open(path string, opts Options) (*Dir, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	c, err := locate(path, opts.Defaults.MustExist)
	if err != nil {
		return nil, err
	}
	d := &Dir{catalog: c, opts: opts}
	d.open.topics = map[string]*Topic{}
	d.life, d.end = context.WithCancel(context.Background())
	if !opts.Defaults.ReadOnly {
		if d.lock, err = lock(c.join(writerLock)); err != nil {
			return nil, err
		}
		if err := d.recover(); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	d.polling.Go(d.poll)
	return d, nil
}

func locate(path string, mustExist bool) (catalog, error) {
	if path == "" {
		return "", errors.New("the path is empty; name a directory")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	switch info, err := vfs.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && mustExist:
		return "", fmt.Errorf("%w; check the path and the mount", fs.ErrNotExist)
	case err == nil && !info.IsDir:
		return "", errors.New("the path is a file; name a directory")
	case mustExist:
		return catalog(path), err
	}
	return catalog(path), vfs.MakeDir(path)
}

func (d *Dir) recover() error {
	// A writer that was killed may have left names that are not on the disk.
	if err := vfs.SyncDir(string(d.catalog)); err != nil {
		return err
	}
	names, err := d.catalog.names()
	for _, name := range names {
		e, err := d.catalog.sweep(name)
		if err == nil && e.Partitions > 0 && !d.opts.Defaults.Guest {
			_, err = d.Topic(name)
		}
		if errors.Is(err, partition.ErrSetting) && !errors.Is(err, errors.ErrUnsupported) { // the fault is in the Options
			return err
		}
		d.warn("a topic could not be opened", name, err)
	}
	return err
}

// poll applies the overrides that Alter stores from other processes. In a read-only
// Dir it also follows the writer as that grows and deletes topics.
func (d *Dir) poll() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-d.life.Done():
			return
		case <-ticker.C:
		}
		for _, t := range d.openTopics() {
			d.warn("a topic could not be brought up to date", t.name, t.refresh())
		}
	}
}

// Topics returns the names of the topics, sorted.
func (d *Dir) Topics() ([]string, error) {
	if d.life.Err() != nil {
		return nil, opError("list the topics of", string(d.catalog), partition.ErrClosed)
	}
	names, err := d.catalog.names()
	return slices.DeleteFunc(names, func(name string) bool {
		e, err := d.catalog.read(name)
		return err == nil && e.Partitions == 0 // a damaged topic is still a topic
	}), opError("list the topics of", string(d.catalog), err)
}

// Topic returns a topic as it is stored, or ErrNotFound. The Topic stays valid
// until it is deleted or the Dir is closed.
func (d *Dir) Topic(name string) (*Topic, error) {
	if t := d.lookup(name); t != nil && !d.opts.Defaults.ReadOnly {
		return t, nil
	}
	d.admin.Lock()
	defer d.admin.Unlock()
	t, err := d.topicLocked(name)
	return t, opError("open topic", name, err)
}

func (d *Dir) topicLocked(name string) (*Topic, error) {
	if d.life.Err() != nil {
		return nil, partition.ErrClosed
	}
	t := d.lookup(name)
	if t != nil {
		if err := t.refresh(); err != nil {
			return nil, err
		} else if t.life.Err() == nil {
			return t, nil
		}
	}
	t = newTopic(d, name)
	if err := t.refresh(); err != nil {
		return nil, errors.Join(err, t.close())
	}
	d.open.Lock()
	defer d.open.Unlock()
	d.open.topics[name] = t
	return t, nil
}

func (d *Dir) lookup(name string) *Topic {
	d.open.Lock()
	defer d.open.Unlock()
	return d.open.topics[name]
}

func (d *Dir) openTopics() []*Topic {
	d.open.Lock()
	defer d.open.Unlock()
	return slices.Collect(maps.Values(d.open.topics))
}

func (d *Dir) forget(t *Topic) {
	d.open.Lock()
	defer d.open.Unlock()
	if d.open.topics[t.name] == t {
		delete(d.open.topics, t.name)
	}
}

// Close closes every topic and releases the directory. Members of groups, and all
// later calls, get partition.ErrClosed.
func (d *Dir) Close() error {
	d.admin.Lock()
	defer d.admin.Unlock()
	if d.life.Err() != nil {
		return opError("close", string(d.catalog), partition.ErrClosed)
	}
	d.end()
	d.polling.Wait()
	var err error
	for _, t := range d.openTopics() {
		err = errors.Join(err, t.close())
	}
	if d.lock != nil {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}

// writable says why the directory can take no change, or returns nil.
func (d *Dir) writable() error {
	switch {
	case d.life.Err() != nil:
		return partition.ErrClosed
	case d.opts.Defaults.ReadOnly:
		return partition.ErrReadOnly
	}
	return nil
}

// warn logs the failure of work that nobody is waiting for.
func (d *Dir) warn(what, topic string, err error) {
	if err != nil {
		d.opts.Defaults.Logger.Warn(what, "dir", string(d.catalog), "topic", topic, "error", err)
	}
}
