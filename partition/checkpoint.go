package partition

import (
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

const (
	checkpointName               = sidefile.CheckpointName
	checkpointKind sidefile.Kind = "CKPT"
)

// checkpoint is what the .log files cannot say of themselves. It is stored field
// for field, so a change here is a change of format.
type checkpoint struct {
	ID    [16]byte
	Start int64 // never above Mark.Offset
	// Mark is how far the log is known to be on the disk. A break above it is a torn
	// tail; below it, damage.
	Mark mark
	// Vouch, FirstAppend and ClockBehind describe the mark's segment.
	Vouch       segment.Vouch
	FirstAppend int64
	ClockBehind bool
	LastWrite   int64
	// DenseFrom is an offset above which no gap ends. Gaps come from Kafka's
	// compaction and from Repair.
	DenseFrom int64
	// OwnFrom is an offset from which seglog is known to have written every batch, so
	// that none is part of a Kafka transaction.
	OwnFrom int64
	// Generation counts truncations, and Cuts has the offsets of the last few, each
	// at its generation modulo the length, for readers in other processes.
	Generation uint64
	Cuts       [8]int64
	// SyncsEveryAppend tells those readers to stop at the mark while the writer lives.
	SyncsEveryAppend bool
	// HasSettings means that the settings file was made, so its absence is damage.
	HasSettings bool
	Cold        coldMarks
}

type mark struct {
	Segment int64 // its base
	log.Position
}

// nextGeneration records a truncation.
func (c *checkpoint) nextGeneration(cut int64) {
	c.Generation++
	c.Cuts[c.Generation%uint64(len(c.Cuts))] = cut
}

// lowestCutSince returns an offset below which nothing changed after a generation.
func (c *checkpoint) lowestCutSince(generation uint64) int64 {
	kept := uint64(len(c.Cuts))
	if c.Generation < generation || c.Generation-generation > kept {
		return 0
	}
	lowest := Latest
	for g := generation + 1; g <= c.Generation; g++ {
		lowest = min(lowest, c.Cuts[g%kept])
	}
	return lowest
}

func readCheckpoint(path string) (c checkpoint, state sidefile.State, err error) {
	if state, err = checkpointKind.ReadSlots(path); err != nil {
		return c, state, err
	}
	_, err = decodeCheckpoint(path, state.Payload, &c)
	return c, state, err
}

func decodeCheckpoint(path string, payload []byte, c *checkpoint) (rest []byte, err error) {
	if rest, err = sidefile.Decode(path, payload, c); err != nil {
		return nil, err
	}
	if m := c.Mark; c.Start < 0 || c.Start > m.Offset || m.Segment < 0 || m.Segment > m.Offset || m.Byte < 0 ||
		!slices.IsSorted([]int64{0, c.Cold.LocalStart, c.Cold.Published, c.Cold.End, m.Segment}) {
		return nil, sidefile.Corrupt(path, "its offsets contradict each other")
	}
	return rest, nil
}

// checkpointFile is the writer's handle on the checkpoint.
type checkpointFile struct {
	checkpoint checkpoint // as last written
	slots      *sidefile.Slots
	payload    []byte
}

// write stores c without waiting for the disk, which only a rising mark allows.
func (f *checkpointFile) write(c checkpoint) error {
	if c == f.checkpoint {
		return nil
	}
	return f.slots.Write(f.encode(c))
}

func (f *checkpointFile) sync() error { return f.slots.Sync() }

// commit stores c so that nothing older can come back.
func (f *checkpointFile) commit(c checkpoint) error { return f.slots.Commit(f.encode(c)) }

func (f *checkpointFile) encode(c checkpoint) []byte {
	f.checkpoint = c
	f.payload = sidefile.Encode(f.payload[:0], &f.checkpoint)
	return f.payload
}

// mirror copies a synced checkpoint to the other slot, so that either can rot unharmed.
func (f *checkpointFile) mirror() error { return f.slots.Write(f.encode(f.checkpoint)) }
