package meta

import (
	"crypto/rand"
	"encoding/binary"
	"math"
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

const checkpointKind sidefile.Kind = "CKPT"

var (
	rewritesSize = binary.Size(Rewrites{})
	format1Size  = binary.Size(Checkpoint{}) - rewritesSize
)

// Checkpoint is the state of a partition that its .log files do not show. It is stored
// field for field, so a change here is a change of format. Times are in milliseconds.
type Checkpoint struct {
	ID    [16]byte
	Start int64 // the lowest readable offset; never above Synced.Offset
	// Synced is how far the log is known to be on the disk, as Kafka's recovery point is.
	// A broken batch above it is a torn tail, and one below it is damage.
	Synced Position
	// IndexDigests, FirstAppend and ClockBehind describe the segment that Synced lies in.
	IndexDigests segment.Vouch
	FirstAppend  int64
	ClockBehind  bool
	LastWrite    int64
	// GapFreeFrom is an offset from which batches have consecutive offsets. Below it,
	// Kafka's compaction or a repair may have left gaps.
	GapFreeFrom int64
	// NoTransactionsFrom is an offset from which seglog is known to have written every
	// batch, so that none is part of a Kafka transaction.
	NoTransactionsFrom int64
	// Epoch counts truncations. TruncationPoints has the offsets of the last few, each at
	// its epoch modulo the length, so that a reader in another process can tell whether
	// records that it has read were removed.
	Epoch            uint64
	TruncationPoints [8]int64
	// SyncsEveryAppend tells readers in other processes to stop at Synced while the writer runs.
	SyncsEveryAppend bool
	// HasSettings means that the settings file was created, so its absence is damage.
	HasSettings bool
	Cold        ColdState
	// Rewrites is the one field that format 1 lacks, and must stay last.
	Rewrites Rewrites
}

// Position is a boundary between batches: a segment, by its base offset, and a place in it.
type Position struct {
	Segment int64
	log.Position
}

// SegmentStart is the position at the start of the segment with a base offset.
func SegmentStart(base int64) Position { return Position{base, log.Position{Offset: base}} }

// ColdState says how far tiering has got. Segments below LocalStart are evicted, those
// below Published are in a remote manifest, and those below Uploaded are in the store.
// Each of the three is a segment's base offset, and means nothing at or below the start.
type ColdState struct {
	LocalStart, Published, Uploaded int64
	// Serial is the number of the manifest's last entry, and Version that of the last
	// remote manifest whose upload was begun.
	Serial, Version int64
}

// HasManifest reports whether the directory must have a manifest.
func (c *ColdState) HasManifest() bool { return c.Serial > 0 || c.Version > 0 }

// ForgetFrom forgets the uploads of the segments from base on.
func (c *ColdState) ForgetFrom(base int64) {
	c.LocalStart, c.Published, c.Uploaded = min(c.LocalStart, base), min(c.Published, base), min(c.Uploaded, base)
}

// NewID returns a random identity for a partition.
func NewID() (id [16]byte) {
	_, _ = rand.Read(id[:]) // cannot fail
	return id
}

// NextEpoch records a truncation that removes the offsets from point on.
func (c *Checkpoint) NextEpoch(point int64) {
	c.Epoch++
	c.TruncationPoints[c.Epoch%uint64(len(c.TruncationPoints))] = point
}

// UnchangedBelow returns an offset below which no truncation has removed a record since
// an earlier epoch. It is 0 if the checkpoint does not remember that far back.
func (c *Checkpoint) UnchangedBelow(since uint64) int64 {
	remembered := uint64(len(c.TruncationPoints))
	if c.Epoch < since || c.Epoch-since > remembered {
		return 0
	}
	lowest := int64(math.MaxInt64)
	for epoch := since + 1; epoch <= c.Epoch; epoch++ {
		lowest = min(lowest, c.TruncationPoints[epoch%remembered])
	}
	return lowest
}

// Create makes c the checkpoint of dir, atomically. The caller syncs the directory.
func (c *Checkpoint) Create(dir *segment.Dir) error {
	return File{CheckpointFile(dir).Path, c.kind()}.Create(c.encode(nil))
}

// kind keeps a log in format 1 until it is first rewritten, so that an older release can open it.
func (c *Checkpoint) kind() sidefile.Kind {
	if c.Rewrites == (Rewrites{}) {
		return checkpointKind
	}
	return checkpointKind.In(sidefile.Format2)
}

func (c *Checkpoint) encode(dst []byte) []byte {
	if c.Rewrites == (Rewrites{}) {
		return c.encodeFormat1(dst)
	}
	return sidefile.Encode(dst, c)
}

func (c *Checkpoint) encodeFormat1(dst []byte) []byte {
	dst = sidefile.Encode(dst, c)
	return dst[:len(dst)-rewritesSize]
}

// ReadCheckpoint reads the checkpoint of dir. settled means that both slots hold it.
func ReadCheckpoint(dir *segment.Dir) (c Checkpoint, settled bool, err error) {
	file := CheckpointFile(dir)
	state, err := file.Read()
	if err == nil {
		_, err = c.decode(file.Path.String(), state.Payload, state.Version)
	}
	return c, state.Settled, err
}

func (c *Checkpoint) decode(path string, payload []byte, version uint32) (rest []byte, err error) {
	if version < sidefile.Format2 && len(payload) >= format1Size {
		payload = slices.Concat(payload[:format1Size], make([]byte, rewritesSize), payload[format1Size:])
	}
	if rest, err = sidefile.Decode(path, payload, c); err != nil {
		return nil, err
	}
	validStart := 0 <= c.Start && c.Start <= c.Synced.Offset
	ascending := slices.IsSorted([]int64{0, c.Cold.LocalStart, c.Cold.Published, c.Cold.Uploaded, c.Synced.Segment, c.Synced.Offset})
	if !validStart || !ascending || c.Synced.Byte < 0 || !c.Rewrites.Pending.isValid() {
		return nil, sidefile.Corrupt(path, "its offsets contradict each other")
	}
	return rest, nil
}

// CheckpointWriter changes a checkpoint in place.
type CheckpointWriter struct {
	*sidefile.Slots
	last    Checkpoint
	payload []byte
}

// OpenCheckpoint opens the checkpoint of dir, which holds stored, for writing.
func OpenCheckpoint(dir *segment.Dir, stored Checkpoint) (*CheckpointWriter, error) {
	slots, err := CheckpointFile(dir).Open()
	if err != nil {
		return nil, err
	}
	return &CheckpointWriter{Slots: slots, last: stored}, nil
}

// Last returns the checkpoint that was written last.
func (w *CheckpointWriter) Last() Checkpoint { return w.last }

// Write stores c without waiting for the disk. Use it only where a crash may bring back
// the older checkpoint without harm, as when the synced position advances.
func (w *CheckpointWriter) Write(c Checkpoint) error {
	if c == w.last {
		return nil
	}
	return w.Slots.Write(w.encode(c))
}

// Commit stores c durably in both slots, so that no older checkpoint can come back.
func (w *CheckpointWriter) Commit(c Checkpoint) error { return w.Slots.Commit(w.encode(c)) }

// Mirror copies a synced checkpoint to the other slot, so that damage to either loses nothing.
func (w *CheckpointWriter) Mirror() error { return w.Slots.Write(w.encode(w.last)) }

func (w *CheckpointWriter) encode(c Checkpoint) []byte {
	w.last = c
	w.SetKind(c.kind())
	w.payload = w.last.encode(w.payload[:0])
	return w.payload
}
