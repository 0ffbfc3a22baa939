package kafka_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

func values(records []Record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}

func appendValue(t *testing.T, p *partition.Partition, value string) {
	t.Helper()
	_, err := p.Append(Record{Key: []byte("k"), Value: []byte(value)})
	require.NoError(t, err)
}

func awaitCursor(t *testing.T, p *partition.Partition, offset int64) {
	t.Helper()
	kafkatest.Await(t, "the forwarder", func() error {
		at, err := p.Cursor(kafka.DefaultCursor)
		if err == nil && at < offset {
			return fmt.Errorf("its cursor is at %d", at)
		}
		return err
	})
}

// sendLateRequest forwards v1 and v2, and then delivers the first request for v1. With
// restart, another call of the forwarder made that request.
func sendLateRequest(t *testing.T, l *link, client *kgo.Client, topic string, restart bool) {
	p, held := open(t, unsynced), l.holdNext()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	appendValue(t, p, "v1")
	go func() { done <- kafka.ForwardPartition(ctx, client, p, kafka.Options{Topic: topic}) }()
	deliver := <-held
	appendValue(t, p, "v2")
	if !restart {
		awaitCursor(t, p, 2)
	}
	cancel()
	require.ErrorIs(t, <-done, context.Canceled)
	require.NoError(t, drain(t, client, p, kafka.Options{Topic: topic}))
	deliver()
}

func TestALateRequestIsDropped(t *testing.T) {
	for _, restart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(t, 1)
			l, client := f.throughLink()
			sendLateRequest(t, l, client, "orders", restart)
			require.Equal(t, []string{"v1", "v2"}, values(f.records(0)))
		})
	}
}

func TestALateRequestIsStoredWithoutIdempotence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 1)
		l, client := f.throughLink(kgo.DisableIdempotentWrite())
		sendLateRequest(t, l, client, "orders", false)
		require.Equal(t, []string{"v1", "v2", "v1"}, values(f.records(0)))
	})
}

// Requests are lost, lose their responses or arrive minutes late, while leaders move. The
// batches are large enough to be split after a timeout.
func TestOrderHoldsOnAnUnreliableNetwork(t *testing.T) {
	const total, partitions = 400, 2
	for seed := range uint64(24) {
		restarts, byKey := seed%2 == 1, seed%4 >= 2
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, p := newFake(t, partitions), open(t, unsynced)
				l, client := f.throughLink(kgo.ProducerBatchMaxBytes(40_000), kgo.ProducerBatchCompression(kgo.NoCompression()))
				for i := range total {
					_, err := p.Append(Record{Key: fmt.Append(nil, i%7), Value: fmt.Appendf(nil, "%0500d", i)})
					require.NoError(t, err)
				}
				var mu sync.Mutex
				var late sync.WaitGroup
				random := rand.New(rand.NewPCG(seed, 0))
				below := func(n int) int {
					mu.Lock()
					defer mu.Unlock()
					return random.IntN(n)
				}
				var holds atomic.Int64
				l.setIntercept(func(deliver func()) bool {
					if below(2) > 0 || holds.Add(1) > 8 { // after more timeouts than that, duplicates are allowed
						return false
					}
					delay := time.Duration(below(4)*below(30)) * time.Second
					late.Go(func() {
						time.Sleep(delay)
						deliver()
					})
					return true
				})

				stop := start(t, client, p, kafka.Options{ByKey: byKey})
				for synctest.Wait(); cursor(t, p) < total; {
					time.Sleep(time.Duration(1+below(60)) * time.Second)
					require.NoError(t, f.MoveTopicPartition("orders", 0, int32(below(3))))
					if restarts {
						require.Equal(t, context.Canceled, stop())
						stop = start(t, client, p, kafka.Options{ByKey: byKey})
					}
				}
				require.Equal(t, context.Canceled, stop())
				late.Wait()

				delivered := 0
				for n := range partitions {
					delivered += requireInOrder(t, f.records(n), restarts)
				}
				require.Equal(t, total, delivered)
			})
		})
	}
}

