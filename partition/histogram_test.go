package partition_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

func TestHistogramsCountEachSync(t *testing.T) {
	p := open(t, t.TempDir(), Options{SyncInterval: time.Hour})
	for _, group := range []int{1, 2, 3, 4, 5, 0} {
		fill(t, p, group)
		require.NoError(t, p.Sync())
	}
	stats := p.Stats()
	require.Equal(t, partition.Histogram{Counts: []int64{1, 1, 2, 1, 25: 0}, Sum: 15}, stats.GroupSizes)

	var syncs, least, most int64
	for i, n := range stats.SyncMicros.Counts {
		syncs, least, most = syncs+n, least+n*(1<<i/2), most+n<<i
	}
	require.Equal(t, stats.Syncs, syncs)
	require.GreaterOrEqual(t, stats.SyncMicros.Sum, least)
	require.LessOrEqual(t, stats.SyncMicros.Sum, most)
}
