package keyindex

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// These are variables so that tests can reach them with small logs.
var (
	// The writer starts a new run once this many offsets or bytes have been synced without one.
	// That bounds what the first look-up reads after a kill.
	runOffsets, runBytes int64 = 1 << 16, 16 << 20
	// maxOffsets is the most that the table covers, and that is sorted in memory for one run.
	maxOffsets int64 = 1 << 18
)

// Index is the key index of an open log. While key.index is off it is empty, and look-ups scan.
type Index struct {
	source  snapshot.Source
	current *snapshot.Current
	engine  *engine.Engine // nil if the log is read-only
	reads   *read.Log
	dir     *segment.Dir

	filesMu ctxmutex.Mutex
	runs    []*run // those that are open or could not be removed, whether or not the view uses them
	removed bool   // a file was removed, and the directory may not have been synced since
	closed  bool

	fillMu ctxmutex.Mutex

	mu   sync.Mutex
	view atomic.Pointer[view] // nil while the index is off

	worker worker
}

// Open returns the index of a log. e is the same as source, or nil if the log is read-only.
func Open(source snapshot.Source, e *engine.Engine, reads *read.Log, dir *segment.Dir) *Index {
	ix := &Index{source: source, current: source.Current(), engine: e, reads: reads, dir: dir}
	ix.filesMu, ix.fillMu = ctxmutex.New(ix.current.Closed()), ctxmutex.New(ix.current.Closed())
	ix.worker.ctx, ix.worker.cancel = context.WithCancel(context.Background())
	if e != nil && (ix.isOn() || e.HadKeyIndex()) {
		ix.applySetting()
	}
	return ix
}

func (ix *Index) isOn() bool { return ix.source.Config().Values[settings.KeyIndex] != 0 }

// SettingsChanged must follow each change of the writer's settings.
func (ix *Index) SettingsChanged() {
	if wasOn := ix.view.Load() != nil; wasOn != ix.isOn() {
		ix.applySetting()
	} else {
		ix.Tidy(context.Background())
	}
}

// applySetting loads the writer's index and starts to complete it, or else removes it.
func (ix *Index) applySetting() {
	_ = ix.withFiles(context.Background(), func() error { // it fails only after Close
		// The setting may change while the files are loaded, and that caller may see nothing to do.
		for done := false; !done; done = (ix.view.Load() != nil) == ix.isOn() {
			ix.loadLocked()
		}
		if ix.view.Load() == nil {
			ix.engine.OnSync(nil)
			return nil
		}
		ix.engine.OnSync(ix.noteSync)
		ix.wakeIfIncomplete(1)
		return nil
	})
}

// Close stops the background work, indexes the end of the log, and releases the files. It must
// come before the log is closed.
func (ix *Index) Close() {
	ix.worker.stop()
	if v := ix.view.Load(); v != nil && ix.engine != nil {
		s := ix.current.Load()
		if from := max(v.runsEnd(), s.LocalStart()); s.End()-from <= maxOffsets {
			ix.report(ix.update(context.Background(), scope{from: from, atLeast: 1, sync: true, brief: true}))
		}
	}
	if ix.engine != nil { // no run may be written once the directory is unlocked
		ix.closeFiles()
		return
	}
	done := make(chan struct{})
	go func() { // a look-up may hang while it loads the runs
		defer close(done)
		ix.closeFiles()
	}()
	waitBriefly(done)
}

func (ix *Index) closeFiles() {
	ix.filesMu.LockForever()
	defer ix.filesMu.Unlock()
	ix.closed = true
	ix.publish(nil)
	for _, r := range ix.runs {
		r.close()
	}
}

func (ix *Index) publish(v *view) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	ix.view.Store(v)
}

// change publishes what edit makes of a copy of the view, and returns that. The copy has first
// lost what a truncation or retention has removed from the log, of which s is the latest snapshot.
func (ix *Index) change(edit func(v *view, s *snapshot.Snapshot)) *view {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	old, s := ix.view.Load(), ix.current.Load()
	if old == nil {
		return nil
	}
	v := *old
	v.epoch, v.parts = s.Epoch, within(v.parts, s.Start, old.epoch.UnchangedBelow(s.Epoch))
	if old.epoch != s.Epoch {
		v.table = newTable(max(v.runsEnd(), s.LocalStart()))
	}
	if edit != nil {
		edit(&v, s)
	}
	if end := max(v.runsEnd(), s.Start); v.table.from < end {
		v.table = v.table.after(end)
	}
	ix.view.Store(&v)
	return &v
}

// drop stops using a run that cannot be read.
func (ix *Index) drop(r *run, cause error) {
	ix.change(func(v *view, _ *snapshot.Snapshot) {
		v.parts = slices.DeleteFunc(v.parts, func(p part) bool { return p.run == r })
	})
	if ix.engine != nil {
		ix.engine.Warn("a file of the key index will be rebuilt", cause)
	}
}
