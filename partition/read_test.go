package partition_test

import (
	"context"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestOutOfRange(t *testing.T) {
	p := open(t, filled(t, t.TempDir(), 25), Options{})
	require.NoError(t, p.DeleteBefore(12))
	for _, offset := range []int64{-1, -2, 11, 26} {
		_, err := collect(p, offset)
		require.Equal(t, partition.RangeError{Offset: offset, StartOffset: 12, EndOffset: 25}, *requireAs[*partition.RangeError](t, err))
	}
	for _, offset := range []int64{25, partition.Latest} {
		records, err := collect(p, offset)
		require.NoError(t, err)
		require.Empty(t, records)
		_, err = p.Get(t.Context(), offset)
		require.ErrorIs(t, err, partition.ErrOutOfRange)
	}
	require.ErrorIs(t, p.DeleteBefore(26), partition.ErrOutOfRange)
	require.ErrorIs(t, p.DeleteBefore(-1), partition.ErrOutOfRange)
	require.ErrorIs(t, p.TruncateFrom(11), partition.ErrOutOfRange)
	require.NoError(t, p.DeleteBefore(3))
	require.NoError(t, p.TruncateFrom(26))
	requireFilled(t, p, 12, 25)
}

func TestChangesFromInsideTheLoop(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*partition.Partition, context.CancelFunc) error
		end    int64
		want   error
	}{
		"append":          {func(p *partition.Partition, _ context.CancelFunc) error { return p.AppendAt(25, Record{}) }, 25, nil},
		"roll":            {func(p *partition.Partition, _ context.CancelFunc) error { return p.Roll() }, 25, nil},
		"delete behind":   {func(p *partition.Partition, _ context.CancelFunc) error { return p.DeleteBefore(13) }, 25, nil},
		"delete ahead":    {func(p *partition.Partition, _ context.CancelFunc) error { return p.DeleteBefore(14) }, 13, partition.ErrOutOfRange},
		"truncate behind": {func(p *partition.Partition, _ context.CancelFunc) error { return p.TruncateFrom(12) }, 13, partition.ErrTruncated},
		"close":           {func(p *partition.Partition, _ context.CancelFunc) error { return p.Close() }, 13, partition.ErrClosed},
		"cancel":          {func(_ *partition.Partition, cancel context.CancelFunc) error { cancel(); return nil }, 13, context.Canceled},
		"truncate ahead": {func(p *partition.Partition, _ context.CancelFunc) error {
			require.NoError(t, p.TruncateFrom(15))
			return p.AppendAt(15, Record{Value: []byte("another history")})
		}, 15, nil},
	} {
		t.Run(name, func(t *testing.T) {
			p := open(t, filled(t, sim.New().Use(t).Path("log"), 25), Options{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var records []Record
			var last error
			for r, err := range p.Records(ctx, 0) {
				last = err
				if err == nil {
					records = append(records, r)
				}
				if r.Offset == 12 {
					require.NoError(t, c.change(p, cancel))
				}
			}
			require.ErrorIs(t, last, c.want)
			requireValues(t, records, 0, c.end)
		})
	}
}

func TestParkedFollowersWake(t *testing.T) {
	for name, c := range map[string]struct {
		event func(writer, followed *partition.Partition, cancel func()) error
		want  error
	}{
		"append":   {func(w, _ *partition.Partition, _ func()) error { return w.AppendAt(5, Record{Value: value(5)}) }, nil},
		"truncate": {func(w, _ *partition.Partition, _ func()) error { return w.TruncateFrom(4) }, partition.ErrTruncated},
		"cancel":   {func(_, _ *partition.Partition, cancel func()) error { cancel(); return nil }, context.Canceled},
		"close":    {func(_, f *partition.Partition, _ func()) error { return f.Close() }, partition.ErrClosed},
	} {
		for _, readOnly := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				inEachMode(t, func(t *testing.T, opts Options) {
					synctest.Test(t, func(t *testing.T) {
						dir := filled(t, sim.New().Use(t).Path("log"), 5)
						writer := open(t, dir, opts)
						followed := writer
						if readOnly {
							followed = open(t, dir, Options{ReadOnly: true})
						}
						ctx, cancel := context.WithCancel(t.Context())
						defer cancel()
						woken := make(chan error)
						for range 3 {
							go func() {
								for r, err := range followed.Follow(ctx, partition.Latest) {
									if err == nil && !sameRecord(r, Record{Offset: 5, Time: r.Time, Value: value(5)}) {
										err = io.ErrNoProgress
									}
									woken <- err
									return
								}
							}()
						}
						synctest.Wait()
						require.NoError(t, writer.Roll()) // which wakes them for nothing
						synctest.Wait()
						require.NoError(t, c.event(writer, followed, cancel))
						for range 3 {
							require.ErrorIs(t, <-woken, c.want)
						}
					})
				})
			})
		}
	}
}

