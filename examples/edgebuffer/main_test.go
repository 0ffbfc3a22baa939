package main

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

func diskUsed(t *testing.T, dir string) (used int64) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			used += info.Size()
		}
		return err
	}))
	return used
}

func newCluster(t *testing.T) (*kfake.Cluster, *kgo.Client) {
	var network kfake.VirtualNetwork
	cluster, err := kfake.NewCluster(kfake.ListenFn(network.Listen), kfake.Ports(9092), kfake.SeedTopics(1, "readings"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, kafkatest.Client(t, cluster.ListenAddrs()[0], kgo.Dialer(network.DialContext))
}

func TestRejectedRecordsAreNeverDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, client := newCluster(t)
		cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidTimestamp, Count: -1})
		b := buffer{dir: t.TempDir(), topic: "readings", budget: 2 << 20, logger: slog.New(slog.DiscardHandler)}
		input := strings.Repeat(strings.Repeat(".", 20_000)+"\n", 20)
		require.ErrorIs(t, b.run(t.Context(), client, strings.NewReader(input)), partition.ErrFull)
	})
}

func TestLongLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client := newCluster(t)
		var logged bytes.Buffer
		b := buffer{dir: t.TempDir(), topic: "readings", budget: 2 << 20, logger: slog.New(slog.NewTextHandler(&logged, nil))}
		long := strings.Repeat(".", 100_000)
		require.NoError(t, b.run(t.Context(), client, strings.NewReader(long+"\n"+strings.Repeat(long, 30)+"\nlast")))
		got := kafkatest.Partition(t, client, "readings", 0).All()
		require.Len(t, got, 2)
		require.Equal(t, []string{long, "last"}, []string{string(got[0].Value), string(got[1].Value)})
		require.Equal(t, 1, strings.Count(logged.String(), "too long"))
	})
}

func TestAnOutageThatOverflowsTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, client := newCluster(t)
		fail := func(err *kerr.Error, count int) *kfake.FaultHandle {
			return cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: count})
		}

		var logged bytes.Buffer
		b := buffer{dir: t.TempDir(), topic: "readings", budget: 2 << 20, logger: slog.New(slog.NewTextHandler(&logged, nil))}
		input, sensor := io.Pipe()
		done := make(chan error)
		go func() { done <- b.run(t.Context(), client, input) }()
		emit := func(line string) {
			_, err := fmt.Fprintln(sensor, line)
			require.NoError(t, err)
			synctest.Wait()
			require.LessOrEqual(t, diskUsed(t, b.dir), b.budget)
		}

		fail(kerr.InvalidRecord, 1)
		emit("refused")
		const lines = 100 // three times the budget
		line := func(i int) string { return fmt.Sprintf("%03d%s", i, strings.Repeat(".", 60_000)) }
		outage := fail(kerr.NotEnoughReplicas, -1)
		for i := range lines {
			emit(line(i))
		}
		outage.Remove()
		time.Sleep(5 * time.Minute)
		require.Less(t, diskUsed(t, b.dir), b.budget/4, "records that Kafka has are deleted locally")
		emit("last")
		require.NoError(t, sensor.Close())
		require.NoError(t, <-done)

		// Kafka has the two records that were in memory, and then the newest. The rest are logged as lost.
		got := kafkatest.Partition(t, client, "readings", 0).All()
		lost := lines + 1 - len(got)
		require.Greater(t, len(got), 20)
		require.Contains(t, logged.String(), fmt.Sprintf("overflowed\" lost=%d\n", lost))
		for i, r := range got[:len(got)-1] {
			if i >= 2 {
				i += lost
			}
			require.Equal(t, line(i), string(r.Value))
		}
		require.Equal(t, "last", string(got[len(got)-1].Value))

		rejected, err := partition.Open(filepath.Join(b.dir, "rejected"), partition.Options{ReadOnly: true})
		require.NoError(t, err)
		require.Equal(t, "refused", string(kafkatest.ReadAll(t, rejected)[0].Value))
		require.NoError(t, rejected.Close())
	})
}
