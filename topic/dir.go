package topic

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/partition"
)

// Dir is an open data directory. It stays with the directory if that is renamed, and never
// touches another that takes the name.
type Dir struct {
	catalog catalog
	opts    Options
	lock    *writerLock // nil if read-only

	ctx     context.Context // cancelled by Close
	cancel  context.CancelFunc
	closing mutex // held by Close

	names      nameLocks
	open       registry
	unfinished sync.Map // has as keys the topics with directories that could not be removed
	claims     sync.Map // has as keys the names that ClaimGroup has reserved
	poller     poller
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
	d, err := newDir(path, opts)
	if err != nil {
		return nil, err
	}
	if d.lock != nil {
		if err := catch(d.recover); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	d.catalog.logger.Drain()
	d.poller.running.Go(d.poller.run)
	return d, nil
}

// newDir opens and locks the directory, and looks at no topic.
func newDir(path string, opts Options) (*Dir, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	c, err := openCatalog(path, opts.Defaults.MustExist)
	if err != nil {
		return nil, err
	}
	c.logger = logqueue.New(opts.Defaults.Logger)
	d := &Dir{catalog: c, opts: opts, closing: newMutex()}
	d.names.locks, d.open.topics = map[string]*nameLock{}, map[string]*Topic{}
	d.poller.dir = d
	d.ctx, d.cancel = context.WithCancel(context.Background())
	c.edits.closed = d.ctx.Done()
	if opts.Defaults.ReadOnly {
		return d, nil
	}
	d.catalog.index = &nameIndex{names: map[string][]string{}}
	file, err := c.lockWriter()
	if err == nil {
		d.lock = &writerLock{file: file, failures: map[partitionID]error{}, writing: newMutex()}
		err = c.sync() // a killed writer may have created or removed files without syncing the directory
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// recover reconciles every topic with its metadata and, unless the Dir is a guest,
// opens it.
func (d *Dir) recover() error {
	d.catalog.removeSocketTemp()
	names, err := d.catalog.names()
	for _, name := range names {
		md, err := d.reconcileLocked(name) // no one else has the Dir yet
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

// reconcileLocked is catalog.reconcile, which Purge repeats if it fails to remove something.
func (d *Dir) reconcileLocked(name string) (metadata, error) {
	md, err := d.catalog.reconcile(name)
	if err == nil {
		d.unfinished.Delete(name)
	} else if md.Partitions < md.Extent {
		d.unfinished.Store(name, nil)
	}
	return md, err
}

// Topics returns the names of the topics, sorted.
func (d *Dir) Topics() ([]string, error) {
	if d.ctx.Err() != nil {
		return nil, opError("list the topics of", d.catalog.String(), partition.ErrClosed)
	}
	names, err := d.catalog.names()
	names = slices.DeleteFunc(names, func(name string) bool { return d.writersTopic(name) == nil && !d.catalog.has(name) })
	return names, opError("list the topics of", d.catalog.String(), d.unlessClosed(err))
}

// Topic returns an existing topic, or ErrNotFound. The Topic stays valid until it is
// deleted or the Dir is closed. To append keyed records to a topic that has a custom
// partitioner, use Ensure instead.
func (d *Dir) Topic(name string) (*Topic, error) {
	t, err := d.topic(name)
	return t, opError("open topic", name, err)
}

func (d *Dir) topic(name string) (*Topic, error) {
	for d.ctx.Err() == nil {
		if t := d.writersTopic(name); t != nil {
			return t, nil
		}
		t := d.open.get(name)
		if t == nil {
			t = newTopic(d, name)
		}
		err := t.refresh()
		isOpen := d.open.get(name) == t
		if !isOpen {
			t.cancel()
		}
		if err != nil {
			return nil, d.unlessClosed(err)
		} else if isOpen && t.ctx.Err() == nil {
			return t, nil
		}
		// The topic was deleted, or another call opened it first.
	}
	return nil, partition.ErrClosed
}

// writersTopic returns the open topic of a Dir that is not read-only, or nil. No other process
// can have deleted or grown it.
func (d *Dir) writersTopic(name string) *Topic {
	if d.opts.Defaults.ReadOnly {
		return nil
	}
	return d.open.get(name)
}

// Close closes every topic and releases the directory's lock. A call that is waiting, such as
// a Poll, and all later calls, get partition.ErrClosed. Close waits for the changes that are
// being written to the disk, and for no store, policy or other code of the caller's.
func (d *Dir) Close() error { return d.closing.with(context.Background(), d.closeLocked) }

func (d *Dir) closeLocked() error {
	if d.ctx.Err() != nil {
		return opError("close", d.catalog.String(), partition.ErrClosed)
	}
	d.cancel()
	err := d.closeTopics()
	if d.lock != nil {
		d.names.drain()
		err = errors.Join(err, d.closeTopics(), d.catalog.checkExists(), d.lock.release()) // some topics were being opened
	}
	waitBriefly(func() {
		d.names.drain()
		d.poller.running.Wait()
	})
	d.catalog.close()
	d.catalog.logger.Drain()
	return err
}

func (d *Dir) closeTopics() error {
	topics := d.open.all()
	failures := make([]error, len(topics))
	var closing sync.WaitGroup
	for i, t := range topics {
		// Closing a topic uses many threads, so the next starts only if this one is slow.
		startAndWait(&closing, pollOverlapAfter, func() { failures[i] = t.close() })
	}
	closing.Wait()
	return errors.Join(failures...)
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

// unlessClosed adds ErrClosed to the error of a call that Close has interrupted.
func (d *Dir) unlessClosed(err error) error {
	if err != nil && d.ctx.Err() != nil && !errors.Is(err, partition.ErrClosed) {
		return errors.Join(partition.ErrClosed, err)
	}
	return err
}

// bind returns a context that Close cancels too.
func (d *Dir) bind(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(d.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// warn logs err, if it is not nil. It is for failures that no caller receives, and is safe
// under any lock.
func (d *Dir) warn(what, topic string, err error) {
	if err != nil {
		d.catalog.logger.Warn(what, "dir", d.catalog.String(), "topic", topic, "error", err)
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
