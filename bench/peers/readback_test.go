package peers

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestReadBack checks each adapter: every way of reading gives exactly what
// was appended, across rolls, whether the writer was closed or killed.
func TestReadBack(t *testing.T) {
	for _, log := range allLogs {
		for _, w := range []workload{{valueBytes, 1, 2500}, {100, 100, 25_000}, {16 << 10, 10, 150}} {
			for _, synced := range []bool{false, true} {
				if log.openReplay == nil && w.batch > 1 {
					continue
				}
				t.Run(fmt.Sprintf("%s/%v/synced=%t", log.name, w, synced), func(t *testing.T) {
					t.Parallel()
					task := childTask{Log: log.name, Batch: w.batch, Config: w.config(t.TempDir())}
					task.Config.Synced, task.Config.SegmentBytes = synced, 1<<20
					out, err := writeDistinct(task)
					require.NoError(t, err)
					require.NoError(t, errors.Join(out.finish(), out.Close()))
					requireDistinct(t, log, task.Config)

					task.Config.Dir = t.TempDir()
					killAfter(t, task)
					requireDistinct(t, log, task.Config)
				})
			}
		}
	}
}

func writeDistinct(task childTask) (writer, error) {
	log := allLogs[slices.IndexFunc(allLogs, func(log adapter) bool { return log.name == task.Log })]
	out, err := log.create(task.Config)
	if err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(values(task.Config.Records, task.Config.ValueBytes), task.Batch) {
		if err := out.appender(batch)(); err != nil {
			return nil, err
		}
	}
	return out, nil
}

func requireDistinct(t *testing.T, log adapter, c config) {
	want := values(c.Records, c.ValueBytes)
	if log.openReplay != nil {
		for _, owned := range []bool{false, true} {
			in, err := log.openReplay(c)
			require.NoError(t, err)
			var got [][]byte
			err = in.replay(owned, func(value []byte) { got = append(got, cloneIf(!owned, value)) })
			require.NoError(t, errors.Join(err, in.Close()))
			require.Truef(t, slices.EqualFunc(want, got, bytes.Equal), "the %d values differ from the %d appended", len(got), len(want))
		}
	}
	if log.openGet != nil {
		in, err := log.openGet(c)
		require.NoError(t, err)
		for _, n := range rand.Perm(len(want)) {
			got, err := in.get(int64(n))
			require.NoError(t, err)
			require.Equal(t, want[n], got)
		}
		require.NoError(t, in.Close())
	}
}
