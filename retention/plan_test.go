package retention_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

func TestPlanStorage(t *testing.T) {
	plan, err := retention.PlanStorage(retention.Workload{Rate: 2000, RecordBytes: 512, Retention: 7 * 24 * time.Hour})
	require.NoError(t, err)
	require.Equal(t, int64(619_315_200_000), plan.PayloadBytes)
	require.Equal(t, int64(577), plan.PayloadSegments)

	for _, bad := range []retention.Workload{
		{}, {Rate: math.NaN(), RecordBytes: 1, Retention: 1}, {Rate: math.Inf(1), RecordBytes: 1, Retention: 1},
		{Rate: 1e18, RecordBytes: 512, Retention: time.Hour}, {Rate: 1, RecordBytes: math.MaxInt64, Retention: 1},
	} {
		_, err := retention.PlanStorage(bad)
		require.Error(t, err, "%+v", bad)
	}
}

func TestPlanMatchesAWrittenLog(t *testing.T) {
	for _, shape := range [][2]int64{{512, 1}, {20, 100}, {9000, 2}} {
		w := retention.Workload{Rate: 100, RecordBytes: shape[0], Retention: 20 * time.Second, BatchRecords: shape[1], SegmentBytes: 256 << 10}
		plan, err := retention.PlanStorage(w)
		require.NoError(t, err)

		dir, now := sim.New().Use(t).Path("log"), time.Unix(1e9, 0)
		p, err := partition.Open(dir, partition.Options{
			SegmentBytes: w.SegmentBytes, SyncInterval: time.Hour,
			Clock: func() time.Time { return now },
		})
		require.NoError(t, err)
		batch := slices.Repeat([]partition.Record{{Value: make([]byte, w.RecordBytes)}}, int(w.BatchRecords))
		for i := range plan.Records / w.BatchRecords {
			batch[0].Time = now.Add(time.Duration(i) * time.Millisecond)
			for j := range batch {
				batch[j].Time = batch[0].Time
			}
			_, err := p.Append(batch...)
			require.NoError(t, err)
		}
		require.Len(t, p.Segments(), int(plan.Segments))
		require.NoError(t, p.Close())

		sizes := map[string]int64{}
		names, err := vfs.At(dir).List()
		require.NoError(t, err)
		for _, name := range names {
			info, err := vfs.At(filepath.Join(dir, name)).Stat()
			require.NoError(t, err)
			sizes[filepath.Ext(name)] += info.Size
		}
		require.Equal(t, plan.LogBytes, sizes[".log"])
		indexes := sizes[".index"] + sizes[".timeindex"]
		require.LessOrEqual(t, indexes, plan.IndexBytes)
		require.GreaterOrEqual(t, indexes, plan.IndexBytes-2*20*plan.Segments)
	}
}
