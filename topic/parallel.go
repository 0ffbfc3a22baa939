package topic

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// maxParallel bounds the goroutines of one inParallel call, each of which can block an
// OS thread on the disk.
const maxParallel = 64

// inParallel calls work concurrently for each n in [from, to), so that the disk syncs
// overlap. After an error it starts no more calls. It returns the error of the lowest n
// that failed.
func inParallel(from, to int, work func(n int) error) error {
	errs := make([]error, to-from)
	var next atomic.Int64
	worker := func() {
		for {
			i := next.Add(1) - 1
			if i >= int64(len(errs)) {
				return
			}
			if err := work(from + int(i)); err != nil {
				errs[i] = err
				next.Store(int64(len(errs)))
			}
		}
	}
	var workers sync.WaitGroup
	for range min(len(errs), maxParallel) - 1 {
		workers.Go(worker)
	}
	worker()
	workers.Wait()
	return cmp.Or(errs...)
}
