package tiering

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// Options configure New.
type Options struct {
	Store  cold.Store
	Dir    *segment.Dir
	Logger *logqueue.Queue
	// TopicMetadata returns what a topic's partition stores about its topic in each remote
	// manifest. If it is nil, the metadata of the last remote manifest is carried over.
	TopicMetadata func() json.RawMessage
	// BeforeUploads, if set, is called once a run has chosen the segments that it will upload. They
	// are all still local then.
	BeforeUploads func(context.Context)
	// TrustStore accepts a store that has none of the log's objects.
	TrustStore bool
	// KeepLostUploads keeps the manifest's entries for local segments whose objects are
	// missing. By default those entries and all later ones are forgotten, so that the
	// segments are uploaded again. A repair may need the later objects.
	KeepLostUploads bool
	// MismatchHint is added to the error for a store that looks like another log's.
	MismatchHint string
}

// Tierer tiers one open log.
type Tierer struct {
	opts   Options
	engine *engine.Engine
	reads  *coldread.Source

	runMu    ctxmutex.Mutex
	damage   error // that the current run has found in a local segment
	listings int   // how often garbage was found by a listing

	storeMu       ctxmutex.Mutex       // guards the next five
	validated     bool                 // the store was found to be this partition's
	published     *cold.RemoteManifest // the last one, if it is known to be in the store
	publishedFrom manifestInputs
	topicMetadata json.RawMessage // of the remote manifest that validation found
	unlisted      sinceListing

	needsGC       atomic.Bool // the store may hold objects that no remote manifest needs
	mustList      atomic.Bool // only a listing can tell which those are
	publishFailed atomic.Bool
}

// New returns a Tierer for the log of e. Closing reads cancels its requests.
func New(e *engine.Engine, reads *coldread.Source, opts Options) *Tierer {
	closed := e.Current().Closed()
	t := &Tierer{opts: opts, engine: e, reads: reads, runMu: ctxmutex.New(closed), storeMu: ctxmutex.New(closed)}
	t.needsGC.Store(true)
	t.mustList.Store(true)
	return t
}

func (t *Tierer) snapshot() *snapshot.Snapshot { return t.engine.Current().Load() }

// withStore calls f under storeMu.
func (t *Tierer) withStore(ctx context.Context, f func() error) error {
	if err := t.storeMu.Lock(ctx); err != nil {
		return err
	}
	defer t.storeMu.Unlock()
	return f()
}

// Retain is the engine's Retain, with uploads before it and garbage collection after it. A
// failure of the store is reported, and stops nothing that can be done without the store.
func (t *Tierer) Retain(caller context.Context) (retention.Result, error) {
	ctx, cancel := t.reads.Bind(caller)
	defer cancel()
	if err := t.runMu.Lock(ctx); err != nil {
		return retention.Result{}, t.unlessClosed(err)
	}
	defer t.runMu.Unlock()
	if err := t.engine.SealForUpload(caller); err != nil {
		return retention.Result{}, err
	}
	t.damage = nil
	uploaded, evicted, storeErr := t.uploadBacklog(ctx)
	// After an outage, the other requests are skipped, so that the run waits for it only once.
	try := func(request func(context.Context) error) {
		if !errors.Is(storeErr, errs.ErrUnavailable) {
			storeErr = cmp.Or(storeErr, request(ctx))
		}
	}
	// What was uploaded is published first, so that this run can evict it.
	if state := t.engine.Checkpoint().Cold; state.Uploaded > max(state.Published, t.snapshot().Start) {
		try(t.Publish)
	}
	try(t.validateForEviction)
	t.pauseEvictionIfReplaced(storeErr)
	if ctx.Err() != nil {
		caller = context.WithoutCancel(caller) // a store that hangs must not keep the disk from being freed
	}
	result, err := t.engine.Retain(caller)
	result.Uploaded = uploaded
	result.Evicted += evicted
	try(t.collectGarbage)
	return result, t.unlessClosed(errors.Join(storeErr, err, t.damage))
}

// unlessClosed replaces err with ErrClosed if the log was closed, which cancels requests.
func (t *Tierer) unlessClosed(err error) error {
	if err != nil && t.snapshot().Closed {
		return errs.ErrClosed
	}
	return err
}
