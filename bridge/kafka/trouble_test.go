package kafka_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

func TestRetriesThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		var logged bytes.Buffer
		stop := start(t, f.client, p, kafka.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		fill(t, p, 10)
		time.Sleep(time.Minute)

		outage := f.failProduce(kerr.NotEnoughReplicas, -1)
		fill(t, p, 100)
		time.Sleep(time.Hour)
		require.EqualValues(t, 10, cursor(t, p))

		outage.Remove()
		time.Sleep(time.Minute)
		require.EqualValues(t, 110, cursor(t, p))
		require.Equal(t, context.Canceled, stop())
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), f.records(0))
		require.InDelta(t, 60, strings.Count(logged.String(), "error=\"NOT_ENOUGH_REPLICAS"), 5)
		require.Equal(t, 1, strings.Count(logged.String(), "Kafka answers again"))
	})
}

// The test deletes every record during an outage. Those that reach Kafka afterwards are
// the ones that the forwarder held in memory.
func TestHoldsTwoBatchesDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 10_000
		f, p := newFake(t, 1, kgo.ProducerBatchMaxBytes(limit)), open(t, unsynced)
		outage := f.failProduce(kerr.NotEnoughReplicas, -1)
		for range 1000 {
			_, err := p.Append(Record{Value: make([]byte, 1000)})
			require.NoError(t, err)
		}
		var missed partition.Range
		stop := start(t, f.client, p, kafka.Options{OnMissed: func(_ int, r partition.Range) { missed = r }})
		time.Sleep(10 * time.Minute)
		require.NoError(t, p.DeleteBefore(1000))
		outage.Remove()
		time.Sleep(time.Minute)
		require.Equal(t, context.Canceled, stop())

		held := len(f.records(0))
		require.Positive(t, held)
		require.LessOrEqual(t, held*1000, 2*limit)
		require.Equal(t, partition.Range{From: int64(held), To: 1000}, missed)
		require.EqualValues(t, 1000, cursor(t, p))
	})
}

func TestOrderHoldsThroughRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1, kgo.ProducerBatchMaxBytes(4000)), open(t, unsynced)
		fill(t, p, 600)
		// With RequestTimedOut, the cluster stores the batch although it reports failure.
		for i, err := range []*kerr.Error{kerr.RequestTimedOut, kerr.NotLeaderForPartition, kerr.UnknownServerError, kerr.CorruptMessage} {
			var last kmsg.Request // kfake calls When more than once for each request
			requests := 0
			f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: 2, When: func(r kmsg.Request) bool {
				if r != last {
					last, requests = r, requests+1
				}
				return requests%(3+i) == 0
			}})
		}
		f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("hang up"), true })
		time.AfterFunc(time.Second, func() { _ = f.MoveTopicPartition("orders", 0, (f.LeaderFor("orders", 0)+1)%3) })

		require.NoError(t, drain(t, f.client, p, kafka.Options{Origin: true}))
		got := f.records(0)
		require.Len(t, got, 600)
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), firstDeliveries(t, got))
	})
}

func TestWaitsForTheTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		require.NoError(t, f.DeleteTopic("orders"))
		fill(t, p, 10)
		time.AfterFunc(time.Minute, func() { _ = f.CreateTopic("orders", 1, nil) })
		var logged bytes.Buffer
		require.NoError(t, drain(t, f.client, p, kafka.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
		require.Contains(t, logged.String(), "no such topic; create it")
		require.Len(t, f.records(0), 10)
	})
}

func TestRetriesThroughARebootstrap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p, until := newFake(t, 1), open(t, unsynced), time.Now().Add(2*time.Minute)
		fill(t, p, 10)
		f.ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			f.KeepControl()
			return &kmsg.MetadataResponse{Version: r.GetVersion(), ErrorCode: kerr.RebootstrapRequired.Code}, nil, time.Now().Before(until)
		})
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
		require.Len(t, f.records(0), 10)
	})
}

// slowConn writes 5,000 bytes a second.
type slowConn struct {
	net.Conn
	deadline atomic.Pointer[time.Time]
}

func (c *slowConn) SetWriteDeadline(deadline time.Time) error {
	c.deadline.Store(&deadline)
	return nil
}

func (c *slowConn) Write(b []byte) (int, error) {
	takes := time.Duration(len(b)) * time.Second / 5000
	if deadline := c.deadline.Load(); deadline != nil && !deadline.IsZero() && time.Until(*deadline) < takes {
		time.Sleep(time.Until(*deadline))
		return 0, os.ErrDeadlineExceeded
	}
	time.Sleep(takes)
	return c.Conn.Write(b)
}

func TestASlowLinkGetsSmallerBatchesAndRejectsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		dial := f.client.OptValue(kgo.Dialer).(func(context.Context, string, string) (net.Conn, error))
		slow := kafkatest.Client(t, f.ListenAddrs()[0], kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return &slowConn{Conn: conn}, err
		}))
		for value := range slices.Chunk(randomBytes(300_000), 1000) {
			_, err := p.Append(Record{Value: value})
			require.NoError(t, err)
		}
		_, err := p.Append(Record{Value: randomBytes(100_000)}) // times out even in a batch of its own
		require.NoError(t, err)
		stop := start(t, slow, p, kafka.Options{})
		time.Sleep(10 * time.Minute)
		require.Equal(t, context.Canceled, stop())
		time.Sleep(time.Minute)
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, p)[:300], f.records(0))
	})
}

