package partition_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

func TestResetIsATruncationOfEveryRecord(t *testing.T) {
	for _, offset := range []int64{0, 10, 15, 20, 25, 1 << 50} {
		t.Run(fmt.Sprint(offset), func(t *testing.T) {
			dir := filled(t, sim.New().Use(t).Path("log"), 25)
			p, watcher := open(t, dir, Options{}), open(t, dir, Options{ReadOnly: true})
			require.NoError(t, p.CommitCursor("reader", 18))
			var readers []*partition.Reader
			for _, source := range []*partition.Partition{p, watcher} {
				reader, err := source.NewReader(5, partition.ReaderOptions{})
				require.NoError(t, err)
				_, err = reader.Read(t.Context())
				require.NoError(t, err)
				readers = append(readers, reader)
			}
			id := p.ID()

			require.NoError(t, p.ResetTo(offset))
			require.NotEqual(t, id, p.ID())
			require.Equal(t, p.ID(), watcher.ID())
			for _, reader := range readers {
				_, err := reader.Read(t.Context())
				require.ErrorIs(t, err, partition.ErrTruncated)
			}
			cursor, err := p.Cursor("reader")
			require.NoError(t, err)
			require.Equal(t, min(18, offset), cursor)
			require.Equal(t, []string{fmt.Sprintf("%020d.log", offset)}, names(t, dir, ".log"))

			id = p.ID()
			require.NoError(t, p.ResetTo(offset))
			require.Equal(t, id, p.ID(), "the log was already empty there")
			fill(t, p, 3)
			requireFilled(t, watcher, offset, offset+3)
			requireFilled(t, reopen(t, p, dir, Options{}), offset, offset+3)
		})
	}
}

func TestResetRefusesWhatItCannotDo(t *testing.T) {
	l := mostlyCold(t)
	for _, offset := range []int64{-1, partition.Earliest, partition.Latest} {
		require.ErrorIs(t, l.ResetTo(offset), partition.ErrOutOfRange)
	}
	require.ErrorIs(t, open(t, l.dir, Options{ReadOnly: true}).ResetTo(0), partition.ErrReadOnly)
	l.reopen(t, Options{})
	require.ErrorIs(t, l.ResetTo(0), partition.ErrUnavailable, "the store could not be told")
	l.reopen(t, l.opts)
	requireFilled(t, l.Partition, 0, 100)
}

func TestResetEmptiesTheStore(t *testing.T) {
	for _, offset := range []int64{0, 35, 500} {
		l := mostlyCold(t)
		require.NoError(t, l.ResetTo(offset))
		requireFilled(t, l.restore(t, "log-0"), offset, offset)
		runRetention(t, l.Partition)
		require.Empty(t, l.store.segments(t))
		fill(t, l.Partition, 45)
		runRetention(t, l.Partition)
		l.reopen(t, l.opts)
		requireFilled(t, l.Partition, offset, offset+45)
		requireFilled(t, l.restore(t, "log-0"), offset, offset+40)
	}
}

// downStore refuses every Put while it is down.
type downStore struct {
	tier.Store
	down atomic.Bool
}

func (s *downStore) Put(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	if s.down.Load() {
		return errors.New("the store is down")
	}
	return s.Store.Put(ctx, name, data, size)
}

func TestRepairKeepsTheRecordsAfterAResetThatTheStoreMissed(t *testing.T) {
	for _, offset := range []int64{0, 5, 12, 30} {
		t.Run(fmt.Sprint(offset), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := sim.New().Use(t)
				objects, err := tier.Dir(disk.Path("store"))
				require.NoError(t, err)
				dir, store := disk.Path("log"), &downStore{Store: objects}
				opts := Options{SegmentBytes: 4096, Tier: store, Properties: map[string]string{"local.retention.bytes": "1"}}
				p := open(t, dir, opts)
				appendSixty := func(key string) {
					for range 60 {
						_, err := p.Append(Record{Key: []byte(key), Value: make([]byte, 900)})
						require.NoError(t, err)
					}
				}
				appendSixty("old")
				require.NoError(t, p.DeleteBefore(10))
				runRetention(t, p)
				time.Sleep(time.Minute)

				store.down.Store(true)
				require.NoError(t, p.ResetTo(offset))
				appendSixty("new")
				require.NoError(t, p.Close())
				store.down.Store(false)
				require.NoError(t, vfs.At(disk.Path("log", "seglog.checkpoint")).Remove())
				_, err = partition.Repair(t.Context(), dir, partition.RepairOptions{Tier: store, TrustTier: true})
				require.NoError(t, err)

				p = open(t, dir, opts)
				runRetention(t, p) // it must not take the old objects for copies of the new segments
				for i := range int64(60) {
					r, err := p.Get(t.Context(), offset+i)
					require.NoError(t, err)
					require.Equal(t, "new", string(r.Key))
				}
			})
		})
	}
}