func TestReaderNeverMixesTruncationEpochs(t *testing.T) {
	for _, truncations := range []int{1, 20} {
		dir := filled(t, sim.New().Use(t).Path("log"), 25)
		p := open(t, dir, Options{})
		var readers []*partition.Reader
		for _, p := range []*partition.Partition{p, open(t, dir, Options{ReadOnly: true})} {
			r, err := p.NewReader(0, partition.ReaderOptions{MaxRecords: 8})
			require.NoError(t, err)
			_, err = r.Read(t.Context())
			require.NoError(t, err)
			readers = append(readers, r)
		}
		require.NoError(t, p.TruncateFrom(7))
		for range truncations - 1 {
			fill(t, p, 10)
			require.NoError(t, p.TruncateFrom(12))
		}
		fill(t, p, 30)
		for _, r := range readers {
			_, err := r.Read(t.Context())
			require.LessOrEqual(t, requireAs[*partition.TruncatedError](t, err).Cut, int64(7))
		}
		require.ErrorIs(t, readers[0].Commit("stale"), partition.ErrTruncated)
	}
}

func TestReaderBounds(t *testing.T) {
	for _, codec := range []string{"uncompressed", "lz4"} {
		p := open(t, t.TempDir(), Options{Properties: map[string]string{"compression.type": codec}})
		for offset := int64(0); offset < 24; offset += 3 {
			require.NoError(t, p.AppendAt(offset, Record{Value: value(offset)}, Record{Value: value(offset + 1)}, Record{Value: value(offset + 2)}))
		}
		size := len(value(0))
		for opts, most := range map[*partition.ReaderOptions]int{
			{}: 24, {MaxRecords: 5}: 5, {MaxBytes: 5*size - 1}: 4, {MaxBytes: 1}: 1,
			{MaxRecords: 5, ReuseBuffers: true}: 5, {MaxBytes: 2 * size, ReuseBuffers: true}: 2,
		} {
			r, err := p.NewReader(partition.Earliest, *opts)
			require.NoError(t, err)
			for largest := 0; ; {
				from := r.Offset()
				records, err := r.Read(t.Context())
				if err == io.EOF { //nolint:errorlint // io.EOF must not be wrapped
					require.Equal(t, []int{24, most}, []int{int(from), largest}, "%+v", opts)
					break
				}
				require.NoError(t, err)
				requireValues(t, records, from, r.Offset())
				largest = max(largest, len(records))
			}
		}
	}
}

func TestAutoOffsetReset(t *testing.T) {
	p := open(t, filled(t, t.TempDir(), 25), Options{})
	require.NoError(t, p.DeleteBefore(12))
	read := func(from int64, reset partition.OffsetReset) ([]Record, []partition.Range, error) {
		r, err := p.NewReader(from, partition.ReaderOptions{AutoOffsetReset: reset, MaxRecords: 1})
		if err != nil {
			return nil, nil, err
		}
		records, err := r.Read(t.Context())
		return records, r.Missed(), err
	}
	records, missed, err := read(3, partition.ResetEarliest)
	require.NoError(t, err)
	requireValues(t, records, 12, 13)
	require.Equal(t, []partition.Range{{From: 3, To: 12}}, missed)

	_, missed, err = read(3, partition.ResetLatest)
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, []partition.Range{{From: 3, To: 25}}, missed)

	records, missed, err = read(99, partition.ResetEarliest)
	require.NoError(t, err)
	requireValues(t, records, 12, 13)
	require.Empty(t, missed)

	_, _, err = read(3, partition.ResetNone)
	require.ErrorIs(t, err, partition.ErrOutOfRange)
	_, _, err = read(3, "smallest")
	require.ErrorIs(t, err, partition.ErrSetting)
}