func TestARefusedCertificateEndsTheCall(t *testing.T) {
	path, trusted := kafkatest.NewCertificate(t), x509.NewCertPool()
	certificate, err := tls.LoadX509KeyPair(path, path)
	require.NoError(t, err)
	trusted.AddCert(certificate.Leaf)
	own := []tls.Certificate{certificate}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(&tls.Config{Certificates: own, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}))
	require.NoError(t, err)
	defer cluster.Close()
	p := open(t, unsynced)
	fill(t, p, 10)
	for _, config := range []*tls.Config{{RootCAs: trusted, Certificates: own}, {RootCAs: trusted, MaxVersion: tls.VersionTLS12}} {
		client := kafkatest.Client(t, cluster.ListenAddrs()[0], kgo.DialTLSConfig(config), kgo.RequestRetries(0))
		require.ErrorContains(t, drain(t, client, p, kafka.Options{}), "remote error: tls")
	}
}

// flakyStore fails every Get until the time back.
type flakyStore struct {
	tier.Store
	back time.Time
}

func (s *flakyStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if time.Now().Before(s.back) {
		return nil, errors.New("the store is down")
	}
	return s.Store.Get(ctx, name, offset, length)
}

func TestWaitsForTheColdTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, err := tier.Dir(t.TempDir())
		require.NoError(t, err)
		f, store := newFake(t, 1), &flakyStore{Store: dir}
		p := open(t, partition.Options{Tier: store, Properties: map[string]string{"retention.ms": "-1", "local.retention.bytes": "0"}})
		fill(t, p, 30)
		require.NoError(t, p.Roll())
		fill(t, p, 10)
		want := kafkatest.ReadAll(t, p)
		result, err := p.Retain(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, result.Evicted)

		store.back = time.Now().Add(time.Minute)
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
		require.False(t, time.Now().Before(store.back))
		kafkatest.RequireSame(t, want, f.records(0))
	})
}

func TestCancellationWaitsBrieflyForTheResponse(t *testing.T) {
	for delay, committed := range map[time.Duration]int64{time.Second: 10, 8 * time.Second: 0} {
		synctest.Test(t, func(t *testing.T) {
			f, p := newFake(t, 1), open(t, unsynced)
			fill(t, p, 10)
			f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				f.SleepControl(func() { time.Sleep(delay) })
				return nil, nil, false
			})
			stop := start(t, f.client, p, kafka.Options{})
			synctest.Wait()
			require.Equal(t, context.Canceled, stop())
			require.Equal(t, committed, cursor(t, p))
			time.Sleep(delay)
		})
	}
}

func TestAnAuthorizationErrorDoesNotCallSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		fill(t, p, 10)
		f.failProduce(kerr.TopicAuthorizationFailed, -1)
		err := drain(t, f.client, p, kafka.Options{SetAside: func(*kafka.RejectedError) error { return nil }})
		require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
		require.Zero(t, cursor(t, p))
	})
}

// poisoned returns a log of 101 records, and those of them that Kafka takes.
func poisoned(t *testing.T) (p *partition.Partition, good []Record) {
	p = open(t, unsynced)
	fill(t, p, 37)
	_, err := p.Append(Record{Key: []byte{}, Value: []byte("poison"), Headers: []partition.Header{{Key: "h"}}})
	require.NoError(t, err)
	fill(t, p, 63)
	return p, renumbered(slices.Delete(kafkatest.ReadAll(t, p), 37, 38))
}

func TestARejectedRecord(t *testing.T) {
	for _, cause := range []*kerr.Error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp} {
		t.Run(cause.Message, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake(t, 1)
				f.refuse(cause)
				p, good := poisoned(t)

				// Until SetAside succeeds, every call stops at the rejected record.
				for _, setAside := range []func(*kafka.RejectedError) error{nil, func(*kafka.RejectedError) error { return partition.ErrFull }} {
					err := drain(t, f.client, p, kafka.Options{SetAside: setAside})
					rejected, ok := errors.AsType[*kafka.RejectedError](err)
					require.True(t, ok, err)
					require.ErrorIs(t, err, cause)
					require.Equal(t, setAside != nil, errors.Is(err, partition.ErrFull))
					require.EqualValues(t, 37, rejected.Record.Offset)
					require.EqualValues(t, 37, cursor(t, p))
					kafkatest.RequireSame(t, good[:37], f.records(0))
				}

				var deadLetters []Record
				require.NoError(t, drain(t, f.client, p, kafka.Options{Origin: true, SetAside: func(r *kafka.RejectedError) error {
					deadLetters = append(deadLetters, r.Record)
					return nil
				}}))
				kafkatest.RequireSame(t, kafkatest.ReadAll(t, p)[37:38], deadLetters)
				kafkatest.RequireSame(t, renumbered(good[37:]), firstDeliveries(t, f.records(0)[37:]))
			})
		})
	}
}

func TestARejectedRecordStopsTheCursorButNotOtherPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 4)
		refusal := f.refuse(kerr.InvalidRecord)
		p, _ := poisoned(t)
		require.ErrorIs(t, drain(t, f.client, p, kafka.Options{ByKey: true, Origin: true}), kerr.InvalidRecord)
		require.EqualValues(t, 37, cursor(t, p))

		refusal.Remove()
		require.NoError(t, drain(t, f.client, p, kafka.Options{ByKey: true, Origin: true}))
		delivered := 0
		for i := range 4 {
			delivered += len(firstDeliveries(t, f.records(i)))
		}
		require.Equal(t, 101, delivered)
	})
}

func TestARecordTooLargeForAnyRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 1, kgo.BrokerMaxWriteBytes(8000), kgo.ProducerBatchMaxBytes(1000), kgo.ProducerBatchCompression(kgo.NoCompression()))
		p := open(t, unsynced)
		_, err := p.Append(Record{Value: make([]byte, 5000)}, Record{Value: make([]byte, 9000)})
		require.NoError(t, err)
		require.ErrorIs(t, drain(t, f.client, p, kafka.Options{}), kerr.MessageTooLarge)
		require.EqualValues(t, 1, cursor(t, p))
	})
}
