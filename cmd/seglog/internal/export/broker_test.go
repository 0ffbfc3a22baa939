package export_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/cmd/seglog/internal/export"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

const kafkaFixtures = "../../../../partition/testdata/kafka"

func TestRealKafkaServesWhatSeglogWrote(t *testing.T) {
	broker := kafkatest.StartBroker(t)
	client := kafkatest.Client(t, broker.Addr)
	topics := map[string][]source{}
	add := func(topic, dir string) {
		topics[topic] = append(topics[topic], open(t, dir, partition.Options{}))
	}
	written := func(scenario, path, codec, timestamps string) string {
		dir := t.TempDir()
		kafkatest.Scenarios[scenario](t, dir, kafkatest.SmallSegments(kafkatest.WritePaths[path], codec, timestamps))
		return dir
	}
	for _, codec := range kafkatest.Codecs {
		add("codecs", written("appended", "synced", codec, "CreateTime"))
		add("codecs", written("appended", "mapped", codec, "LogAppendTime"))
	}
	for scenario := range kafkatest.Scenarios {
		add("scenarios", written(scenario, "mapped", "uncompressed", "CreateTime"))
	}
	for range 2 {
		add("deleted", written("appended", "synced", "lz4", "CreateTime"))
	}
	require.NoError(t, topics["deleted"][0].DeleteBefore(topics["deleted"][0].Segments()[1].BaseOffset+1))
	require.NoError(t, topics["deleted"][1].DeleteBefore(topics["deleted"][1].EndOffset()))
	add("empty", t.TempDir())
	for _, codec := range kafkatest.Codecs {
		topics["compacted"] = append(topics["compacted"], compacted(t, codec, nil), evicted(t, codec))
	}
	for _, rewrite := range []string{"erased", "emptied"} {
		dir := t.TempDir()
		kafkatest.Rewrites[rewrite](t, dir, kafkatest.SmallSegments(kafkatest.WritePaths["synced"], "uncompressed", "CreateTime"))
		add("compacted", dir)
	}
	for _, dir := range kafkatest.Glob(t, kafkaFixtures, "*/*-0") {
		add("adopted", kafkatest.CopyLive(t, dir))
	}
	add("copied", written("appended", "mapped", "zstd", "CreateTime"))

	for topic, sources := range topics {
		broker.CreateTopic(topic, len(sources))
	}
	run := func(topic string) error {
		return export.Topic(t.Context(), broker.LogDir, topic, partitionsOf(topics[topic]), func(int64) {})
	}
	require.ErrorIs(t, run("codecs"), partition.ErrLocked)
	broker.Stop()

	// One topic gets seglog's own files, indexes and all, which the broker then trusts.
	for _, path := range kafkatest.Glob(t, topics["copied"][0].Dir, "*") {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(broker.Dir("copied", 0), filepath.Base(path)), data, 0o600))
	}
	// An interrupted export keeps the broker from starting, until it is run again.
	require.Panics(t, func() {
		_ = export.Topic(t.Context(), broker.LogDir, "codecs", partitionsOf(topics["codecs"]), func(int64) { panic("killed") })
	})
	require.ErrorContains(t, broker.TryStart(), "seglog-export-unfinished")
	for topic := range topics {
		if topic != "copied" {
			require.NoError(t, run(topic))
		}
	}

	broker.Start()
	random := rand.New(rand.NewPCG(7, 8))
	want := map[string][][]partition.Record{}
	for topic, sources := range topics {
		for i, p := range sources {
			t.Run(fmt.Sprint(topic, "-", i), func(t *testing.T) {
				remote, records := kafkatest.Partition(t, client, topic, i), kafkatest.ReadAll(t, p.Partition)
				require.Equal(t, [2]int64{p.StartOffset(), p.EndOffset()}, [2]int64{remote.StartOffset(), remote.EndOffset()})
				end := remote.EndOffset()
				if topic == "compacted" { // it ends in a gap, which is crossed below, once a record follows
					end = records[len(records)-1].Offset + 1
				}
				kafkatest.RequireSame(t, records, remote.Records(end))
				kafkatest.RequireSameLookups(t, p.Partition, remote.OffsetAt)

				producer := kafkatest.Client(t, broker.Addr, kgo.RecordPartitioner(kgo.ManualPartitioner()))
				more := kafkatest.Produce(t, producer, topic, random, func(r *kgo.Record) { r.Partition = int32(i) })
				require.Equal(t, p.EndOffset(), more[0].Offset)
				want[topic] = append(want[topic], append(records, more...))
			})
		}
	}

	// Recovery checks every batch again.
	broker.Kill()
	broker.Start()
	for topic, partitions := range want {
		for i, records := range partitions {
			kafkatest.RequireSame(t, records, kafkatest.Partition(t, kafkatest.Client(t, broker.Addr), topic, i).All())
		}
	}
}
