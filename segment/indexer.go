package segment

import (
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// indexer decides which batches get index entries. It follows Kafka's rule, and also
// indexes each batch that follows a gap or damage. The CRC does not cover a base offset,
// so that entry is the only way to tell a real gap from a corrupted base offset.
type indexer struct {
	offsets *index.Offsets
	times   *index.Times

	end            log.Position // after the last batch
	lastEntry      int64        // the byte that the last offset entry points at
	largest        index.Peak   // the largest timestamp so far, and its batch
	indexedTime    int64        // the timestamp of the last time entry
	appendTime     int64        // the largest LogAppendTime of any batch
	transactionEnd int64        // the offset after the last batch or marker of a transaction
	gaps           bool
	afterDamage    bool // the next batch follows damaged bytes
}

func newIndexer(f *files, base int64) indexer {
	return indexer{
		offsets: f.offsets, times: f.times,
		end: log.Position{Offset: base}, largest: index.NoPeak, indexedTime: log.NoTime,
	}
}

// add indexes b, which starts at byte position at.
func (x *indexer) add(b log.Batch, at, interval int64) {
	last := b.NextOffset() - 1
	if b.MaxTime() > x.largest.Time {
		x.largest = index.Peak{Time: b.MaxTime(), LastOffset: last}
	}
	if b.HasAppendTime() {
		x.appendTime = max(x.appendTime, b.MaxTime())
	}
	afterGap := b.BaseOffset() != x.end.Offset
	x.gaps = x.gaps || afterGap
	afterBreak := afterGap || x.afterDamage
	if at-x.lastEntry > interval || afterBreak && x.isNew(at) {
		x.addTimeEntry()
		x.offsets.Add(index.Entry{LastOffset: last, Position: at})
		x.lastEntry = at
	}
	x.end = log.Position{Byte: at + int64(len(b)), Offset: last + 1}
	x.afterDamage = false
}

// addScanned is add for a batch read from the disk. Kafka may have written that batch, so
// it may belong to a transaction.
func (x *indexer) addScanned(b log.Batch, at, interval int64) {
	if _, _, ok := inTransaction(b); ok {
		x.transactionEnd = b.NextOffset()
	}
	x.add(b, at, interval)
}

// addDamage records a damaged range. Its timestamps are unknown, so it is indexed with the
// largest possible one. A search by time then cannot skip the damage unnoticed, and
// retention falls back to the segment's last write time.
func (x *indexer) addDamage(from, to log.Position) {
	if x.isNew(from.Byte) && x.largest.Time < math.MaxInt64 {
		x.addTimeEntry()
		x.largest = index.Peak{Time: math.MaxInt64, LastOffset: from.Offset}
		x.addTimeEntry()
	}
	x.end = to
	x.afterDamage = true
}

// isNew reports whether byte position at lies beyond every entry of the offset index. A
// scan starts at or before the last loaded entry, and must not index a batch twice.
func (x *indexer) isNew(at int64) bool { return at > x.lastEntry || x.offsets.Len() == 0 }

// addTimeEntry adds the largest timestamp so far to the time index, unless it is there.
func (x *indexer) addTimeEntry() {
	if x.largest.Time > x.indexedTime {
		x.times.Add(x.largest)
		x.indexedTime = x.largest.Time
	}
}
