package export

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"os"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

var errCannotCopy = errors.New("the segment cannot be copied as it is")

// splitBytes is the size at which a re-encoded segment rolls. Re-encoding does not
// compress, so one segment could otherwise reach 2 GiB, which Kafka cannot load.
var splitBytes = 1 << 30

// exportSegment copies a segment byte for byte where it can. Otherwise it re-encodes
// the records that a Reader returns. If the segment is damaged, the Reader reports how.
func exportSegment(ctx context.Context, from Source, s partition.Segment, offsets partition.Range, to segment.Dir) error {
	err := errCannotCopy
	if offsets == (partition.Range{From: s.BaseOffset, To: s.NextOffset}) {
		err = writeFile(to.File(offsets.From, segment.Log), func(w io.Writer) error { return copyBatches(ctx, w, from.Dir, s) })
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
	w := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), 1<<20)
	err = errors.Join(write(w), w.Flush())
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err != nil {
		return errors.Join(err, vfs.At(path).Remove())
	}
	return nil
}

// copyBatches copies a local segment whose batches are whole and have no gap between them.
func copyBatches(ctx context.Context, w io.Writer, dir string, s partition.Segment) error {
	file, err := log.Open((&segment.Dir{Path: dir}).File(s.BaseOffset, segment.Log))
	if err != nil {
		return errCannotCopy
	}
	defer file.Close()
	buf, at := make([]byte, 1<<20), log.Position{Offset: s.BaseOffset}
	for at.Byte < s.Bytes {
		batches, _, err := file.Read(buf, at, s.Bytes)
		if err != nil {
			return errCannotCopy
		}
		for rest := batches; len(rest) > 0; {
			var b log.Batch
			b, rest = log.First(rest)
			if b.BaseOffset() != at.Offset || hasEpochOrProducer(b) {
				return errCannotCopy
			}
			at = log.Position{Byte: at.Byte + b.Size(), Offset: b.NextOffset()}
		}
		if _, err := w.Write(batches); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	if at.Offset != s.NextOffset {
		return errCannotCopy
	}
	return nil
}

// hasEpochOrProducer reports whether a batch has a leader epoch or a producer ID, as
// one that another Kafka cluster wrote may. The new cluster assigns those numbers again,
// and would drop a new producer's records as duplicates.
func hasEpochOrProducer(b log.Batch) bool {
	var header kmsg.RecordBatch
	_ = header.ReadFrom(b) // cannot fail: log.File.Read has checked the batch's length
	return header.PartitionLeaderEpoch != 0 || header.ProducerID != -1
}

// encodeRecords writes a batch for each run of offsets that one read returns.
// It returns the offset at which the next file must start.
func encodeRecords(ctx context.Context, w io.Writer, p *partition.Partition, offsets partition.Range) (next int64, err error) {
	reader, err := p.NewReader(offsets.From, partition.ReaderOptions{ReuseBuffers: true, MaxBytes: 256 << 10})
	if err != nil {
		return 0, err
	}
	// Encoding.Now is 0, so a record that has no timestamp is dated 1970.
	encoding := log.Encoding{MaxSize: log.MaxBatchSize, Latest: math.MaxInt64}
	var batch log.Batch
	for size := 0; reader.Offset() < offsets.To; {
		if size >= splitBytes {
			return reader.Offset(), nil
		}
		records, err := reader.Read(ctx)
		if errors.Is(err, io.EOF) {
			return offsets.To, nil
		} else if err != nil {
			return 0, err
		}
		for len(records) > 0 && records[0].Offset < offsets.To {
			first, n := records[0].Offset, 1
			for n < len(records) && records[n].Offset == first+int64(n) && records[n].Offset < offsets.To {
				n++
			}
			batch, err = encoding.Encode(batch, records[:n])
			if err != nil {
				return 0, err
			}
			batch.SetBaseOffset(first)
			if _, err := w.Write(batch); err != nil {
				return 0, err
			}
			records, size = records[n:], size+len(batch)
		}
	}
	return offsets.To, nil
}
