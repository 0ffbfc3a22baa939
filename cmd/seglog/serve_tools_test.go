//go:build unix

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/internal/testkit/loopback"
)

// Kafka's shell scripts only start these classes.
const (
	kafkaTopics          = "org.apache.kafka.tools.TopicCommand"
	kafkaConfigs         = "org.apache.kafka.tools.ConfigCommand"
	kafkaConsoleProducer = "org.apache.kafka.tools.ConsoleProducer"
	kafkaConsoleConsumer = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	kafkaConsumerGroups  = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	kafkaGetOffsets      = "org.apache.kafka.tools.GetOffsetShell"
	kafkaDeleteRecords   = "org.apache.kafka.tools.DeleteRecordsCommand"
)

// kafkaTools runs Kafka's tools against seglog serve.
type kafkaTools struct {
	*shell
	addr string
}

func newKafkaTools(t *testing.T) kafkaTools {
	kafkatest.Require(t)
	t.Parallel()
	k := kafkaTools{newShell(t), loopback.Reserve(t).String()}
	k.startServer(k.addr, "--config log.retention.check.interval.ms=10")
	return k
}

func (k kafkaTools) try(class, line, input string) (stdout, stderr string, err error) {
	return kafkatest.RunTool(k.t, class, input, append(strings.Fields(line), "--bootstrap-server", k.addr)...)
}

// tool returns the output of a tool, with single spaces between its words. Some tools show a failure only as a trace.
func (k kafkaTools) tool(class, line string, input ...string) string {
	k.t.Helper()
	stdout, stderr, err := k.try(class, line, strings.Join(input, "\n"))
	require.NoError(k.t, err, stdout+stderr)
	require.NotRegexp(k.t, "Exception|Error", stdout+stderr)
	return strings.Join(strings.Fields(stdout), " ")
}

func TestRealKafkaToolsManageTopics(t *testing.T) {
	k := newKafkaTools(t)
	k.tool(kafkaTopics, "--delete --if-exists --topic orders")
	k.tool(kafkaTopics, "--create --topic orders --partitions 3 --replication-factor 1 --config segment.bytes=1048576")
	k.tool(kafkaTopics, "--alter --topic orders --partitions 4")
	require.Regexp(t, `PartitionCount: 4 ReplicationFactor: 1 Configs: \S*segment.bytes=1048576.* Partition: 3 Leader: 1 Replicas: 1 Isr: 1`, k.tool(kafkaTopics, "--describe --topic orders"))

	const orders = "--entity-type topics --entity-name orders "
	k.tool(kafkaConfigs, orders+"--alter --add-config retention.ms=86400000")
	require.Contains(t, k.table("configs describe orders"), "retention.ms 86400000 override")
	k.tool(kafkaConfigs, orders+"--alter --add-config log.retention.ms=3600000,log.message.timestamp.type=LogAppendTime --delete-config segment.bytes")
	described := k.tool(kafkaConfigs, orders+"--describe")
	require.Contains(t, described, " retention.ms=3600000 ")
	require.Contains(t, described, " message.timestamp.type=LogAppendTime ")
	require.NotContains(t, described, "segment.bytes")
	require.Contains(t, k.tool(kafkaConfigs, "--entity-type brokers --entity-name 1 --describe --all"), "default.replication.factor=1")

	k.tool(kafkaTopics, "--delete --if-exists --topic orders")
	require.Empty(t, k.tool(kafkaTopics, "--list"))
}

// The console tools are built on the Java client, whose producer is idempotent by default.
func TestRealKafkaToolsProduceAndConsume(t *testing.T) {
	k := newKafkaTools(t)
	k.ok("topics create orders --partitions 3")
	var want []string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		lines := []string{"a:" + codec + "-1", "b:" + codec + "-2", "c:" + codec + "-3"}
		k.tool(kafkaConsoleProducer, "--topic orders --reader-property parse.key=true --reader-property key.separator=: --compression-codec "+codec, lines...)
		want = append(want, codec+"-1", codec+"-2", codec+"-3")
	}
	require.Equal(t, "zstd-1\n", k.ok("get orders a"))
	require.ElementsMatch(t, want, strings.Fields(k.tool(kafkaConsoleConsumer, "--topic orders --from-beginning --group billing --max-messages 15")))
	require.Equal(t, "billing", k.tool(kafkaConsumerGroups, "--list"))
	require.Contains(t, k.tool(kafkaConsumerGroups, "--describe --group billing"), "billing orders 1 10 10 0")
	require.Contains(t, k.table("groups describe billing"), "orders 1 10 10 0 0")
	k.tool(kafkaConsumerGroups, "--reset-offsets --group billing --topic orders --to-earliest --execute")
	require.Contains(t, k.table("groups describe billing"), "orders 1 0 10 10 0")

	require.Equal(t, "orders:0:0 orders:1:10 orders:2:5", k.tool(kafkaGetOffsets, "--topic orders"))
	require.Equal(t, "orders:2:4", k.tool(kafkaGetOffsets, "--topic-partitions orders:2 --time -3"))
	file := filepath.Join(t.TempDir(), "offsets.json")
	require.NoError(t, os.WriteFile(file, []byte(`{"version":1,"partitions":[{"topic":"orders","partition":1,"offset":7}]}`), 0o666))
	require.Contains(t, k.tool(kafkaDeleteRecords, "--offset-json-file "+file), "low_watermark: 7")
	k.tool(kafkaConsumerGroups, "--delete --group billing")
	require.Empty(t, k.ok("groups list"))
}

func TestRealKafkaConsumerThatRetentionOvertookFollowsItsReset(t *testing.T) {
	k := newKafkaTools(t)
	k.ok("topics create t --config segment.bytes=14")
	for _, group := range []string{"earliest", "latest", "none"} {
		k.ok("groups reset --topic t --to-earliest " + group)
	}
	k.feed(`{"value":"expired","time_ms":1}`, "produce t --json")
	k.feed("kept", "produce t")
	k.ok("retain")
	consume := func(reset string) string {
		return "--topic t --max-messages 1 --group " + reset + " --command-property auto.commit.interval.ms=100 --command-property auto.offset.reset=" + reset
	}
	require.Equal(t, "kept", k.tool(kafkaConsoleConsumer, consume("earliest")))
	stdout, stderr, _ := k.try(kafkaConsoleConsumer, consume("none"), "")
	require.Empty(t, stdout)
	require.Contains(t, stderr, "OffsetOutOfRangeException")

	printed := make(chan string)
	go func() {
		stdout, _, _ := k.try(kafkaConsoleConsumer, consume("latest"), "")
		printed <- stdout
	}()
	kafkatest.Await(t, "the consumer to skip to the end", func() error {
		if rows := k.table("groups describe latest"); rows[1] != "t 0 2 2 0 0" {
			return errors.New(rows[1])
		}
		return nil
	})
	k.feed("later", "produce t")
	require.Equal(t, "later\n", <-printed)
}
