package export

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

var errCannotCopy = errors.New("the segment cannot be copied as it is")

// exportSegment copies a segment byte for byte where it can. Otherwise it re-encodes
// the records that a Reader returns. If the segment is damaged, the Reader reports how.
func exportSegment(ctx context.Context, from Source, s partition.Segment, offsets partition.Range, to segment.Dir) error {
	err := errCannotCopy
	if offsets == (partition.Range{From: s.BaseOffset, To: s.NextOffset}) {
		err = writeFile(to.File(offsets.From, segment.Log), func(w io.Writer) error { return copyBatches(ctx, w, from, s) })
	}
	if !errors.Is(err, errCannotCopy) {
		return err
	}
	for err = nil; err == nil && offsets.From < offsets.To; {
		err = writeFile(to.File(offsets.From, segment.Log), func(w io.Writer) (err error) {
			offsets.From, err = encodeRecords(ctx, w, from.Partition, offsets)
			return err
		})
	}
	return err
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := vfs.At(path).Open(os.O_RDWR | os.O_CREATE)
	if err != nil {
		return err
	}
	to := io.NewOffsetWriter(file, 0)
	w := bufio.NewWriterSize(to, 1<<20)
	err = errors.Join(write(w), w.Flush())
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	// Kafka dates a segment that has no records by its file, and a look-up by an earlier time would end there.
	if size, _ := to.Seek(0, io.SeekCurrent); err == nil && size == log.HeaderSize {
		err = vfs.At(path).SetModTime(time.Unix(0, 0))
	}
	if err != nil {
		return errors.Join(err, vfs.At(path).Remove())
	}
	return nil
}

// copyBatches copies a local segment whose batches are whole.
func copyBatches(ctx context.Context, w io.Writer, from Source, s partition.Segment) error {
	file, err := log.Open((&segment.Dir{Path: from.Dir}).File(s.BaseOffset, segment.Log))
	if err != nil {
		return errCannotCopy
	}
	defer file.Close()
	buf, at, hasGaps := make([]byte, 1<<20), log.Position{Offset: s.BaseOffset}, false
	for at.Byte < s.Bytes {
		batches, _, err := file.Read(buf, at, s.Bytes)
		if err != nil {
			return errCannotCopy
		}
		for rest := batches; len(rest) > 0; {
			var b log.Batch
			b, rest = log.First(rest)
			if b.BaseOffset() < at.Offset || hasEpochOrProducer(b) {
				return errCannotCopy
			}
			hasGaps = hasGaps || b.BaseOffset() > at.Offset
			at = log.Position{Byte: at.Byte + b.Size(), Offset: b.NextOffset()}
		}
		if _, err := w.Write(batches); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	if at.Offset != s.NextOffset {
		return errCannotCopy
	}
	if hasGaps {
		return checkGaps(ctx, from.Partition, s)
	}
	return nil
}

// checkGaps reads a segment's records. No CRC covers a batch's base offset, so a damaged one
// looks like a gap. A Reader can tell the two apart, by the index.
func checkGaps(ctx context.Context, p *partition.Partition, s partition.Segment) error {
	reader, err := p.NewReader(s.BaseOffset, partition.ReaderOptions{ReuseBuffers: true})
	for err == nil && reader.Offset() < s.NextOffset {
		_, err = reader.Read(ctx)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// hasEpochOrProducer reports whether a batch has a leader epoch or a producer ID, as
// one that another Kafka cluster wrote may. The new cluster assigns those numbers again,
// and would drop a new producer's records as duplicates.
func hasEpochOrProducer(b log.Batch) bool {
	var header kmsg.RecordBatch
	_ = header.ReadFrom(b) // cannot fail: log.File.Read has checked the batch's length
	return header.PartitionLeaderEpoch != 0 || header.ProducerID != -1
}
