package engine

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"math"
	"slices"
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
	watches []watch
	usual   [2]watch     // backs watches for one key and a token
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

	mu      sync.Mutex // never held for I/O, so a guard can be made while the disk hangs
	watches watchMap
	decoder log.Decoder
}

// watch is a guard's interest in one key or token. Those with the same hash form a list. If two
// names share a hash, an append only looks again.
type watch struct {
	hash           uint64
	guard          *Guard
	previous, next *watch
}

// watchMap has the first watch of each hash.
type watchMap map[uint64]*watch

// The seeds are random, so that nobody can choose names that share a hash.
var keySeed, tokenSeed = maphash.MakeSeed(), maphash.MakeSeed()

// NewGuard returns a guard, which the caller must release. An empty token is none.
func (e *Engine) NewGuard(keys [][]byte, token string) (*Guard, error) {
	if err := e.writable(); err != nil {
		return nil, err
	}
	all := &e.tail.guards
	g := &Guard{guards: all}
	g.newest.Store(-1)
	g.watches = g.usual[:0]
	for _, key := range keys {
		g.watches = append(g.watches, watch{hash: maphash.Bytes(keySeed, key), guard: g})
	}
	slices.SortFunc(g.watches, func(a, b watch) int { return cmp.Compare(a.hash, b.hash) })
	g.watches = slices.Compact(g.watches)
	if token != "" {
		g.watches = append(g.watches, watch{hash: maphash.String(tokenSeed, token), guard: g})
	}

	all.mu.Lock()
	defer all.mu.Unlock()
	if all.watches == nil {
		all.watches = watchMap{}
	}
	for i := range g.watches {
		all.watches.add(&g.watches[i])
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
	for i := range g.watches {
		all.watches.remove(&g.watches[i])
	}
	all.count.Add(-1)
}

func (m watchMap) add(w *watch) {
	if w.next = m[w.hash]; w.next != nil {
		w.next.previous = w
	}
	m[w.hash] = w
}

func (m watchMap) remove(w *watch) {
	if w.next != nil {
		w.next.previous = w.previous
	}
	switch {
	case w.previous != nil:
		w.previous.next = w.next
	case w.next != nil:
		m[w.hash] = w.next
	default:
		delete(m, w.hash)
	}
	w.previous, w.next = nil, nil // a pooled request may keep the guard for long
}

func (m watchMap) note(seed maphash.Seed, name []byte, offset int64) {
	if name == nil {
		return
	}
	for w := m[maphash.Bytes(seed, name)]; w != nil; w = w.next {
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
		all.watches.note(keySeed, r.Key, r.Offset)
		all.watches.note(tokenSeed, Token(&r), r.Offset)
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
