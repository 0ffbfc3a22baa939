//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/seglog/seglog/internal/command/socket"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/internal/testkit/loopback"
	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

// startServer runs seglog serve as a process, and returns once it answers.
func (s *shell) startServer(addr, flags string, opts ...kgo.Opt) *process {
	p := s.start("serve --listen " + addr + " " + flags)
	s.t.Cleanup(func() { _, _ = p.Process.Kill(), p.Wait() }) // unless the test has ended it
	client := kafkatest.Client(s.t, addr, opts...)
	defer client.Close()
	kafkatest.Await(s.t, "the server", func() error { return client.Ping(s.t.Context()) })
	if !strings.Contains(flags, "--read-only") {
		require.NoError(s.t, probe(s.dir))
	}
	return p
}

func TestServe(t *testing.T) {
	s, addr, metrics, certificate := newShell(t), loopback.Reserve(t).String(), loopback.Reserve(t).String(), kafkatest.NewCertificate(t)
	config := filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(config, []byte("broker.id=4\nnum.partitions=2\nlog.retention.check.interval.ms=10\nauto.create.topics.enable = TRUE\n"), 0o666))
	t.Setenv(servePasswordVariable, kafkatest.Password)
	trust, err := (&cluster{caFile: certificate}).tlsConfig()
	require.NoError(t, err)
	login := func(user string) []kgo.Opt {
		return []kgo.Opt{kgo.DialTLSConfig(trust), kgo.SASL(plain.Auth{User: user, Pass: kafkatest.Password}.AsMechanism()),
			kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	}
	server := s.startServer(addr, config+" --config log.segment.bytes=14 --metrics "+metrics+" --sasl-user edge --tls-cert "+certificate, login("edge")...)
	require.ErrorIs(t, kafkatest.Client(t, addr, login("other")...).Ping(t.Context()), kerr.SaslAuthenticationFailed)
	client := kafkatest.Client(t, addr, login("edge")...)
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("old"), Timestamp: time.UnixMilli(1)}).FirstErr())
	s.feed("new", "produce t --partition 0")
	kafkatest.Await(t, "retention", func() error {
		if out := s.run("", "consume t").out; out != "new\n" {
			return errors.New(out)
		}
		return nil
	})
	require.Contains(t, s.ok("topics describe t"), "2 partitions")

	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + metrics + "/metrics")
	require.NoError(t, err)
	text, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	require.Regexp(t, `seglog_\w+\{.*topic="t"`, string(text))

	second := loopback.Reserve(t).String()
	require.Contains(t, s.fails("serve --listen "+second), fmt.Sprint("process ", server.Process.Pid))
	s.startServer(second, "--read-only")
	reader := kafkatest.Client(t, second)
	require.Equal(t, "new", string(kafkatest.Partition(t, reader, "t", 0).All()[0].Value))
	require.Error(t, reader.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr())

	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	require.NoError(t, server.Wait(), server.messages.String())
	require.Contains(t, server.messages.String(), "these keys do not apply to seglog: broker.id\n")
	require.NoFileExists(t, filepath.Join(s.dir, socket.Name))
	s.ok("verify")
}

func TestServeRefusesBadFlagsBeforeItTouchesTheDirectory(t *testing.T) {
	s := newShell(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	t.Setenv(servePasswordVariable, "")
	t.Setenv(passwordVariable, "for a broker")
	for flags, want := range map[string]string{
		"--listen 9092":                             "write HOST:PORT",
		"--listen " + taken.Addr().String():         "address already in use",
		"--listen 127.0.0.1:0 --metrics x":          "--metrics",
		"--listen 127.0.0.1:0 --advertise x":        "--advertise",
		"--listen 127.0.0.1:0 --advertise :9092":    "--advertise",
		"--listen 127.0.0.1:0 --advertise x:y":      "--advertise",
		"--listen 127.0.0.1:0 --sasl-user u":        servePasswordVariable,
		"--listen 127.0.0.1:0 --sasl-user=":         "it is empty",
		"--listen 127.0.0.1:0 --tls-key k":          "needs --tls-cert",
		"--listen 127.0.0.1:0 --tls-cert missing":   "no such file",
		"--listen 127.0.0.1:0 --config retention=1": "retention",
		"--listen 127.0.0.1:0 --read-only":          "does not exist",
	} {
		require.Contains(t, s.fails("serve "+flags), want)
	}
	require.NoDirExists(t, s.dir)
	for _, flags := range []security{{}, {user: option[string]{given: true}}, {certFile: option[string]{given: true}}} {
		require.ErrorContains(t, flags.checkAddress(&net.TCPAddr{}), "--insecure-off-loopback")
	}
}

// firstMessage calls a function as the message is written.
type firstMessage struct {
	once sync.Once
	call func()
}

func (m *firstMessage) Write(text []byte) (int, error) {
	m.once.Do(m.call)
	return len(text), nil
}

func TestServeHasItsSocketWhenItSaysThatItServes(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	a := &app{out: bufio.NewWriter(io.Discard), dir: t.TempDir(), now: time.Now}
	var err error
	a.messages = &firstMessage{call: func() { err = probe(a.dir); stop() }}
	require.Zero(t, a.run(ctx, []string{"serve", "--listen", "127.0.0.1:0"}))
	require.NoError(t, err)
}

func TestServeDoesNotShortenRetentionByDefault(t *testing.T) {
	for name, c := range map[string]struct {
		stored *partition.Options // nil if no service has opened the topic
		needs  string
	}{
		"no limit":   {&partition.Options{Properties: map[string]string{"retention.ms": "-1"}}, "retention.ms=-1"},
		"longer":     {&partition.Options{Properties: map[string]string{"log.retention.hours": "200"}}, "retention.ms=720000000"},
		"compacted":  {&partition.Options{Properties: map[string]string{"cleanup.policy": "compact"}}, "cleanup.policy=compact"},
		"policy":     {&partition.Options{Retention: retention.Forever()}, "retention.ms=-1"},
		"no service": {nil, "retention.ms=7d"},
		"shorter":    {&partition.Options{Properties: map[string]string{"retention.ms": "1h"}}, ""},
		"default":    {&partition.Options{}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			s.ok("topics create t --config segment.bytes=14")
			s.feed(strings.Repeat(`{"key":"k","value":"v","time_ms":5}`+"\n", 2), "produce t --json")
			if c.stored != nil {
				d := s.serve(topic.Options{Defaults: *c.stored})
				_, err := d.Topic("t")
				require.NoError(t, errors.Join(err, d.Close()))
			}
			serve := func(flags ...string) error {
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				var messages strings.Builder
				a := &app{out: bufio.NewWriter(io.Discard), messages: io.MultiWriter(&messages, &firstMessage{call: stop}), dir: s.dir, now: time.Now}
				if a.run(ctx, append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)) != 0 {
					return errors.New(messages.String())
				}
				return nil
			}
			if c.needs == "" {
				require.NoError(t, serve())
				return
			}
			require.ErrorContains(t, serve(), c.needs)
			require.ErrorContains(t, serve("--tier", filepath.Join(t.TempDir(), "new")), c.needs)
			require.NoError(t, serve("--read-only"))
			require.NoError(t, serve("--config", c.needs))
		})
	}
}

