package budget

import (
	"fmt"
	"math"
	"sort"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

const (
	block = 4096
	// fixedSpace is for the checkpoint, the settings, the lock and the directory itself.
	fixedSpace = 2*sidefile.SlotsSize + 2*block
	// cursorSpace is withheld from appends, so that a full log can still create the
	// cursors that will let retention empty it.
	cursorSpace = 2 * sidefile.SlotsSize
	// slack allows each of the active segment's three files to start one more block, and
	// a roll to add a segment.
	slack = 6 * block
	// sealSpace is for a segment's seal and the directory entries of its files.
	sealSpace = block + 256
	// emptySegment adds the block for the time index entry that sealing writes.
	emptySegment = sealSpace + block
	// indexEntries is the size of one entry in each of the two indexes.
	indexEntries = index.OffsetEntrySize + index.TimeEntrySize
)

// Blocks rounds a size up to whole blocks.
func Blocks(bytes int64) int64 { return (bytes + block - 1) / block * block }

// Footprint is the space that a segment takes, or will take once it is sealed.
func Footprint(seg *segment.Segment) int64 {
	logBytes, offsetBytes, timeBytes := seg.Space()
	return Blocks(logBytes) + Blocks(offsetBytes) + Blocks(timeBytes+index.TimeEntrySize) + sealSpace
}

// growth is the space that a rewrite can add to a segment although it removes records: a gap
// needs an entry in the offset index, which may have been empty.
func growth(seg *segment.Segment) int64 {
	if _, offsetBytes, _ := seg.Space(); offsetBytes == 0 {
		return block
	}
	return 0
}

// Freed is the room that appends gain when a sealed segment leaves the disk.
func Freed(c *meta.Config, seg *segment.Segment) int64 {
	if c.Compacts() {
		return Footprint(seg) + growth(seg)
	}
	return Footprint(seg)
}

// Tally is the space of a log's oldest segments, kept so that a long log is not added up
// again for each decision. The zero value counts none.
type Tally struct {
	below, space int64 // it counts the segments below this offset
	growth       int64
	rebuilds     uint32
}

// Update counts the finished segments at the front of segments, and returns the others.
// rebuilds is segment.Dir.IndexRebuilds, as only a rebuild changes a finished segment's size.
func (t *Tally) Update(segments []*segment.Segment, rebuilds uint32) []*segment.Segment {
	if rebuilds != t.rebuilds {
		*t = Tally{rebuilds: rebuilds}
	}
	segments = segments[sort.Search(len(segments)-1, func(i int) bool { return segments[i].Base() >= t.below }):]
	for ; len(segments) > 1 && segments[0].Finished(); segments = segments[1:] {
		t.below, t.space = segments[1].Base(), t.space+Footprint(segments[0])
		t.growth += growth(segments[0])
	}
	return segments
}

// Forget must be called when the oldest segment leaves the log.
func (t *Tally) Forget(seg *segment.Segment) {
	if seg.Base() < t.below {
		t.space -= Footprint(seg)
		t.growth -= growth(seg)
	}
}

// Usage is everything that counts against a partition's budget.
type Usage struct {
	Config   *meta.Config
	Segments []*segment.Segment // those that Finished does not count; the last is active
	Finished Tally
	Cursors  int
	KeyIndex int64 // in bytes
	// These are in bytes. Dropped is for segments that have left the log but not the disk.
	Manifest, Quarantined, Dropped int64
	// Rewrite is for a new segment that is not in the log yet, and then for those that it has replaced.
	Rewrite int64
}

func (u Usage) limit() int64 { return u.Config.Values[settings.DiskBudgetBytes] }

func (u Usage) active() *segment.Segment { return u.Segments[len(u.Segments)-1] }

// sideFiles is the space that retention cannot free.
func (u Usage) sideFiles() int64 {
	space := fixedSpace + u.Manifest + u.Quarantined + int64(u.Cursors)*sidefile.SlotsSize
	if u.Config.Compacts() {
		space += block // for compaction's state
	}
	return space
}

func (u Usage) used() int64 {
	used := u.sideFiles() + u.Dropped + u.Rewrite + u.Finished.space
	for _, seg := range u.Segments {
		used += Footprint(seg)
	}
	return used + u.KeyIndex
}

// free is the space left for appends, which includes what the active .log has preallocated.
func (u Usage) free() int64 {
	forCompaction := max(0, u.rewriteSpace()-u.Rewrite) + u.growthSpace() + u.tombstoneSpace()
	return u.limit() - u.used() - cursorSpace - slack - forCompaction + u.active().Preallocated()
}

// rewriteSpace is withheld from the appends to a compacted log, so that a full one can be compacted.
func (u Usage) rewriteSpace() int64 {
	if !u.Config.Compacts() {
		return 0
	}
	size := u.Config.Limits.Bytes
	return RewriteFootprint(size, size/log.HeaderSize)
}

// growthSpace is withheld too, or the first rewrites could use up the room for the later ones.
func (u Usage) growthSpace() int64 {
	if !u.Config.Compacts() {
		return 0
	}
	space := u.Finished.growth
	for _, seg := range u.Segments[:len(u.Segments)-1] {
		space += growth(seg)
	}
	return space
}

// tombstoneSpace is withheld from the other appends to a compacted log, so that a full one can still
// delete keys.
func (u Usage) tombstoneSpace() int64 {
	if !u.Config.Compacts() {
		return 0
	}
	return min(max(u.limit()/32, 4*block), 1<<20)
}

// RewriteFootprint is the most space that a rewritten segment takes. After a gap, any batch can
// need index entries.
func RewriteFootprint(size, batches int64) int64 {
	return Blocks(size) + Blocks(batches*index.OffsetEntrySize) + Blocks((batches+1)*index.TimeEntrySize) + sealSpace
}

// indexInterval is the fewest bytes of log that can add an entry to each index.
func (u Usage) indexInterval() int64 { return max(u.Config.Limits.IndexInterval, log.HeaderSize) }

// logBytesIn returns how many bytes of log fit in some space, with their index entries.
func (u Usage) logBytesIn(space int64) int64 {
	n := u.indexInterval()
	return min(space, math.MaxInt32) * n / (n + indexEntries)
}

// HasRoom reports whether a new file of the given size would stay within the budget.
func (u Usage) HasRoom(size int64) bool {
	return u.limit() == settings.Off || u.used()+Blocks(size) <= u.limit()
}

// KeyIndexLimit is half of the budget, so that the key index always leaves room for the log.
func (u Usage) KeyIndexLimit() int64 {
	if u.limit() == settings.Off {
		return math.MaxInt64
	}
	return u.limit() / 2
}

// AllowsKeyIndex reports whether the key index may take more space.
func (u Usage) AllowsKeyIndex(more int64) bool {
	return u.limit() == settings.Off || u.KeyIndex+more <= u.KeyIndexLimit() && more <= u.free()-u.active().Preallocated()
}

// Room returns the length to which the active .log may grow.
func (u Usage) Room() int64 {
	if u.limit() == settings.Off {
		return math.MaxInt64
	}
	return u.active().End().Byte + u.logBytesIn(u.free())
}

// RoomForTombstones is how far beyond Room a batch that has only tombstones may reach.
func (u Usage) RoomForTombstones() int64 { return u.logBytesIn(u.tombstoneSpace()) }

// CheckBatch refuses a batch that would pass the budget even if the log were empty.
func (u Usage) CheckBatch(size int64) error {
	if u.limit() == settings.Off {
		return nil
	}
	most := max(0, u.logBytesIn(u.limit()-u.sideFiles()-cursorSpace-slack-emptySegment-u.rewriteSpace()-u.tombstoneSpace()))
	if size > most {
		return fmt.Errorf("%w: %w: %d bytes, and disk.budget.bytes=%d can hold one of %d at most; append fewer records at once, or raise the budget",
			errs.ErrFull, log.ErrTooLarge, size, u.limit(), most)
	}
	return nil
}

// Shortfall returns the space that must be freed before an append of size bytes. It is
// zero or less if the append fits.
func (u Usage) Shortfall(size int64) int64 {
	if u.limit() == settings.Off {
		return 0
	}
	n := u.indexInterval()
	return (size*(n+indexEntries)+n-1)/n - u.free()
}
