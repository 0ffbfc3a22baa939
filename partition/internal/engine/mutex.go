package engine

import "sync"

// tailMutex is as fast as a sync.Mutex, and is held during syncs only through pause. Then, as with
// a chanmutex.Mutex, others wait on a channel.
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