// requireInOrder checks records whose values are rising numbers, and counts the distinct ones.
// With restarts, the numbers may go back, but must then go through every later one again.
func requireInOrder(t *testing.T, records []Record, restarts bool) int {
	var numbers []int
	for _, value := range values(records) {
		n, err := strconv.Atoi(value)
		require.NoError(t, err)
		numbers = append(numbers, n)
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(numbers)))
	if !restarts {
		require.Equal(t, distinct, numbers)
	}
	previous := -1
	for _, n := range numbers {
		place := slices.Index(distinct, n)
		require.LessOrEqual(t, place, previous+1, "%v", numbers)
		previous = place
	}
	require.Equal(t, len(distinct)-1, previous, "%v", numbers)
	return len(distinct)
}

// In each case Kafka stores v1 without the forwarder knowing, and v1 is never acknowledged.
// If v2 took its sequence number, Kafka would drop v2 as a duplicate.
func TestASequenceNumberInDoubtGoesToNoOtherRecord(t *testing.T) {
	for name, withdraw := range map[string]func(fake, *partition.Partition){
		"truncated": func(f fake, p *partition.Partition) { require.NoError(f.t, p.TruncateFrom(0)) },
		"set aside": func(f fake, _ *partition.Partition) { f.failProduce(kerr.InvalidRecord, 1) },
	} {
		for _, refusal := range []*kerr.Error{nil, kerr.TransactionalIDAuthorizationFailed} {
			synctest.Test(t, func(t *testing.T) {
				f, p := newFake(t, 1), open(t, unsynced)
				f.refuseProducerID(refusal, nil)
				l, client := f.throughLink()
				held := l.holdNext()
				appendValue(t, p, "v1")
				stop := start(t, client, p, kafka.Options{SetAside: func(*kafka.RejectedError) error { return nil }})
				(<-held)()
				withdraw(f, p)
				appendValue(t, p, "v2")
				time.Sleep(5 * time.Minute)
				require.Equal(t, context.Canceled, stop())
				require.Equal(t, []string{"v1", "v2"}, values(f.records(0)), name)
			})
		}
	}
}

func TestABrokerThatForgetsTheProducerLosesNothing(t *testing.T) {
	for _, code := range []*kerr.Error{
		kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch,
		kerr.ProducerFenced, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState,
	} {
		synctest.Test(t, func(t *testing.T) {
			f, p := newFake(t, 1), open(t, unsynced)
			stop := start(t, f.client, p, kafka.Options{})
			for range 2 {
				fill(t, p, 10)
				time.Sleep(time.Minute)
				f.failProduce(code, 1)
			}
			require.Equal(t, context.Canceled, stop())
			kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), f.records(0))
		})
	}
}

// refuseProducerID fails the requests for a producer ID that have a transactional ID, and
// those that have none. A nil error lets that kind through.
func (f fake) refuseProducerID(transactional, plain *kerr.Error) {
	f.ControlKey(kmsg.InitProducerID.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		f.KeepControl()
		refusal := plain
		if r.(*kmsg.InitProducerIDRequest).TransactionalID != nil {
			refusal = transactional
		}
		if refusal == nil {
			return nil, nil, false
		}
		return &kmsg.InitProducerIDResponse{Version: r.GetVersion(), ErrorCode: refusal.Code}, nil, true
	})
}

