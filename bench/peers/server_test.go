//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/internal/testkit/loopback"
)

// The rows of BenchmarkServer put seglog serve and a Kafka broker, each a process of its own, behind
// the same franz-go client, which shares the machine with them.

// node is a server that has been started once, and has been stopped.
type node struct {
	addr  string
	start func() (pid int)
	stop  func()
}

func seglogNode(b *testing.B, synced bool) node {
	dir, addr := b.TempDir(), loopback.Reserve(b).String()
	binary := filepath.Join(dir, "seglog")
	build := exec.Command("go", "build", "-o", binary, "./cmd/seglog")
	build.Dir, build.Stderr = "../..", os.Stderr
	require.NoError(b, build.Run())
	args := []string{"serve", "--dir", filepath.Join(dir, "data"), "--listen", addr}
	if !synced {
		args = append(args, "--sync-interval", "1m")
	}
	var server *exec.Cmd
	return node{addr, func() int {
		server = exec.CommandContext(b.Context(), binary, args...)
		require.NoError(b, server.Start())
		return server.Process.Pid
	}, func() { require.NoError(b, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait())) }}
}

func kafkaNode(b *testing.B, synced bool) node {
	var settings []string
	if synced {
		settings = append(settings, "log.flush.interval.messages=1")
	}
	broker := kafkatest.StartBroker(b, settings...)
	broker.Stop()
	var server *exec.Cmd
	return node{broker.Addr, func() int {
		server = broker.ProductionCommand()
		require.NoError(b, server.Start())
		return server.Process.Pid
	}, func() {
		require.NoError(b, server.Process.Signal(syscall.SIGTERM))
		_ = server.Wait() // its status is that of the signal
	}}
}

func BenchmarkServer(b *testing.B) {
	for _, synced := range []bool{true, false} {
		for _, server := range []struct {
			name string
			make func(*testing.B, bool) node
		}{{"seglog", seglogNode}, {"kafka", kafkaNode}} {
			b.Run(fmt.Sprintf("synced=%t/log=%s", synced, server.name), func(b *testing.B) { measureServer(b, server.make(b, synced)) })
		}
	}
}

// measureServer ignores b.N, as starting a broker takes long. Each rate is the median of three passes,
// after as many to warm up.
func measureServer(b *testing.B, n node) {
	began := time.Now()
	pid := n.start()
	defer n.stop()
	for !isReady(b, n.addr) {
		time.Sleep(time.Millisecond + time.Since(began)/100)
	}
	b.ReportMetric(float64(time.Since(began).Microseconds())/1000, "ready-ms")

	for _, load := range []struct {
		name                string
		records, batchBytes int
	}{{"16KiB", scaled(100_000), 16 << 10}, {"1MB", scaled(600_000), 1_000_000}} { // the defaults of Java and of franz-go
		var producing, consuming []time.Duration
		var used time.Duration
		passes := max(scaled(3), 1)
		for pass := range 2 * passes {
			name := fmt.Sprint(load.name, "-", pass)
			admin := kafkatest.Client(b, n.addr)
			kafkatest.CreateTopic(b, admin, name, 1)
			before := processorTime(b, pid)
			produced := produceAll(b, n.addr, name, load.records, load.batchBytes)
			syscall.Sync() // so that neither server's writing falls into its reading
			consumed := consumeAll(b, n.addr, name, load.records)
			if pass >= passes {
				producing, consuming, used = append(producing, produced), append(consuming, consumed), used+processorTime(b, pid)-before
			}
			_, err := (&kmsg.DeleteTopicsRequest{TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}, TimeoutMillis: 30_000}).RequestWith(b.Context(), admin)
			require.NoError(b, err)
			admin.Close()
		}
		slices.Sort(producing)
		slices.Sort(consuming)
		reportRate(b, "produced-"+load.name+"/s", load.records, producing[passes/2])
		reportRate(b, "consumed-"+load.name+"/s", load.records, consuming[passes/2])
		b.ReportMetric(float64(used)/float64(passes*load.records), "server-ns/record-"+load.name)
	}
	b.ReportMetric(statusMiB(b, pid, "RssAnon"), "anonymous-MiB")
	b.ReportMetric(statusMiB(b, pid, "VmHWM"), "peak-resident-MiB")
	b.ReportMetric(0, "ns/op")
}

func isReady(b *testing.B, addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return false
	}
	require.NoError(b, conn.Close())
	client := kafkatest.Client(b, addr, kgo.RequestRetries(0))
	defer client.Close()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(b.Context(), client)
	return err == nil && len(metadata.Brokers) > 0
}

const serverValueBytes = 512

func produceAll(b *testing.B, addr, name string, count, batchBytes int) time.Duration {
	client := kafkatest.Client(b, addr, kgo.DefaultProduceTopic(name), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(int32(batchBytes)), kgo.MaxBufferedRecords(20_000), kgo.MetadataMinAge(10*time.Millisecond))
	defer client.Close()
	records, value := make([]kgo.Record, count), make([]byte, serverValueBytes)
	require.NoError(b, client.ProduceSync(b.Context(), &kgo.Record{Value: value}).FirstErr()) // which connects
	var failed atomic.Int64
	note := func(_ *kgo.Record, err error) {
		if err != nil {
			failed.Add(1)
		}
	}
	began := time.Now()
	for i := range records {
		records[i].Value = value
		client.Produce(context.Background(), &records[i], note)
	}
	require.NoError(b, client.Flush(b.Context()))
	elapsed := time.Since(began)
	require.Zero(b, failed.Load())
	return elapsed
}

func consumeAll(b *testing.B, addr, name string, count int) time.Duration {
	began := time.Now()
	client := kafkatest.Client(b, addr, kgo.ConsumeTopics(name))
	defer client.Close()
	for next := int64(0); next <= int64(count); {
		fetches := client.PollFetches(b.Context())
		require.NoError(b, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if r.Offset != next || len(r.Value) != serverValueBytes {
				b.Fatalf("offset %d has %d bytes, and %d was next", r.Offset, len(r.Value), next)
			}
			next++
		})
	}
	return time.Since(began)
}

func statusMiB(b *testing.B, pid int, field string) (kib float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(b, err)
	return kib / 1024
}

// processorTime adds up the user and the system time of a process, which Linux gives in hundredths of a second.
func processorTime(b *testing.B, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	require.NoError(b, err)
	var user, system int64
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	require.NoError(b, err)
	return time.Duration(user+system) * 10 * time.Millisecond
}
