package keyindex

import (
	"errors"
	"io"
	"math/bits"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/prefetch"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// errRunClosed means that the run has left the index, so a newer view has its offsets.
var errRunClosed = errors.New("the key index changed meanwhile")

// run is an open file of the index.
type run struct {
	header
	path vfs.Path

	file    vfs.File    // nil if the run is mapped
	mapping vfs.Mapping // nil if it is not
	mapped  []byte      // only for prefetch, as it outlives the mapping

	isOpen   atomic.Bool
	users    atomic.Int32  // the reads under way, and one more while the run is open
	released chan struct{} // closed once the last user has released the file
}

// openRun checks only the header. If mapped is set, the run is memory-mapped where that is possible.
func openRun(path vfs.Path, mapped bool) (*run, error) {
	file, err := path.Open(os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	r := &run{path: path, file: file, released: make(chan struct{})}
	r.isOpen.Store(true)
	r.users.Store(1)
	if err := r.readHeader(); err != nil {
		r.close()
		return nil, err
	}
	if mapped {
		if mapping, err := file.Map(int(r.size()), false); err == nil {
			_ = file.Close() // see release
			r.file, r.mapping, r.mapped = nil, mapping, mapping.Bytes()
		}
	}
	return r, nil
}

func (r *run) readHeader() error {
	size, err := r.file.Size()
	if err != nil {
		return err
	}
	data, err := r.read(0, headerSize)
	if err == nil && !r.decode(data, size) {
		return r.corrupt(0)
	}
	return err
}

// acquire keeps the file open until release, and reports false if the run is closed.
func (r *run) acquire() bool {
	for r.isOpen.Load() {
		if n := r.users.Load(); n > 0 && r.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// release closes the file after its last user. One that was only read loses nothing by failing to close.
func (r *run) release() {
	if r.users.Add(-1) > 0 {
		return
	}
	if r.mapping != nil {
		_ = r.mapping.Close()
	} else {
		_ = r.file.Close()
	}
	close(r.released)
}

// close refuses new reads, and waits for those under way. One that hangs releases the file when it ends.
func (r *run) close() {
	if wasOpen := r.isOpen.Swap(false); wasOpen {
		r.release()
		waitBriefly(r.released)
	}
}

// waitBriefly waits for work that may hang in a disk or a store, a second at most.
func waitBriefly(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}

func (r *run) corrupt(at int64) error {
	return &log.CorruptError{Path: r.path.String(), Position: at, Offset: -1, Reason: "a file of the key index is damaged; no record is lost, and the index is rebuilt"}
}

// read needs the run to stay open. The bytes may be mapped, and so must be used only under vfs.Guard.
func (r *run) read(at, n int64) ([]byte, error) {
	if r.mapping != nil {
		if data := r.mapping.Bytes(); at+n <= int64(len(data)) {
			return data[at : at+n], nil
		}
		return nil, r.corrupt(at)
	}
	data := make([]byte, n)
	_, err := r.file.ReadAt(data, at)
	if errors.Is(err, io.EOF) {
		return nil, r.corrupt(at)
	}
	return data, err
}

// readChecked is read for count buckets or blocks, each of the given size.
func (r *run) readChecked(at, size, count int64) ([]byte, error) {
	data, err := r.read(at, size*count)
	if err != nil {
		return nil, err
	}
	for rest := data; len(rest) > 0; rest, at = rest[size:], at+size {
		if be.Uint32(rest[size-sumSize:]) != r.checksum(rest[:size], at) {
			return nil, r.corrupt(at)
		}
	}
	return data, nil
}

// prefetch starts to load the bucket of a hash. The run may be closed.
func (r *run) prefetch(hash uint64) {
	if at := r.bucketAt(bucketOf(hash, r.Buckets)); at+bucketSize <= int64(len(r.mapped)) {
		prefetch.Bytes(r.mapped[at:][:bucketSize])
	}
}

// find implements source.
func (r *run) find(q query, offsets []int64) (_ []int64, err error) {
	if !r.acquire() {
		return nil, errRunClosed
	}
	defer r.release()
	defer vfs.Guard(debug.SetPanicOnFault(true), &err)
	at := r.bucketAt(bucketOf(q.hash, r.Buckets))
	bucket, err := r.readChecked(at, bucketSize, 1)
	if err != nil || !filterHas(bucket, q.hash) {
		return offsets, err
	}
	first := int64(be.Uint32(bucket))
	end := first + int64(be.Uint32(bucket[4:]))
	if end > r.Entries {
		return nil, r.corrupt(at)
	}

	_, fraction := bits.Mul64(q.hash, uint64(r.Buckets))
	entries := entryReader{run: r, number: -1, guess: first + bucketOf(fraction, end-first)}
	var i, step int64
	if q.newestFirst {
		i, step = entries.search(first, end, entry{q.hash, q.to})-1, -1
	} else {
		i, step = entries.search(first, end, entry{q.hash, q.from}), 1
	}
	for ; first <= i && i < end && len(offsets) < cap(offsets); i += step {
		e := entries.at(i)
		if e.hash != q.hash || e.offset < q.from || e.offset >= q.to {
			break
		}
		if n := len(offsets); n > 0 && (e.offset-offsets[n-1])*step < 0 {
			return nil, r.corrupt(at) // a checksum does not prove that the entries are in order
		}
		offsets = append(offsets, e.offset)
	}
	return offsets, entries.err
}

// entryReader reads single entries of an acquired run. After an error they mean nothing.
type entryReader struct {
	run    *run
	block  []byte
	number int64 // of block
	guess  int64 // the entry at which a search starts
	err    error
}

func (r *entryReader) at(i int64) entry {
	if number := i / entriesPerBlock; number != r.number && r.err == nil {
		r.number = number
		r.block, r.err = r.run.readChecked(r.run.blockAt(number), blockSize, 1)
	}
	if r.err != nil {
		return entry{offset: -1}
	}
	return entryIn(r.block, i%entriesPerBlock)
}

// search returns the number of the first entry in [low, high) that is not less than target, or high.
func (r *entryReader) search(low, high int64, target entry) int64 {
	for probe := r.guess; low < high; {
		if r.at(probe).less(target) {
			low = probe + 1
		} else {
			high = probe
		}
		// Another block costs a trip to memory or the disk, so this one is used up first.
		first, last := r.number*entriesPerBlock, (r.number+1)*entriesPerBlock-1
		probe = (low + high) / 2
		if low <= last && first < high {
			probe = min(max(probe, first), last)
		}
	}
	return low
}

// readBlocks appends the entries of up to count blocks, from the block numbered first.
func (r *run) readBlocks(entries []entry, first, count int64) (_ []entry, err error) {
	if !r.acquire() {
		return nil, errRunClosed
	}
	defer r.release()
	defer vfs.Guard(debug.SetPanicOnFault(true), &err)
	data, err := r.readChecked(r.blockAt(first), blockSize, min(count, r.blocks()-first))
	for left := r.Entries - first*entriesPerBlock; len(data) > 0; data, left = data[blockSize:], left-entriesPerBlock {
		for i := range min(left, entriesPerBlock) {
			entries = append(entries, entryIn(data, i))
		}
	}
	return entries, err
}
