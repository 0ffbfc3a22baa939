package partition

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/compaction"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/keyindex"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/partition/internal/tiering"
	"github.com/seglog/seglog/partition/internal/watch"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

type (
	// Record is one entry of the log: Offset, Time, Key, Value and Headers.
	//
	// An append ignores Offset, and replaces a zero Time with the current time. Times are stored to
	// the millisecond. Nil and empty stay distinct: a nil Key is no key, and a nil Value is a
	// tombstone, which in a compacted log deletes its key.
	Record = log.Record
	// Header is a Key and a Value attached to a record.
	Header = log.Header
)

// Earliest and Latest stand for the start and the end of the log wherever a
// parameter is named from. Any other negative offset is out of range.
const (
	Earliest int64 = read.Earliest
	Latest   int64 = read.Latest
)

// Partition is an open log.
type Partition struct {
	dir    string
	files  *segment.Dir
	logger *logqueue.Queue
	rules  expiry.Rules
	now    func() time.Time

	source    source
	engine    *engine.Engine        // the same as source, or nil if the partition is read-only
	tierer    *tiering.Tierer       // nil unless the partition is writable and has a store
	compactor *compaction.Compactor // nil if the partition is read-only
	reads     *read.Log
	coldReads *coldread.Source
	keys      *keyindex.Index

	unreadable  atomic.Bool // the last refresh failed
	errNoRecord error       // made once, as that takes longer than to find that a key is absent
}

// source is what the engine and the watcher, which follows another process's log, have in common.
type source interface {
	snapshot.Source
	RetainDryRun(ctx context.Context) (retention.Result, error)
	Close() error
}

// Open opens the log in dir, and creates it if there is none. It recovers from a
// crash (see TornTails), and adopts a partition directory that Kafka wrote.
//
// It fails with ErrLocked if dir has a writer. It fails with ErrCorrupt if the end of
// the log or a side file is damaged, or a segment is missing; see Verify and Repair.
// Damage inside a sealed segment is reported only by the reads that reach it.
func Open(dir string, opts Options) (*Partition, error) {
	p, err := open(dir, opts)
	return p, opError("open", dir, err)
}

func open(dir string, opts Options) (*Partition, error) {
	checked, err := opts.check(dir)
	if err != nil {
		return nil, err
	}
	defer checked.Logger.Drain()
	p := &Partition{dir: meta.Root(checked.Dir).String(), files: checked.Dir, logger: checked.Logger, rules: checked.Retention, now: checked.Now}
	if opts.ReadOnly {
		p.source, err = openWatcher(checked)
	} else {
		p.engine, err = openEngine(checked)
		p.source = p.engine
	}
	if err != nil {
		return nil, err
	}
	store := cold.Store{Tier: opts.Tier}
	p.coldReads = coldread.NewSource(store)
	p.reads = read.New(p.source, p.coldReads, checked.Dir)
	p.keys = keyindex.Open(p.source, p.engine, p.reads, checked.Dir)
	p.errNoRecord = p.opError("read", keyindex.ErrNoRecord)
	if p.engine != nil && opts.Tier != nil {
		inTopic, _ := opts.Tier.(cold.TopicStore)
		p.tierer = tiering.New(p.engine, p.coldReads, tiering.Options{
			Store: store, Dir: checked.Dir, Logger: p.logger, TopicMetadata: inTopic.TopicMetadata, BeforeUploads: p.keys.Update,
		})
	}
	if p.engine != nil {
		p.startCompactor()
	}
	return p, nil
}

func openWatcher(opts engine.Options) (*watch.Watcher, error) {
	return watch.Open(watch.Options{Dir: opts.Dir, Settings: opts.Settings, Retention: opts.Retention, Clock: opts.Now})
}

func openEngine(opts engine.Options) (e *engine.Engine, err error) {
	lock, err := engine.Lock(opts)
	if err != nil {
		return nil, err
	}
	defer func() {
		if e == nil { // also if the clock panics
			err = errors.Join(err, lock.Abandon())
		}
	}()
	return engine.Open(lock, opts, (*scan.Result).RefuseDamage)
}

// TornTail is bytes that Open removed from the end of the log, because a crash had
// left them incomplete. No record in them had been synced.
type TornTail struct {
	// Path, Position and Bytes say where they were. Bytes leaves out any zeros at their end.
	Path            string
	Position, Bytes int64
	// Offset is the first that they could have held.
	Offset int64
	// SavedAs is the file that now has them, or empty if there was no room. It is
	// removed when the start of the log passes Offset.
	SavedAs string
}

// TornTails returns what Open removed, one entry for each file.
func (p *Partition) TornTails() (list []TornTail) {
	if p.engine != nil {
		for _, torn := range p.engine.TornTails() {
			list = append(list, TornTail(torn))
		}
	}
	return list
}

// Close syncs the log, leaves its files as Kafka expects them, and releases the
// directory. Calls under way finish or get ErrClosed, and all later ones get ErrClosed.
//
// If an earlier write had an unknown outcome, Close still releases everything, and
// returns ErrUnknownOutcome.
func (p *Partition) Close() error {
	defer p.logger.Drain()
	defer p.coldReads.Close()
	p.keys.Close()
	return p.opError("close", p.source.Close())
}

// StartOffset is the lowest offset that can be read.
func (p *Partition) StartOffset() int64 { return p.latest().Start }

// EndOffset is one past the last record that readers can see.
func (p *Partition) EndOffset() int64 { return p.latest().End() }

// SyncedOffset is one past the last record that survives power loss. It is never above
// EndOffset.
func (p *Partition) SyncedOffset() int64 {
	p.refresh()
	return p.source.Current().Synced()
}

// ID names the log and its history: synced records with the same ID and offset are
// the same record. It survives a restart, and changes with each TruncateFrom and ResetTo, and
// with a Repair that discards records or cannot confirm them. A backup has its own. A directory
// that Kafka wrote has a new one at each read-only Open, until a writer adopts the directory.
func (p *Partition) ID() string {
	s := p.latest()
	return fmt.Sprintf("%x.%d", s.ID, s.Epoch.Number)
}

// refresh is for methods that return no error. After a failure they answer from the last
// snapshot that could be read.
func (p *Partition) refresh() {
	if p.engine != nil {
		return
	}
	err := p.source.Refresh(false)
	reported := p.unreadable.Swap(err != nil)
	if err != nil && !reported {
		defer p.logger.Await(p.logger.Mark())
		p.logger.Warn("the directory could not be read", "dir", p.dir, "error", err)
	}
}

func (p *Partition) latest() *snapshot.Snapshot {
	p.refresh()
	return p.source.Current().Load()
}

func (p *Partition) status() snapshot.Status {
	p.refresh()
	return p.source.Current().Status()
}

// write runs an operation that needs the engine, and gives its error the public form.
func (p *Partition) write(op string, f func(*engine.Engine) error) error {
	if p.engine == nil {
		return p.opError(op, p.errNoEngine())
	}
	defer p.logger.Await(p.logger.Mark())
	return p.opError(op, f(p.engine))
}

// errNoEngine is the error for a write to a read-only partition.
func (p *Partition) errNoEngine() error {
	if p.source.Current().Load().Closed {
		return ErrClosed
	}
	return ErrReadOnly
}
