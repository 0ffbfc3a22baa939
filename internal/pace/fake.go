package pace

import (
	"sync"
	"time"
)

// FakeClock reports whether the caller has a fake clock. Only then does time.Now lack a monotonic
// reading, in the years that package time can store one for.
func FakeClock() bool {
	now := time.Now()
	return now == now.Round(0) && now.Year() < 2157 //nolint:staticcheck // == compares the monotonic readings too
}

// Stretch returns how long to wait before a poll that has found nothing since a time. Under the
// real clock that is interval. Under a fake one it grows, so that a week takes some 1,500 polls.
func Stretch(interval time.Duration, since time.Time) time.Duration {
	if !FakeClock() {
		return interval
	}
	return max(interval, time.Since(since)/128)
}

// Only this process lives by a fake clock, so a writer can tell those who poll its directory about
// each change. mu is held to call them, so they must not wait for anything.
var (
	mu        sync.Mutex
	listeners = map[string]map[*func()]bool{} // by directory
)

// Listen makes each Notify for dir call changed, until stop is called.
func Listen(dir string, changed func()) (stop func()) {
	mu.Lock()
	defer mu.Unlock()
	if listeners[dir] == nil {
		listeners[dir] = map[*func()]bool{}
	}
	listeners[dir][&changed] = true
	return func() {
		mu.Lock()
		defer mu.Unlock()
		delete(listeners[dir], &changed)
		if len(listeners[dir]) == 0 {
			delete(listeners, dir)
		}
	}
}

// Notify says that dir has changed. The caller must have a fake clock.
func Notify(dir string) {
	mu.Lock()
	defer mu.Unlock()
	for changed := range listeners[dir] {
		(*changed)()
	}
}
