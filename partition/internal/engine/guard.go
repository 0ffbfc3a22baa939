package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// TokenHeader names the header that holds the token of an append.
const TokenHeader = "seglog.token"

// Token returns the token that a record carries, or nil.
func Token(r *log.Record) []byte {
	for _, h := range r.Headers {
		if h.Key == TokenHeader && len(h.Value) > 0 {
			return h.Value
		}
	}
	return nil
}

// ErrLookAgain refuses a guarded append, because its look-up may have missed a record.
var ErrLookAgain = errors.New("the log changed after the condition was tested")

// Guard notes where some keys and a token are written. It misses no record that readers could not
// yet see when it was made. So a look-up that starts after that, and the guard, cover the whole log.
type Guard struct {
	guards  *guards
	keys    []watch
	oneKey  [1]watch // backs keys in the usual case
	token   watch
	newest  atomic.Int64 // the highest offset that was noted, or -1
	covered Covered
}

// Covered is the part of the log in which a look-up tested a condition.
type Covered struct {
	Epoch *snapshot.Epoch
	End   int64
}

// guards holds the guards that are in use. While there is none, an append does no work for them.
type guards struct {
	count atomic.Int32
	made  atomic.Uint64 // how many there have ever been

	mu             sync.Mutex // never held for I/O, so a guard can be made while the disk hangs
	byKey, byToken guardMap
	decoder        log.Decoder
}

// watch is a guard's interest in one key or token. Those with the same name form a list.
type watch struct {
	name           string
	guard          *Guard
	previous, next *watch
}

// guardMap has the first watch of each name.
type guardMap map[string]*watch

// NewGuard returns a guard, which the caller must release. An empty token is none.
func (e *Engine) NewGuard(keys [][]byte, token string) (*Guard, error) {
	if err := e.writable(); err != nil {
		return nil, err
	}
	all := &e.tail.guards
	g := &Guard{guards: all}
	g.newest.Store(-1)
	g.keys, g.token = g.oneKey[:0], watch{name: token, guard: g}
	for _, key := range keys {
		g.keys = append(g.keys, watch{name: string(key), guard: g})
	}
	slices.SortFunc(g.keys, func(a, b watch) int { return strings.Compare(a.name, b.name) })
	g.keys = slices.Compact(g.keys)

	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey == nil {
		all.byKey, all.byToken = guardMap{}, guardMap{}
	}
	for i := range g.keys {
		all.byKey.add(&g.keys[i])
	}
	if token != "" {
		all.byToken.add(&g.token)
	}
	all.count.Add(1)
	all.made.Add(1)
	return g, nil
}

// Release ends the guard. If its append has not been written yet, it never will be.
func (g *Guard) Release() {
	all := g.guards
	all.mu.Lock()
	defer all.mu.Unlock()
	g.newest.Store(math.MaxInt64)
	for i := range g.keys {
		all.byKey.remove(&g.keys[i])
	}
	if g.token.name != "" {
		all.byToken.remove(&g.token)
	}
	all.count.Add(-1)
}

func (m guardMap) add(w *watch) {
	if w.next = m[w.name]; w.next != nil {
		w.next.previous = w
	}
	m[w.name] = w
}

func (m guardMap) remove(w *watch) {
	if w.next != nil {
		w.next.previous = w.previous
	}
	switch {
	case w.previous != nil:
		w.previous.next = w.next
	case w.next != nil:
		m[w.name] = w.next
	default:
		delete(m, w.name)
	}
	w.previous, w.next = nil, nil // a pooled request may keep the guard for long
}

func (m guardMap) note(name []byte, offset int64) {
	if name == nil {
		return
	}
	for w := m[string(name)]; w != nil; w = w.next {
		w.guard.newest.Store(max(w.guard.newest.Load(), offset))
	}
}

// note tells the guards of the records in a batch that has its offsets.
func (all *guards) note(batch log.Batch) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.decoder.Recycle()
	err := all.decoder.Reset(batch) // it fails only for a malformed batch, which the engine does not make
	for err == nil && all.decoder.More() {
		var r log.Record
		err = all.decoder.Next(&r)
		all.byKey.note(r.Key, r.Offset)
		all.byToken.note(Token(&r), r.Offset)
	}
}

// noteAgain follows the moment at which readers get to see requests, for the sake of the guards
// that were made after those were written. made is the count of guards from before the write.
func (all *guards) noteAgain(requests []*request, made uint64) {
	if all.made.Load() != made {
		all.noteWritten(requests)
	}
}

func (all *guards) noteWritten(requests []*request) {
	for _, r := range requests {
		if r.err == nil {
			all.note(r.batch)
		}
	}
}

// holds reports whether the look-up covered all that the guard has noted, in the present epoch.
func (g *Guard) holds(now *snapshot.Epoch) bool {
	return g.newest.Load() < g.covered.End && g.covered.Epoch == now
}

// AppendGuarded is AppendContext, but fails with ErrLookAgain unless the guard holds.
func (e *Engine) AppendGuarded(ctx context.Context, g *Guard, covered Covered, records []log.Record) (first int64, err error) {
	g.covered = covered
	return e.appendContext(ctx, Condition{guard: g}, records)
}
