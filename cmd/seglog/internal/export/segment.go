package export

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

var errCannotCopy = errors.New("the segment cannot be copied as it is")

// exportSegment copies a segment byte for byte where it can. Otherwise it re-encodes
// the records that a Reader returns.
func exportSegment(ctx context.Context, from *partition.Partition, s partition.Segment, offsets partition.Range, to segment.Dir) error {
	err := errCannotCopy
	if offsets == (partition.Range{From: s.BaseOffset, To: s.NextOffset}) {
		err = writeFile(to.File(offsets.From, segment.Log), func(w io.Writer) error { return copyBatches(ctx, w, from, s) })
	}
	if !errors.Is(err, errCannotCopy) {
		return err
	}
	for err = nil; err == nil && offsets.From < offsets.To; {
		err = writeFile(to.File(offsets.From, segment.Log), func(w io.Writer) (err error) {
			offsets.From, err = encodeRecords(ctx, w, from, offsets)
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

// copyBatches copies a segment whose batches are whole, and cover its last offset.
func copyBatches(ctx context.Context, w io.Writer, from *partition.Partition, s partition.Segment) error {
	buf := make([]byte, 1<<20)
	for next := s.BaseOffset; next < s.NextOffset; {
		batches, err := serving.Partition(from).ReadBatches(ctx, buf, next)
		if err != nil {
			return err
		} else if len(batches) == 0 {
			return errCannotCopy
		}
		for rest := batches; len(rest) > 0; {
			var b log.Batch
			b, rest = log.First(rest)
			if b.BaseOffset() < next || b.NextOffset() > s.NextOffset || hasEpochOrProducer(b) {
				return errCannotCopy
			}
			next = b.NextOffset()
		}
		if _, err := w.Write(batches); err != nil {
			return err
		}
	}
	return nil
}

// hasEpochOrProducer reports whether a batch has a leader epoch or a producer ID, as
// one that another Kafka cluster wrote may. The new cluster assigns those numbers again,
// and would drop a new producer's records as duplicates.
func hasEpochOrProducer(b log.Batch) bool {
	var header kmsg.RecordBatch
	_ = header.ReadFrom(b) // cannot fail: ReadBatches has checked the batch's length
	return header.PartitionLeaderEpoch != 0 || header.ProducerID != -1
}
