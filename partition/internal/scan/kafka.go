package scan

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// A directory with none of seglog's side files is not yet adopted: Kafka wrote it, or it
// is new. It is scanned under a checkpoint inferred from its files, and a writer adopts it
// by storing that checkpoint.

// ErrNoLog is the error for a directory that has no .log.
var ErrNoLog = fmt.Errorf("there is no log here, and one was expected; check the path and the mount: %w", fs.ErrNotExist)

// InferCheckpoint makes a checkpoint, with a new identity, for a directory that has none.
// Its synced position is after the last whole batch.
func InferCheckpoint(dir *segment.Dir, l meta.Listing, now int64) (meta.Checkpoint, error) {
	c := meta.Checkpoint{ID: meta.NewID(), GapFreeFrom: math.MaxInt64, FirstAppend: log.NoTime, LastWrite: max(now, 0)}
	logs := l.Bases(segment.Log)
	if len(logs) == 0 {
		return c, ErrNoLog
	}
	last := logs[len(logs)-1]
	end, err := dir.LastBatch(last)
	if err != nil {
		return c, ExplainLegacy(err)
	}
	c.Synced, c.NoTransactionsFrom = meta.Position{Segment: last, Position: end}, end.Offset

	start, err := brokerOffset(meta.Root(dir), "log-start-offset-checkpoint")
	if err != nil {
		return c, err
	}
	c.Start = max(start, logs[0])
	if c.Start > end.Offset {
		return c, sidefile.Corrupt(dir.File(last, segment.Log),
			fmt.Sprintf("the log ends at offset %d, below the start of %d in log-start-offset-checkpoint", end.Offset, start))
	}
	return c, nil
}

// completeInferred fills in the parts of an inferred checkpoint that depend on the segments.
func (r *Result) completeInferred() error {
	c, active := &r.Checkpoint, r.Tail[0]
	info, err := meta.SegmentFile(r.Dir, active.Base(), segment.Log).Stat()
	if err != nil {
		return err
	}
	c.GapFreeFrom = 0
	c.LastWrite = max(0, min(c.LastWrite, info.ModTime.UnixMilli()))
	c.NoTransactionsFrom = r.End() // a running broker may have appended since InferCheckpoint
	if active.End().Byte > 0 {
		c.FirstAppend = c.LastWrite
	}
	for _, seg := range r.Segments() {
		if err := ExplainLegacy(seg.Damage()); errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		if seg.Info().Gaps {
			c.GapFreeFrom = seg.End().Offset
		}
		c.LastWrite = max(c.LastWrite, seg.AppendTime())
		if seg != active {
			c.LastWrite = max(c.LastWrite, seg.Info().WrittenAt)
		}
	}
	active.Touch(c.LastWrite, false)
	return nil
}

// ExplainLegacy turns apparent damage that is really one of Kafka's old message formats
// into errors.ErrUnsupported. It returns any other error as it is.
func ExplainLegacy(err error) error {
	if damage, ok := errors.AsType[*log.CorruptError](err); ok && damage.Legacy {
		return fmt.Errorf("%s at byte %d: %s, so this is a message format from before v2 (Kafka 0.11); "+
			"have Kafka copy the records to a new topic, and open that: %w", damage.Path, damage.Position, damage.Reason, errors.ErrUnsupported)
	}
	return err
}

// CheckRecoveryPoint reports damage if a log that is not yet adopted ends below the offset
// that Kafka had synced. What is broken there must not be removed as a torn tail.
func (r *Result) CheckRecoveryPoint() error {
	synced, err := brokerOffset(meta.Root(r.Dir), "recovery-point-offset-checkpoint")
	end := r.Checkpoint.Synced
	isNew := end.Position == log.Position{}
	if err == nil && end.Offset < synced && !isNew {
		return &log.CorruptError{
			Path: r.Dir.File(end.Segment, segment.Log), Position: end.Byte, Offset: end.Offset,
			Reason: fmt.Sprintf("the log ends here, but Kafka had synced it up to offset %d", synced),
		}
	}
	return err
}

// brokerOffset returns the partition's entry in one of the checkpoint files that a broker
// keeps in the parent directory, or 0 if there is none.
func brokerOffset(dir vfs.Path, name string) (int64, error) {
	path := dir.Parent().Join(name)
	text, err := path.ReadFile()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if len(text) == 0 {
		return 0, nil
	}
	// The file has a version, a count, and that many of: topic, partition, offset.
	fields := strings.Fields(string(text))
	if len(fields)%3 != 2 || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/3) {
		return 0, sidefile.Corrupt(path.String(), "it is not a checkpoint file of Kafka's version 0")
	}
	for entry := range slices.Chunk(fields[2:], 3) {
		if entry[0]+"-"+entry[1] == dir.Base() {
			offset, err := strconv.ParseInt(entry[2], 10, 64)
			if err != nil {
				return 0, sidefile.Corrupt(path.String(), err.Error())
			}
			return offset, nil
		}
	}
	return 0, nil
}

// CheckNoBroker fails if a Kafka broker is using dir, or stopped in the middle of compacting it.
func CheckNoBroker(dir vfs.Path, l meta.Listing) error {
	if swaps := l.EndingIn(".swap"); len(swaps) > 0 {
		return fmt.Errorf("%s shows that Kafka stopped while compacting; start the broker and stop it cleanly, or open read-only", swaps[0])
	}
	// Other programs also lock a file named .lock, so test it only where a broker is likely.
	parent := dir.Parent()
	inBrokerDir, _ := parent.Join("meta.properties").Exists()
	writtenByKafka := !l.Adopted() && len(l.Bases(segment.Log)) > 0
	if !inBrokerDir && !writtenByKafka {
		return nil
	}
	running, err := BrokerRuns(dir)
	if running {
		return &vfs.HeldError{Holder: "a Kafka broker, which holds the lock of " + parent.String()}
	}
	return err
}

// BrokerRuns reports whether the lock that a Kafka broker takes on the parent of dir is held.
func BrokerRuns(dir vfs.Path) (bool, error) {
	return dir.Parent().Join(".lock").Locked()
}