// ledger is what a group's consumers have seen of records whose values count up in each partition.
type ledger struct {
	t    *testing.T
	mu   sync.Mutex
	next map[int32]int64
	seen atomic.Int64
}

// note allows a record to come again, as it does after a rebalance, but none to be passed over.
func (l *ledger) note(r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number := int64(binary.BigEndian.Uint64(r.Value))
	if wrong := number != r.Offset || r.Offset > l.next[r.Partition]; wrong && !l.t.Failed() {
		l.t.Errorf("partition %d has record %d at offset %d, and the group had reached %d", r.Partition, number, r.Offset, l.next[r.Partition])
	} else if r.Offset == l.next[r.Partition] {
		l.next[r.Partition]++
		l.seen.Add(1)
	}
}

func TestKillsAndRebalancesLoseDoubleAndReorderNothing(t *testing.T) {
	const partitions = 6
	total, kills := sweep.Size(60_000, 1_020_000), sweep.Size(3, 20)
	s, addr := newShell(t), loopback.Reserve(t).String()
	server := s.startServer(addr, "")
	s.ok("topics create t --config segment.bytes=1MiB --partitions", number(partitions))
	quick := []kgo.Opt{kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.MetadataMinAge(20 * time.Millisecond)}

	group := &ledger{t: t, next: map[int32]int64{}}
	join := func() (leave func()) {
		client := kafkatest.Client(t, addr, append(quick, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.SessionTimeout(6*time.Second),
			kgo.HeartbeatInterval(50*time.Millisecond), kgo.AutoCommitInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond))...)
		var polling sync.WaitGroup
		polling.Go(func() {
			for fetches := (kgo.Fetches{}); !fetches.IsClientClosed(); fetches = client.PollFetches(context.Background()) {
				fetches.EachRecord(group.note)
			}
		})
		return func() { client.Close(); polling.Wait() }
	}
	consumers := []func(){join(), join(), join()}
	defer func() {
		for _, leave := range consumers {
			leave()
		}
	}()
	reach := func(what string, count *atomic.Int64, want int) {
		kafkatest.Await(t, what, func() error {
			if n := count.Load(); n < int64(want) && !t.Failed() {
				return fmt.Errorf("%d of %d", n, want)
			}
			return nil
		})
	}

	producer := kafkatest.Client(t, addr, append(quick, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(4096),
		kgo.MaxBufferedRecords(total), kgo.StopProducerOnDataLossDetected())...)
	random, sent := rand.New(rand.NewPCG(1, 2)), 0
	var acknowledged atomic.Int64
	for round := range kills {
		share, underWay := total/kills, make(chan struct{})
		killAt := int64(sent + 1 + random.IntN(share/2))
		for range share {
			r := &kgo.Record{Topic: "t", Partition: int32(sent % partitions), Value: binary.BigEndian.AppendUint64(nil, uint64(sent/partitions))}
			process := server.Process
			producer.Produce(t.Context(), r, func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
				if acknowledged.Add(1) == killAt {
					_ = process.Kill()
					close(underWay)
				}
			})
			sent++
		}
		<-underWay
		require.Error(t, server.Wait())
		server = s.startServer(addr, "")
		reach("the producer", &acknowledged, sent)
		reach("the consumers", &group.seen, sent-share/2)
		consumers[round%3]()
		consumers[round%3] = join()
	}
	reach("the consumers", &group.seen, total)
	for _, p := range decode[[]topicRow](t, s.ok("topics describe t --json"))[0].Partitions {
		require.Equal(t, int64(total/partitions), p.End)
	}
}