func TestRecordsBelongToTheCaller(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.SegmentBytes = 100 * batchSize
		p := open(t, t.TempDir(), opts)
		fill(t, p, 150)
		require.NoError(t, p.Alter(map[string]string{"compression.type": "snappy"}))
		fill(t, p, 150)
		kept := readAll(t, p)
		var got []Record
		for _, r := range kept {
			_ = append(r.Value, "must not reach a neighbour, however far away it is in the buffer that they were read into"...)
			record, err := p.Get(t.Context(), r.Offset)
			require.NoError(t, err)
			got = append(got, record)
		}
		require.NoError(t, p.DeleteBefore(300))
		require.NoError(t, p.Close())
		requireValues(t, kept, 0, 300)
		requireValues(t, got, 0, 300)
	})
}

func TestSeekByTimeEqualsALinearScan(t *testing.T) {
	dir, m := sim.New().Use(t).Path("log"), newModel()
	opts := Options{SegmentBytes: 1000, Properties: map[string]string{"index.interval.bytes": "150"}}
	p, random := open(t, dir, opts), rand.New(rand.NewPCG(1, 1))
	times := []int{100, 50, 300, 200, 300, 300}
	for range 150 {
		times = append(times, 250+len(times)+random.IntN(60))
	}
	times[90] = int(60 * day / time.Second)
	for _, seconds := range times {
		batch := []Record{{Time: epoch.Add(time.Duration(seconds) * time.Second)}}
		require.NoError(t, p.AppendAt(m.end, batch...))
		m.append(batch)
	}
	for _, m.start = range []int64{0, 3, 92} {
		require.NoError(t, p.DeleteBefore(m.start))
		p = reopen(t, p, dir, opts)
		for _, r := range m.records {
			for _, d := range []time.Duration{-time.Millisecond, 0, time.Microsecond} {
				require.NoError(t, m.checkLookups(p, r.Offset, r.Time.Add(d)))
			}
		}
		for _, at := range []time.Time{{}, time.Unix(-5, 0), time.Unix(1<<60, 0)} {
			require.NoError(t, m.checkLookups(p, 0, at))
		}
	}
}

func TestReaderFromEarliestJumpsOnlyAtFirst(t *testing.T) {
	p := open(t, t.TempDir(), Options{})
	r, err := p.NewReader(partition.Earliest, partition.ReaderOptions{})
	require.NoError(t, err)
	_, err = r.Read(t.Context())
	require.ErrorIs(t, err, io.EOF)
	fill(t, p, 10)
	require.NoError(t, p.DeleteBefore(5))
	_, err = r.Read(t.Context())
	require.ErrorIs(t, err, partition.ErrOutOfRange)
}

// A read that fails through the mapping is made again by system call, so only then is one failure harmless.
func TestNoMappedReads(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		for _, opts.NoMappedReads = range []bool{false, true} {
			disk := sim.New().Use(t)
			opts.SegmentBytes = 20_000
			p := open(t, disk.Path("log"), opts)
			fill(t, p, 300)
			require.NoError(t, p.Sync()) // a segment is not mapped while it is being sealed
			var armed atomic.Bool
			disk.SetHook(func(op sim.Op) error {
				if op.Kind == sim.Read && strings.HasSuffix(op.Path, ".log") && armed.Swap(false) {
					return syscall.EIO
				}
				return nil
			})
			for range 2 {
				requireFilled(t, p, 0, 300)
				for _, offset := range []int64{0, 299} {
					armed.Store(true)
					_, err := serving.Partition(p).ReadBatches(t.Context(), make([]byte, 1000), offset)
					isMapped := !opts.NoMappedReads && strconv.IntSize == 64
					require.Equal(t, isMapped, err == nil, "offset %d: %v", offset, err)
				}
				p = reopen(t, p, disk.Path("log"), opts)
			}
		}
	})
}
