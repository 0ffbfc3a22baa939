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

// pollInterval is how often a Dir rereads the metadata of its open topics, which other
// processes can change.
const pollInterval = 500 * time.Millisecond

// Dir is an open data directory.
type Dir struct {
	catalog catalog
	opts    Options
	lock    io.Closer // nil if read-only

	ctx     context.Context // cancelled by Close
	cancel  context.CancelFunc
	polling sync.WaitGroup

	admin sync.Mutex // held to open, create, delete or close a topic; taken before Topic.mu
	open  registry
}

// Open opens the data directory at path, and creates it if there is none. It rolls back
// or finishes any Create, Grow or Delete that a crash interrupted. Partition
// directories that have no .topic file, such as Kafka's, are adopted as a topic.
//
// A topic that cannot be opened does not fail Open or affect the other topics:
// Dir.Topic returns its error. Open fails with partition.ErrLocked if the directory
// already has a writer.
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
	d := &Dir{catalog: c, opts: opts, open: registry{topics: map[string]*Topic{}}}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if !opts.Defaults.ReadOnly {
		d.lock, err = lock(c.join(writerLock))
		if err != nil {
			return nil, err
		}
		if err := d.recover(); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	d.polling.Go(d.poll)
	return d, nil
}

// locate returns the catalog of the data directory at path. Unless mustExist is set, it
// creates the directory.
func locate(path string, mustExist bool) (catalog, error) {
	if path == "" {
		return "", errors.New("the path is empty; name a directory")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	switch info, err := vfs.At(path).Stat(); {
	case errors.Is(err, fs.ErrNotExist) && mustExist:
		return "", fmt.Errorf("%w; check the path and the mount", fs.ErrNotExist)
	case err == nil && !info.IsDir:
		return "", errors.New("the path is a file; name a directory")
	case mustExist:
		return catalog(path), err
	}
	return catalog(path), vfs.At(path).MakeDir()
}

// recover reconciles every topic with its metadata and, unless the Dir is a guest,
// opens it.
func (d *Dir) recover() error {
	// A killed writer may have created or removed files without syncing the directory.
	if err := vfs.At(string(d.catalog)).SyncDir(); err != nil {
		return err
	}
	names, err := d.catalog.names()
	for _, name := range names {
		md, err := d.catalog.reconcile(name)
		if err == nil && md.Partitions > 0 && !d.opts.Defaults.Guest {
			_, err = d.Topic(name)
		}
		if errors.Is(err, partition.ErrSetting) && !errors.Is(err, errors.ErrUnsupported) { // the Options are wrong, not the topic
			return err
		}
		d.warn("a topic could not be opened", name, err)
	}
	return err
}

// poll applies the overrides that other processes store with Alter. In a read-only Dir
// it also picks up the partitions that the writer adds, and closes the topics that the
// writer deletes.
func (d *Dir) poll() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-ticker.C:
		}
		for _, t := range d.open.all() {
			err := t.refresh()
			d.warn("a topic's metadata could not be reloaded", t.name, err)
		}
	}
}

// Topics returns the names of the topics, sorted.
func (d *Dir) Topics() ([]string, error) {
	if d.ctx.Err() != nil {
		return nil, opError("list the topics of", string(d.catalog), partition.ErrClosed)
	}
	names, err := d.catalog.names()
	return slices.DeleteFunc(names, func(name string) bool {
		md, err := d.catalog.read(name)
		return err == nil && md.Partitions == 0 // a damaged topic is still a topic
	}), opError("list the topics of", string(d.catalog), err)
}

// Topic returns an existing topic, or ErrNotFound. The Topic stays valid until it is
// deleted or the Dir is closed. To append keyed records to a topic that has a custom
// partitioner, use Ensure instead.
func (d *Dir) Topic(name string) (*Topic, error) {
	if t := d.open.get(name); t != nil && !d.opts.Defaults.ReadOnly {
		return t, nil
	}
	d.admin.Lock()
	defer d.admin.Unlock()
	t, err := d.topicLocked(name)
	return t, opError("open topic", name, err)
}

func (d *Dir) topicLocked(name string) (*Topic, error) {
	if d.ctx.Err() != nil {
		return nil, partition.ErrClosed
	}
	t := d.open.get(name)
	if t != nil {
		if err := t.refresh(); err != nil {
			return nil, err
		} else if t.ctx.Err() == nil {
			return t, nil
		}
	}
	t = newTopic(d, name)
	if err := t.refresh(); err != nil {
		return nil, errors.Join(err, t.close())
	}
	d.open.add(t)
	return t, nil
}

// Close closes every topic and releases the directory's lock. A Poll that is waiting,
// and all later calls, get partition.ErrClosed.
func (d *Dir) Close() error {
	d.admin.Lock()
	defer d.admin.Unlock()
	if d.ctx.Err() != nil {
		return opError("close", string(d.catalog), partition.ErrClosed)
	}
	d.cancel()
	d.polling.Wait()
	var err error
	for _, t := range d.open.all() {
		err = errors.Join(err, t.close())
	}
	if d.lock != nil {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}

// writable returns an error if the Dir is closed or read-only.
func (d *Dir) writable() error {
	switch {
	case d.ctx.Err() != nil:
		return partition.ErrClosed
	case d.opts.Defaults.ReadOnly:
		return partition.ErrReadOnly
	}
	return nil
}

// warn logs err, if it is not nil. It is for failures that no caller receives.
func (d *Dir) warn(what, topic string, err error) {
	if err != nil {
		d.opts.Defaults.Logger.Warn(what, "dir", string(d.catalog), "topic", topic, "error", err)
	}
}

// registry holds the open topics of a Dir, by name.
type registry struct {
	mu     sync.Mutex
	topics map[string]*Topic
}

func (r *registry) add(t *Topic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.topics[t.name] = t
}

func (r *registry) get(name string) *Topic {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.topics[name]
}

func (r *registry) all() []*Topic {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.topics))
}

// remove leaves in place a newer topic of the same name.
func (r *registry) remove(t *Topic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.topics[t.name] == t {
		delete(r.topics, t.name)
	}
}