func TestAClusterThatRefusesIdempotenceGetsTheRecordsAndOneWarning(t *testing.T) {
	const noFencing, noIdempotence = "no transactional ID", "refuses idempotent writes"
	withoutTheRequest := kversion.Stable()
	withoutTheRequest.SetMaxKeyVersion(kmsg.InitProducerID.Int16(), -1)
	for name, c := range map[string]struct {
		transactional, plain, produce *kerr.Error
		opts                          []kgo.Opt
		warning                       string
	}{
		"nothing is refused":       {},
		"the client disables it":   {plain: kerr.UnknownServerError, transactional: kerr.UnknownServerError, opts: []kgo.Opt{kgo.DisableIdempotentWrite()}},
		"no ACL for the ID":        {transactional: kerr.TransactionalIDAuthorizationFailed, warning: noFencing},
		"no coordinator":           {transactional: kerr.CoordinatorNotAvailable, warning: noFencing},
		"no ACL at all":            {transactional: kerr.TransactionalIDAuthorizationFailed, plain: kerr.ClusterAuthorizationFailed, warning: noIdempotence},
		"no such request":          {opts: []kgo.Opt{kgo.MaxVersions(withoutTheRequest)}, warning: noIdempotence},
		"an old message format":    {produce: kerr.UnsupportedForMessageFormat, warning: noIdempotence},
		"any other refusal":        {transactional: kerr.TopicAuthorizationFailed, plain: kerr.TopicAuthorizationFailed, warning: noIdempotence},
		"the request always fails": {transactional: kerr.UnknownServerError, plain: kerr.UnknownServerError, warning: noIdempotence},
		"no ID is ever accepted":   {produce: kerr.UnknownProducerID, warning: noIdempotence},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake(t, 3, c.opts...)
				f.refuseProducerID(c.transactional, c.plain)
				if c.produce != nil {
					f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: c.produce, Count: -1, When: func(r kmsg.Request) bool {
						var batch kmsg.RecordBatch
						_ = batch.ReadFrom(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records)
						return batch.ProducerID >= 0
					}})
				}
				_, orders := openTopic(t, t.TempDir(), 3)
				for _, p := range orders.Partitions() {
					fill(t, p, 10)
				}
				var logged bytes.Buffer
				require.NoError(t, kafka.Forward(t.Context(), f.client, orders, kafka.Options{StopAtEnd: true, Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
				for n, p := range orders.Partitions() {
					kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), f.records(n))
				}
				if c.warning == "" {
					require.Empty(t, logged.String())
				} else {
					require.Equal(t, 1, strings.Count(logged.String(), c.warning), logged.String())
				}
			})
		})
	}
}

func TestPassingTroubleWithProducerIDsCostsNoProtection(t *testing.T) {
	for _, c := range []struct {
		code    *kerr.Error
		lasts   time.Duration
		restart bool
	}{
		{kerr.ConcurrentTransactions, 5 * time.Second, true},
		{kerr.CoordinatorLoadInProgress, 25 * time.Second, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(t, 1)
			trouble := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: c.code, Count: -1})
			time.AfterFunc(c.lasts, trouble.Remove)
			l, client := f.throughLink()
			sendLateRequest(t, l, client, "orders", c.restart)
			require.Equal(t, []string{"v1", "v2"}, values(f.records(0)), c.code)
		})
	}
}

func TestProtectionReturnsOnceProducerIDsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		trouble := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.UnknownServerError, Count: -1})
		l, client := f.throughLink()
		stop := start(t, client, p, kafka.Options{})
		appendValue(t, p, "v0")
		time.Sleep(time.Hour)
		require.EqualValues(t, 1, cursor(t, p))

		trouble.Remove()
		held := l.holdNext()
		for _, value := range []string{"v1", "v2"} {
			appendValue(t, p, value)
			time.Sleep(time.Minute)
		}
		(<-held)()
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, []string{"v0", "v1", "v2"}, values(f.records(0)))
	})
}

func TestSequencesHoldWithoutATransactionalID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 1)
		f.refuseProducerID(kerr.TransactionalIDAuthorizationFailed, nil)
		l, client := f.throughLink()
		sendLateRequest(t, l, client, "orders", false)
		require.Equal(t, []string{"v1", "v2"}, values(f.records(0)))
	})
}

// count returns the number of requests of one kind that the cluster gets from now on.
func (f fake) count(key kmsg.Key) func() int {
	var mu sync.Mutex
	n := 0
	f.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.KeepControl()
		mu.Lock()
		defer mu.Unlock()
		n++
		return nil, nil, false
	})
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return n
	}
}

func TestTheTransactionalIDIsRenewedDaily(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		requests := f.count(kmsg.InitProducerID)
		stop := start(t, f.client, p, kafka.Options{})
		for _, wait := range []time.Duration{time.Hour, 24 * time.Hour, time.Minute} {
			fill(t, p, 10)
			time.Sleep(wait)
		}
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, 2, requests())
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), f.records(0))
	})
}
