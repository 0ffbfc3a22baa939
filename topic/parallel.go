package topic

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/errs"
)

// maxParallel bounds the goroutines of one inParallel call, each of which can block an
// OS thread on the disk.
const maxParallel = 64

// inParallel calls work concurrently for each n in [from, to), so that the disk syncs
// overlap. After an error it starts no more calls. It returns the error of the lowest n
// that failed.
func inParallel(from, to int, work func(n int) error) error {
	failures := make([]error, to-from)
	var next atomic.Int64
	worker := func() {
		for {
			i := next.Add(1) - 1
			if i >= int64(len(failures)) {
				return
			}
			if err := catch(func() error { return work(from + int(i)) }); err != nil {
				failures[i] = err
				next.Store(int64(len(failures)))
			}
		}
	}
	var workers sync.WaitGroup
	for range min(len(failures), maxParallel) - 1 {
		workers.Go(worker)
	}
	worker()
	workers.Wait()
	return cmp.Or(failures...)
}

// forEach is inParallel for calls that must all be made. It joins their errors.
func forEach(from, to int, work func(n int) error) error {
	failures := make([]error, to-from)
	_ = inParallel(from, to, func(n int) error {
		failures[n-from] = catch(func() error { return work(n) })
		return nil
	})
	return errors.Join(failures...)
}

// catch turns a panic into an error. It is for this package's goroutines, where a panic in a
// user's code would end the process.
func catch(work func() error) (err error) {
	defer errs.Recover("a function in the options", &err)
	return work()
}

// startAndWait runs work in a goroutine of group, and waits for it no longer than limit.
func startAndWait(group *sync.WaitGroup, limit time.Duration, work func()) {
	done := make(chan struct{})
	group.Go(func() {
		defer close(done)
		work()
	})
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// patience is how long closing waits for a goroutine that may be stuck in a read or in a user's code.
const patience = time.Second

// waitBriefly calls wait, and returns after patience even if wait has not.
func waitBriefly(wait func()) { startAndWait(new(sync.WaitGroup), patience, wait) }
