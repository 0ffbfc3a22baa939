package engine

import (
	"bytes"
	"sync"
)

const chunkSize = 256 << 10

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// arena holds the batches of the asynchronous requests in one queue. They lie end to end in chunks, so
// that the tail can write a chunk without copying it.
type arena struct {
	chunks []*[chunkSize]byte
	free   []byte // the rest of the last chunk
}

// copy returns a copy of batch. Unless the log is busy, it takes no more memory than that.
func (a *arena) copy(batch []byte, busy bool) []byte {
	if len(batch) > len(a.free) {
		if !busy || len(batch) > chunkSize/4 {
			return bytes.Clone(batch)
		}
		chunk := chunks.Get().(*[chunkSize]byte)
		a.chunks, a.free = append(a.chunks, chunk), chunk[:]
	}
	copied := a.free[:copy(a.free, batch)]
	a.free = a.free[len(batch):]
	return copied
}

func (a *arena) release() {
	for _, chunk := range a.chunks {
		chunks.Put(chunk)
	}
}

// follows reports whether next starts in memory where data ends.
func follows(data, next []byte) bool {
	return cap(data) > len(data) && &data[:len(data)+1][len(data)] == &next[0]
}
