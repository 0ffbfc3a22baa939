package kafkaserver_test

import (
	"flag"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
	"github.com/seglog/seglog/topic"
)

const format1 = "testdata/format-1"

var updateFormat1 = flag.Bool("update-format-1", false, "write "+format1+" again, which a released format forbids")

// writeFormat1 deletes the producer's batches, so that only seglog.producers knows of them.
func writeFormat1(t *testing.T, n *node) {
	c := n.dial()
	c.produce(batchOf(from(7, 0, 0), "a"))
	c.produce(batchOf(from(7, 0, 1), "b"))
	n.stop()
	require.NoError(t, n.topic.Partitions()[0].DeleteBefore(2))
	require.NoError(t, n.dir.Close())
	fixture.Read(t, n.disk.Path("data")).Save(t, format1)
}

// This must pass for ever, with the files as they are.
func TestFormat1ProducersAndTopicCopiesAreRead(t *testing.T) {
	if *updateFormat1 {
		inMemory(t, kafkaserver.Options{}, partition.Options{}, writeFormat1)
	}
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, disk: partitiontest.NewDisk(t), opts: kafkaserver.Options{Advertise: "127.0.0.1:9092"}}
		files, path := fixture.Read(t, format1), n.disk.Path("data")
		files.Write(t, path)
		_, err := topic.Verify(t.Context(), path, "t", topic.VerifyOptions{})
		require.NoError(t, err)

		n.start()
		defer func() {
			n.stop()
			require.NoError(t, n.dir.Close())
		}()
		c := n.dial()
		require.Equal(t, outOfOrder, c.produce(batchOf(from(7, 0, 3), "d")))
		require.Equal(t, "1", c.produce(batchOf(from(7, 0, 1), "b")))
		require.Equal(t, "2", c.produce(batchOf(from(7, 0, 2), "c")))

		delete(files, "t.topic")
		path = n.disk.Path("only copies")
		files.Write(t, path)
		report, err := topic.Repair(t.Context(), path, "t", topic.RepairOptions{})
		require.NoError(t, err)
		require.Len(t, report.Partitions, 2)
		require.Contains(t, report.Damage[len(report.Damage)-1].Reason, "rebuilt from a copy, with a partition count of 2")
	})
}
