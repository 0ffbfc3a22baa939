package read_test

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// source is a log that changes only when a test publishes a snapshot.
type source struct {
	snapshot.Source
	disk      *sim.Disk
	current   *snapshot.Current
	onRefresh func(afterFailure bool)
}

func (s *source) Current() *snapshot.Current { return s.current }

func (s *source) Holds(*snapshot.Snapshot) bool { return false }

func (s *source) Refresh(afterFailure bool) error {
	if s.onRefresh != nil {
		s.onRefresh(afterFailure)
	}
	return nil
}

// newLog returns a log with each batch in a segment of its own.
func newLog(t *testing.T, batches ...log.Batch) (*read.Log, *source) {
	src := &source{disk: sim.New().Use(t), current: snapshot.NewCurrent()}
	dir := &segment.Dir{Path: src.disk.Path()}
	src.current.Update(func(s *snapshot.Snapshot) {
		for offset, batch := range batches {
			seg, err := dir.Create(int64(offset), 0)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, seg.Close()) })
			batch.SetBaseOffset(int64(offset))
			require.NoError(t, seg.Append(batch, &segment.Limits{Bytes: 1000, IndexBytes: 1000}, 1000))
			s.Segments = append(s.Segments, seg)
		}
		s.Epoch = s.Epoch.Next(0, 0, int64(len(batches)))
	})
	return read.New(src, nil, dir), src
}

func encode(t *testing.T, record log.Record) log.Batch {
	batch, err := (&log.Encoding{MaxSize: 1000}).Encode(nil, []log.Record{record})
	require.NoError(t, err)
	return batch
}

func plain(t *testing.T) log.Batch { return encode(t, log.Record{Value: []byte("value")}) }

func truncateAt(point int64) func(*snapshot.Snapshot) {
	return func(s *snapshot.Snapshot) { s.Epoch = s.Epoch.Next(1, point, point) }
}

// firstOffset has each way to find the first record of a log.
var firstOffset = map[string]func(context.Context, *read.Log, *snapshot.Snapshot) (int64, error){
	"Get": func(ctx context.Context, l *read.Log, _ *snapshot.Snapshot) (int64, error) {
		record, err := l.Get(ctx, 0)
		return record.Offset, err
	},
	"OffsetAt": func(ctx context.Context, l *read.Log, _ *snapshot.Snapshot) (int64, error) {
		return l.OffsetAt(ctx, time.UnixMilli(0))
	},
	"Read": func(ctx context.Context, l *read.Log, s *snapshot.Snapshot) (int64, error) {
		r := l.NewReader(s, read.Earliest, read.Options{MaxRecords: 1})
		_, err := r.Read(ctx)
		return r.Offset() - 1, err
	},
}

func TestABrokenBatchIsDamageUnlessItWasDropped(t *testing.T) {
	for name, find := range firstOffset {
		t.Run(name, func(t *testing.T) {
			l, src := newLog(t, plain(t), plain(t))
			src.disk.Rot(src.disk.Path("00000000000000000000.log"), plain(t).Size()-2, 1) // in the value
			_, err := find(t.Context(), l, src.current.Load())
			require.ErrorIs(t, err, log.ErrCorrupt)

			src.onRefresh = func(afterFailure bool) {
				if afterFailure {
					src.current.Update(func(s *snapshot.Snapshot) { s.Start = 1 })
				}
			}
			offset, err := find(t.Context(), l, src.current.Load())
			if name == "Get" {
				require.ErrorIs(t, err, errs.ErrOutOfRange)
				return
			}
			require.NoError(t, err)
			require.EqualValues(t, 1, offset)
		})
	}
}

func TestAReaderThatHasPassedATruncationGetsErrTruncated(t *testing.T) {
	for point, wantErr := range map[int64]error{0: errs.ErrTruncated, 1: io.EOF, 2: nil} {
		l, src := newLog(t, plain(t), plain(t), plain(t))
		r := l.NewReader(src.current.Load(), read.Earliest, read.Options{MaxRecords: 1})
		_, err := r.Read(t.Context())
		require.NoError(t, err)
		src.current.Update(truncateAt(point))
		_, err = r.Read(t.Context())
		require.ErrorIs(t, err, wantErr, "truncated at %d", point)
	}
}

func TestOnlyCommittedTransactionsAreReturned(t *testing.T) {
	// The bits of a batch's attributes, and the types of a marker, in Kafka's format.
	const transactional, control, abort, commit = 0x10, 0x20, 0, 1
	from := func(producer uint64, attributes uint16, batch log.Batch) log.Batch {
		const crcAt, attributesAt, producerAt = 17, 21, 43
		binary.BigEndian.PutUint16(batch[attributesAt:], attributes)
		binary.BigEndian.PutUint64(batch[producerAt:], producer)
		binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
		return batch
	}
	data := func(producer uint64) log.Batch { return from(producer, transactional, plain(t)) }
	marker := func(producer uint64, kind byte) log.Batch {
		return from(producer, transactional|control, encode(t, log.Record{Key: []byte{0, 0, 0, kind}}))
	}
	for name, test := range map[string]struct {
		batches []log.Batch
		want    []int64
	}{
		"committed":              {[]log.Batch{data(1), marker(1, commit), plain(t)}, []int64{0, 2}},
		"aborted":                {[]log.Batch{data(1), marker(1, abort), plain(t)}, []int64{2}},
		"never ended":            {[]log.Batch{data(1), plain(t)}, []int64{1}},
		"aborted, then repeated": {[]log.Batch{data(1), marker(1, abort), data(1), marker(1, commit)}, []int64{2}},
		"two producers":          {[]log.Batch{data(1), data(2), marker(2, commit), marker(1, abort)}, []int64{1}},
	} {
		t.Run(name, func(t *testing.T) {
			l, src := newLog(t, test.batches...)
			var got []int64
			for record, err := range l.Records(t.Context(), src.current.Load(), read.Earliest, false, func(err error) error { return err }) {
				require.NoError(t, err)
				got = append(got, record.Offset)
			}
			require.Equal(t, test.want, got)
			for offset := range int64(len(test.batches)) {
				_, err := l.Get(t.Context(), offset)
				require.Equal(t, !slices.Contains(test.want, offset), errors.Is(err, errs.ErrNotFound), "Get(%d): %v", offset, err)
			}
		})
	}
}
