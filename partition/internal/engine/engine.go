package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/pace"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Engine is a log that is open for writing. It is a snapshot.Source. The exported methods
// of its embedded parts are part of its API.
type Engine struct {
	*env
	retainer
	editor
	settingsStore
	cursorStore
	syncer
	tail    tail
	commits groupCommit // of appends
	syncs   groupCommit // of calls of Sync

	closing       chan struct{} // closed when Close begins
	beginClosing  func()
	policyIsStuck bool // only the leader of commits uses it

	downloadMu ctxmutex.Mutex
	encoders   sync.Pool // one for each engine, because a channel must stay in its synctest bubble
	torn       []TornTail

	hadKeyIndex bool
}

func newEngine(lock *meta.LockedDir, opts Options) *Engine {
	shared := &env{opts: opts, dir: opts.Dir, lock: lock, current: snapshot.NewCurrent()}
	if pace.FakeClock() {
		dir := meta.Root(opts.Dir).String()
		shared.current.OnWake = func() { pace.Notify(dir) }
	}
	closed := shared.current.Closed()
	e := &Engine{env: shared, downloadMu: ctxmutex.New(closed), closing: make(chan struct{})}
	e.beginClosing = sync.OnceFunc(func() { close(e.closing) })
	e.tail.init(shared, func(d depth) { _ = e.syncer.flush(d) }) // a failure is kept for the next call
	e.syncer.init(shared, &e.tail)
	e.commits.run, e.syncs.run = e.commitAppends, e.syncer.commitSyncs
	e.cursorStore = cursorStore{env: shared, syncer: &e.syncer, tail: &e.tail, mu: chanmutex.New()}
	e.settingsStore = settingsStore{env: shared, mu: chanmutex.New()}
	e.editor = editor{mu: chanmutex.New(), tx: Tx{env: shared, syncer: &e.syncer, tail: &e.tail}}
	e.retainer = retainer{env: shared, editor: &e.editor, cursors: &e.cursorStore, syncer: &e.syncer, tail: &e.tail, mu: ctxmutex.New(closed)}
	return e
}

// Refresh implements snapshot.Source. The writer's snapshot is always up to date.
func (e *Engine) Refresh(bool) error { return nil }

// Holds implements snapshot.Source.
func (e *Engine) Holds(s *snapshot.Snapshot) bool { return e.current.Load() == s }

// Wait implements snapshot.Source.
func (e *Engine) Wait(ctx context.Context, s *snapshot.Snapshot, offset int64) {
	e.current.Wait(ctx, s, offset)
}

// LastWrite returns the latest time that the clock has shown at an append, in milliseconds.
func (e *Engine) LastWrite() int64 { return e.tail.lastWriteTime() }

// Sync returns when every record appended or queued before the call survives power loss.
func (e *Engine) Sync() error {
	e.commits.drain()
	r := &request{lead: make(chan bool, 1)}
	e.syncs.commit(r)
	return r.err
}

// Drain waits for the appends that are queued, and returns the reason if the log can take no change.
func (e *Engine) Drain() error {
	e.commits.drain()
	return e.writable()
}

// Roll starts a new active segment, unless the present one is empty.
func (e *Engine) Roll() error {
	e.commits.drain()
	return e.syncer.rollIf(func(expiry.State) bool { return true }, time.Time{})
}

// pauseAll waits for every change that is under way, and blocks new ones until resume is
// called. Reads go on.
func (e *Engine) pauseAll() (tx *Tx, resume func()) {
	tx, resumeEdits := e.editor.pause()
	resumes := []func(){resumeEdits, e.settingsStore.pause(), e.cursorStore.pause(), e.syncer.pause(), e.tail.mu.pause()}
	return tx, func() {
		for _, resume := range slices.Backward(resumes) {
			resume()
		}
	}
}
