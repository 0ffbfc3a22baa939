package read

import (
	"slices"
	"sync"
	"unsafe"
	"weak"

	"github.com/seglog/seglog/log"
)

// buffers is the memory that a Reader uses again from one read to the next.
type buffers struct {
	buf     []byte
	decoder log.Decoder
	records []log.Record
	headers []log.Header // of Reader.next

	self  weak.Pointer[buffers]
	large bool // they have grown, and so are not shared
}

// Readers with nothing to read share their small buffers. Otherwise a thousand followers would
// each allocate new ones after every garbage collection, and so bring on the next. Readers with
// ReuseBuffers have their own pool, because their decoders overwrite what they have returned.
var spareBuffers, spareReusedBuffers sync.Pool

func (r *Reader) spare() *sync.Pool {
	if r.opts.ReuseBuffers {
		return &spareReusedBuffers
	}
	return &spareBuffers
}

// takeBuffers gives the reader buffers, unless it has them.
func (r *Reader) takeBuffers() {
	if r.buffers == nil {
		r.buffers = r.released.Value()
	}
	if r.buffers == nil {
		r.buffers, _ = r.spare().Get().(*buffers)
	}
	if r.buffers == nil {
		r.buffers = new(buffers)
		r.self = weak.Make(r.buffers)
	}
}

// releaseIfDrained lets go of the reader's memory if nothing in it is still to be returned.
// inUse means that the caller is about to get records, which may be in that memory.
//
// If the buffers cannot be shared, the reader keeps a weak pointer. So one that is soon busy
// again allocates nothing, and one that stays idle loses them at the next garbage collection.
func (r *Reader) releaseIfDrained(inUse bool) {
	holdsLittle := inUse && r.opts.ReuseBuffers && !r.large // and the next Read that finds nothing shares it
	if holdsLittle || r.hasNext || r.decoder.More() || len(r.batches) > 0 {
		return
	}
	r.released = r.self
	if !inUse && !r.large {
		r.released = weak.Pointer[buffers]{}
		clear(r.records[:cap(r.records)])
		if !r.opts.ReuseBuffers {
			r.decoder = log.Decoder{} // which refers to records that the caller owns
		}
		r.spare().Put(r.buffers)
	}
	r.buffers, r.batches, r.next, r.transactions = nil, nil, log.Record{}, transactions{}
	if r.position.stream != nil {
		r.position = position{}
	}
}

// recycle lets the decoder overwrite the records of earlier reads.
func (r *Reader) recycle() {
	if r.hasNext {
		wouldOverwriteNext := !r.decoder.More() && r.decoder.Expanded() > 0
		if wouldOverwriteNext {
			return
		}
		if r.next.Headers != nil {
			r.headers = append(r.headers[:0], r.next.Headers...)
			r.next.Headers = slices.Clip(r.headers)
		}
	}
	r.decoder.Recycle()
}

const (
	recordSize = int(unsafe.Sizeof(log.Record{}))
	headerSize = int(unsafe.Sizeof(log.Header{}))
	// uncounted is how many bytes of Record and Header values a read may hold besides
	// MaxBytes, so that a small MaxBytes is a bound on the data alone.
	uncounted = 4 << 10
)

// allowance is what is left of MaxBytes in one read. Either part may go below zero.
type allowance struct{ data, total int }

func newAllowance(maxBytes int) allowance {
	return allowance{data: maxBytes, total: max(maxBytes, maxBytes+uncounted)} // the sum may overflow
}

func (a *allowance) spend(r *log.Record) {
	data := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		data += len(h.Key) + len(h.Value)
	}
	a.data -= data
	a.total -= data + recordSize + len(r.Headers)*headerSize
}

// singlesBytes is a length of batches with one record each that cannot exceed the allowance, as a
// Record value is less than twice the size of a batch's header.
func (a *allowance) singlesBytes() int { return min(a.data, a.total/2) }

func (a *allowance) exceeded() bool { return a.data < 0 || a.total < 0 }
