package cold

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"path"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/tier"
)

// ParseSegmentName is the inverse of Entry.Name. Of the entry, it fills in only what the name
// holds: Base, Sum, Owner, Epoch and Nonce.
func ParseSegmentName(name string) (e Entry, prefix Prefix, ok bool) {
	prefix, ok = ParsePrefix(path.Dir(name))
	e.Owner = prefix.ID
	_, err := fmt.Sscanf(path.Base(name), "%d-%d-%x-%x", &e.Base, &e.Epoch, &e.Sum, &e.Nonce)
	return e, prefix, ok && err == nil && e.Name(prefix.Label) == name
}

// Describe downloads a segment's object and works out its entry, for a repair that has no
// manifest left. WrittenAt is left to the caller. If the object is not intact, the entry
// covers the batches up to the first that has a damaged header.
func (s Store) Describe(ctx context.Context, o tier.Object) (e Entry, intact bool, err error) {
	e, _, _ = ParseSegmentName(o.Name)
	e.Next, e.MaxTime = e.Base, log.NoTime
	sum := xxhash.New()
	var indexes []byte
	err = s.Get(ctx, o.Name, e.Base, 0, max(o.Size, 1), func(body io.Reader) (err error) {
		r := bufio.NewReader(io.TeeReader(body, sum))
		for {
			header, _ := r.Peek(log.HeaderSize) // ReadAll below gets any error again
			if !e.addBatch(header, o.Size) {
				break
			}
			if _, err := r.Discard(int(log.Batch(header).Size())); err != nil {
				return err
			}
		}
		const maxIndexBytes = 256 << 20 // more than this is the rest of a damaged .log
		indexes, err = io.ReadAll(io.LimitReader(r, maxIndexBytes))
		return err
	})
	if intact = sum.Sum64() == e.Sum; intact {
		e.OffsetBytes = offsetIndexLength(indexes, e.Size)
		e.TimeBytes, e.IndexSum = int64(len(indexes))-e.OffsetBytes, xxhash.Sum64(indexes)
	}
	return e, intact, err
}

// addBatch extends the entry by a batch, if header can be that of the next one in its object.
func (e *Entry) addBatch(header log.Batch, objectSize int64) bool {
	const magicAt = 16
	if len(header) < log.HeaderSize || header[magicAt] != 2 {
		return false
	}
	validSize := log.HeaderSize <= header.Size() && header.Size() <= objectSize-e.Size
	validOffsets := e.Next <= header.BaseOffset() && header.BaseOffset() < header.NextOffset() && header.NextOffset()-1-e.Base <= math.MaxInt32
	if !validSize || !validOffsets {
		return false
	}
	e.Gaps = e.Gaps || header.BaseOffset() > e.Next
	e.Next, e.Size, e.MaxTime = header.NextOffset(), e.Size+header.Size(), max(e.MaxTime, header.MaxTime())
	return true
}

// offsetIndexLength finds where the offset index ends and the time index starts. The positions
// in the first ascend within the .log, and the second is a whole number of entries.
func offsetIndexLength(indexes []byte, logSize int64) (length int64) {
	previous := int64(-1)
	for at := index.OffsetEntrySize; at <= len(indexes); at += index.OffsetEntrySize {
		position := int64(binary.BigEndian.Uint32(indexes[at-4:]))
		if position <= previous || position >= logSize {
			break
		}
		previous = position
		if (len(indexes)-at)%index.TimeEntrySize == 0 {
			length = int64(at)
		}
	}
	return length
}
