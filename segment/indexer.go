package segment

import (
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// indexer decides which batches get index entries. It follows Kafka's rule, and
// also indexes each batch that follows a gap: that entry is the only thing
// against which the batch's base offset can be checked.
type indexer struct {
	offsets *index.Offsets
	times   *index.Times

	end         log.Position // after the last batch
	lastEntry   int64        // the byte that the last offset entry points at
	peak        index.Peak
	indexedPeak int64
	appendTime  int64 // the largest time that a log's clock gave a batch
	foreignEnd  int64 // the offset after the last batch or marker of a transaction
	gaps        bool
	damaged     bool // just before the next batch
}

func newIndexer(f *files, base int64) indexer {
	return indexer{
		offsets: f.offsets, times: f.times,
		end: log.Position{Offset: base}, peak: index.NoPeak, indexedPeak: log.NoTime,
	}
}

// add takes note of the batch at a byte.
func (x *indexer) add(b log.Batch, at, interval int64) {
	last := b.NextOffset() - 1
	if b.MaxTime() > x.peak.Time {
		x.peak = index.Peak{Time: b.MaxTime(), LastOffset: last}
	}
	if b.HasAppendTime() {
		x.appendTime = max(x.appendTime, b.MaxTime())
	}
	broken := b.BaseOffset() != x.end.Offset
	x.gaps = x.gaps || broken
	if at-x.lastEntry > interval || (broken || x.damaged) && x.isNew(at) {
		x.addPeak()
		x.offsets.Add(index.Entry{LastOffset: last, Position: at})
		x.lastEntry = at
	}
	x.end, x.damaged = log.Position{Byte: at + int64(len(b)), Offset: last + 1}, false
}

// found is add for a batch from the disk, which Kafka may have written.
func (x *indexer) found(b log.Batch, at, interval int64) {
	if _, _, ok := inTransaction(b); ok {
		x.foreignEnd = b.NextOffset()
	}
	x.add(b, at, interval)
}

// skip takes note of damage. Its times are unknown, so it counts as the latest
// possible: a search by time must meet it, and retention must go by write time.
func (x *indexer) skip(from, to log.Position) {
	if x.isNew(from.Byte) && x.peak.Time < math.MaxInt64 {
		x.addPeak()
		x.peak = index.Peak{Time: math.MaxInt64, LastOffset: from.Offset}
		x.addPeak()
	}
	x.end, x.damaged = to, true
}

// isNew reports whether the loaded entries stop short of a byte.
func (x *indexer) isNew(at int64) bool { return at > x.lastEntry || x.offsets.Len() == 0 }

func (x *indexer) addPeak() {
	if x.peak.Time > x.indexedPeak {
		x.times.Add(x.peak)
		x.indexedPeak = x.peak.Time
	}
}
