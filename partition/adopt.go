package partition

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// A directory with none of seglog's files is foreign: Kafka wrote it, or it is
// new. It is surveyed under a checkpoint made up from what is there, and adopted
// by storing that checkpoint.

var errNoLog = fmt.Errorf("there is no log here, and one was expected; check the path and the mount: %w", fs.ErrNotExist)

func (p *Partition) foreignCheckpoint(l listing) (checkpoint, error) {
	c := checkpoint{ID: newID(), DenseFrom: math.MaxInt64, FirstAppend: log.NoTime, LastWrite: max(p.now(), 0)}
	logs := l.logs()
	if len(logs) == 0 {
		return c, errNoLog
	}
	last := logs[len(logs)-1]
	end, err := p.dir.LastBatch(last)
	if err != nil {
		return c, refuseLegacy(err)
	}
	c.Mark, c.OwnFrom = mark{last, end}, end.Offset

	start, err := kafkaOffset(p.dir.Path, "log-start-offset-checkpoint")
	if err != nil {
		return c, err
	}
	if c.Start = max(start, logs[0]); c.Start > end.Offset {
		return c, sidefile.Corrupt(p.dir.File(last, segment.Log),
			fmt.Sprintf("the log ends at offset %d, below the start of %d in log-start-offset-checkpoint", end.Offset, start))
	}
	return c, nil
}

func newID() (id [16]byte) {
	_, _ = rand.Read(id[:]) // cannot fail
	return id
}

// refuseLegacy turns damage that is really one of Kafka's old formats into that.
func refuseLegacy(err error) error {
	if damage, ok := errors.AsType[*CorruptError](err); ok && damage.Legacy {
		return fmt.Errorf("%s at byte %d: %s, so this is a message format from before v2 (Kafka 0.11); "+
			"have Kafka copy the records to a new topic, and open that: %w", damage.Path, damage.Position, damage.Reason, errors.ErrUnsupported)
	}
	return err
}

// kafkaOffset returns the partition's entry in one of the checkpoint files that a
// broker keeps in the parent directory, or 0.
func kafkaOffset(dir, name string) (int64, error) {
	path := filepath.Join(filepath.Dir(dir), name)
	text, err := vfs.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	// A version, a count, and that many of: topic, partition, offset.
	fields := strings.Fields(string(text))
	if len(fields)%3 != 2 || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/3) {
		return 0, sidefile.Corrupt(path, "it is not a checkpoint file of Kafka's version 0")
	}
	for entry := fields[2:]; len(entry) > 0; entry = entry[3:] {
		if entry[0]+"-"+entry[1] == filepath.Base(dir) {
			offset, err := strconv.ParseInt(entry[2], 10, 64)
			if err != nil {
				return 0, sidefile.Corrupt(path, err.Error())
			}
			return offset, nil
		}
	}
	return 0, nil
}

// checkNoBroker refuses to write where Kafka is at work, or left work half done.
func (p *Partition) checkNoBroker(l listing) error {
	if swaps := l.endingIn(".swap"); len(swaps) > 0 {
		return fmt.Errorf("%s shows that Kafka stopped while compacting; start the broker and stop it cleanly, or open read-only", swaps[0])
	}
	// Other programs have a .lock too, so ask only where a broker is likely.
	parent := filepath.Dir(p.dir.Path)
	if isBrokers, _ := vfs.Exists(filepath.Join(parent, "meta.properties")); !isBrokers && (l.isOurs() || len(l.logs()) == 0) {
		return nil
	}
	running, err := p.brokerRuns()
	if running {
		return &LockedError{Holder: "a Kafka broker, which holds the lock of " + parent}
	}
	return err
}

func (p *Partition) brokerRuns() (bool, error) {
	path := filepath.Join(filepath.Dir(p.dir.Path), ".lock")
	return vfs.At(path).Locked(path)
}

// checkForeign completes the made-up checkpoint from the surveyed segments.
func (p *Partition) checkForeign(s *survey) error {
	c, active := &s.checkpoint, s.tail[0]
	info, err := vfs.Stat(p.dir.File(active.Base(), segment.Log))
	if err != nil {
		return err
	}
	c.DenseFrom, c.LastWrite = 0, max(0, min(c.LastWrite, info.ModTime.UnixMilli()))
	c.OwnFrom = s.end() // a running broker may have appended since the checkpoint was made up
	if active.End().Byte > 0 {
		c.FirstAppend = c.LastWrite
	}
	for _, seg := range s.segments() {
		if err := refuseLegacy(seg.Damage()); errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		if seg.Info().Gaps {
			c.DenseFrom = seg.End().Offset
		}
		if c.LastWrite = max(c.LastWrite, seg.AppendTime()); seg != active {
			c.LastWrite = max(c.LastWrite, seg.Info().WrittenAt)
		}
	}
	active.Touch(c.LastWrite, false)
	return nil
}

// checkRecoveryPoint refuses to take for a torn tail what Kafka had synced.
func (p *Partition) checkRecoveryPoint(s *survey) error {
	synced, err := kafkaOffset(p.dir.Path, "recovery-point-offset-checkpoint")
	if m := s.checkpoint.Mark; err == nil && m.Offset < synced && m.Offset+m.Byte > 0 {
		return &CorruptError{
			Path: p.dir.File(m.Segment, segment.Log), Position: m.Byte, Offset: m.Offset,
			Reason: fmt.Sprintf("the log ends here, but Kafka had synced it up to offset %d", synced),
		}
	}
	return err
}

// adopt stores the checkpoint of a foreign directory, once all that it covers is durable.
func (p *Partition) adopt(s *survey) error {
	for _, seg := range s.sealed {
		if err := seg.Settle(); err != nil {
			return err
		}
	}
	return p.createCheckpoint(s.checkpoint)
}

func (p *Partition) createCheckpoint(c checkpoint) error {
	if err := checkpointKind.CreateSlots(p.path(checkpointName), sidefile.Encode(nil, &c)); err != nil {
		return err
	}
	return p.syncer.dir.Sync()
}
