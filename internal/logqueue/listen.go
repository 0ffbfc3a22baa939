package logqueue

import (
	"log/slog"
	"slices"
	"sync"
)

// listeners has a *listener as each key.
var listeners sync.Map

type listener struct {
	wants func(slog.Record) bool

	mu    sync.Mutex
	heard []slog.Record
}

// Listen copies the messages that wants accepts, from every Queue in the process, until stop
// returns them. It is how an operator's command learns what its work logged in a service.
// wants runs under any of the library's locks, so it must only look at the message.
func Listen(wants func(slog.Record) bool) (stop func() []slog.Record) {
	l := &listener{wants: wants}
	listeners.Store(l, nil)
	return func() []slog.Record {
		listeners.Delete(l)
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.Clone(l.heard)
	}
}

func tellListeners(r slog.Record) {
	for key := range listeners.Range {
		if l := key.(*listener); l.wants(r) {
			l.add(r.Clone())
		}
	}
}

func (l *listener) add(r slog.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.heard) < maxWaiting {
		l.heard = append(l.heard, r)
	}
}
