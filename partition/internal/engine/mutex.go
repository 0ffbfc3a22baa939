package engine

import "sync"

// testing/synctest stops its clock while a goroutine waits for a sync.Mutex, and a user's test may
// stall a sync. So whoever waits behind a sync waits on a channel.

// syncMutex is a mutex that is held during syncs.
type syncMutex chan struct{}

func newSyncMutex() syncMutex { return make(syncMutex, 1) }

func (m syncMutex) Lock()   { m <- struct{}{} }
func (m syncMutex) Unlock() { <-m }

// tailMutex is as fast as a sync.Mutex, and is held during syncs only through pause.
type tailMutex struct {
	mu      sync.Mutex
	resumed chan struct{} // nil unless paused
}

func (m *tailMutex) Lock() {
	m.mu.Lock()
	for m.resumed != nil {
		resumed := m.resumed
		m.mu.Unlock()
		<-resumed
		m.mu.Lock()
	}
}

func (m *tailMutex) Unlock() { m.mu.Unlock() }

// pause is Lock for a long time.
func (m *tailMutex) pause() (resume func()) {
	m.Lock()
	defer m.Unlock()
	m.resumed = make(chan struct{})
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		close(m.resumed)
		m.resumed = nil
	}
}
