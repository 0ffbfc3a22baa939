package topic

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// maxParallel bounds the threads that one call keeps waiting for the disk.
const maxParallel = 64

// inParallel calls work for the numbers from one up to another, so that their
// syncs overlap. After an error it starts no more, and returns the lowest number's.
func inParallel(from, to int, work func(n int) error) error {
	errs := make([]error, to-from)
	var next atomic.Int64
	drain := func() {
		for i := next.Add(1) - 1; i < int64(len(errs)); i = next.Add(1) - 1 {
			if errs[i] = work(from + int(i)); errs[i] != nil {
				next.Store(int64(len(errs)))
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(len(errs), maxParallel) - 1 {
		helpers.Go(drain)
	}
	drain()
	helpers.Wait()
	return cmp.Or(errs...)
}
