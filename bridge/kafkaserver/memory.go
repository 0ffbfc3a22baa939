package kafkaserver

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// smallLease is how much a request may take without counting. The number of connections bounds the total.
	smallLease = 64 << 10
	// patience is how long a client may keep the server waiting, while it holds memory that others need.
	patience = time.Second
)

// memory shares out MaxMemoryBytes.
type memory struct {
	limit int

	mu     sync.Mutex
	used   int
	leases map[*lease]struct{} // those that count
	freed  chan struct{}       // if not nil, it is closed when used falls
}

// lease is the memory of one request and its response. Only one goroutine at a time uses it.
type lease struct {
	memory *memory
	conn   *conn

	// stalledSince is when the server began to wait for the client, in nanoseconds since 1970, or 0.
	stalledSince atomic.Int64

	// A change to these needs memory.mu.
	size    int
	dropped bool
}

var errHoldsMemory = errors.New("it was slow, and held memory that other clients needed")

func newMemory(limit int) *memory { return &memory{limit: limit, leases: map[*lease]struct{}{}} }

// stall notes that the server waits for the client, until resume is called.
func (l *lease) stall() { l.stalledSince.Store(time.Now().UnixNano()) }

func (l *lease) resume() { l.stalledSince.Store(0) }

// resize waits until the lease can have size bytes.
func (l *lease) resize(ctx context.Context, size int) error {
	size = l.memory.counted(size)
	for size != l.size {
		freed, slow := l.memory.take(l, size)
		if freed == nil {
			break
		} else if slow != nil {
			slow.conn.drop(errHoldsMemory)
		}
		if l.stalledSince.Load() == 0 { // or leases that all wait to grow would wait for ever
			l.stall()
			defer l.resume()
		}
		select {
		case <-freed:
		case <-time.After(patience / 4):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// set is resize for memory that is already in use, and so does not wait.
func (l *lease) set(size int) {
	if size = l.memory.counted(size); size != l.size {
		l.memory.set(l, size)
	}
}

func (m *memory) counted(size int) int {
	if size <= smallLease {
		return 0
	}
	return min(size, m.limit)
}

// take gives l its size, or else returns a channel to wait on, and perhaps a lease whose connection to drop.
func (m *memory) take(l *lease, size int) (freed <-chan struct{}, slow *lease) {
	m.mu.Lock()
	defer m.mu.Unlock()
	lacking := size - l.size - (m.limit - m.used)
	if lacking <= 0 || size < l.size {
		m.setLocked(l, size)
		return nil, nil
	}
	latest := time.Now().Add(-patience).UnixNano()
	for other := range m.leases {
		switch since := cmp.Or(other.conn.writingSince.Load(), other.stalledSince.Load()); {
		case other.dropped:
			lacking -= other.size
		case other != l && since != 0 && since <= latest && (slow == nil || other.size > slow.size):
			slow = other
		}
	}
	if lacking <= 0 || l.dropped {
		slow = nil
	} else if slow != nil {
		slow.dropped = true
	}
	if m.freed == nil {
		m.freed = make(chan struct{})
	}
	return m.freed, slow
}

func (m *memory) set(l *lease, size int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setLocked(l, size)
}

func (m *memory) setLocked(l *lease, size int) {
	if size < l.size && m.freed != nil {
		close(m.freed)
		m.freed = nil
	}
	m.used, l.size = m.used+size-l.size, size
	if size > 0 {
		m.leases[l] = struct{}{}
	} else {
		delete(m.leases, l)
	}
}

// buffers has a pool for each power of two up to 16 MiB.
var buffers [25]sync.Pool

// newBuffer returns size bytes, whose contents are left from an earlier use.
func newBuffer(size int) []byte {
	class := bits.Len(uint(max(size, 512) - 1))
	if class >= len(buffers) {
		return make([]byte, size)
	} else if b, ok := buffers[class].Get().(*[]byte); ok {
		return (*b)[:size]
	}
	return make([]byte, size, 1<<class)
}

// recycle takes back a buffer that nothing refers to any more.
func recycle(b []byte) {
	if class := bits.Len(uint(cap(b) - 1)); class < len(buffers) && cap(b) == 1<<class {
		buffers[class].Put(&b)
	}
}
