package topic

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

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
	c, err := openCatalog(path, opts.Defaults.MustExist)
	if err != nil {
		return nil, err
	}
	d := &Dir{catalog: c, opts: opts, open: registry{topics: map[string]*Topic{}}}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if !opts.Defaults.ReadOnly {
		d.lock, err = c.lockWriter()
		if err != nil {
			c.close()
			return nil, err
		}
		d.catalog.index = &nameIndex{names: map[string][]string{}}
		if err := d.recover(); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	d.polling.Go(d.poll)
	return d, nil
}

// recover reconciles every topic with its metadata and, unless the Dir is a guest,
// opens it.
func (d *Dir) recover() error {
	// A killed writer may have created or removed files without syncing the directory.
	if err := d.catalog.sync(); err != nil {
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
		return nil, opError("list the topics of", d.catalog.String(), partition.ErrClosed)
	}
	names, err := d.catalog.names()
	return slices.DeleteFunc(names, func(name string) bool { return !d.catalog.has(name) }), opError("list the topics of", d.catalog.String(), err)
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
		return opError("close", d.catalog.String(), partition.ErrClosed)
	}
	d.cancel()
	d.polling.Wait()
	var err error
	for _, t := range d.open.all() {
		err = errors.Join(err, t.close())
	}
	if d.lock != nil {
		err = errors.Join(err, d.catalog.checkExists(), d.lock.Close())
	}
	d.catalog.close()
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
		d.opts.Defaults.Logger.Warn(what, "dir", d.catalog.String(), "topic", topic, "error", err)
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
