package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// stopGrace is how long a request that is on the wire may outlive its context, so
// that a clean stop sends nothing twice.
const stopGrace = 2 * time.Second

// A batch of several records that times out is halved, down to minNarrowed bytes.
// Batches then stay that small for narrowFor, in case it was the link that was slow.
const minNarrowed, narrowFor = 8 << 10, 10 * time.Minute

var errSlow = errors.New("the batch timed out, and a smaller one may not")

// narrowing is a limit on batches that lapses.
type narrowing struct {
	bytes int
	until time.Time
}

// remote is the topic in Kafka.
//
// It makes its own produce requests, one at a time for each local partition and
// destination. Client.Produce would not do: when a batch fails, records handed to
// it a moment later still go out, and overtake those that must be sent again.
type remote struct {
	client *kgo.Client
	topic  string
	logger *slog.Logger

	// From the client's options.
	compressor kgo.Compressor
	backoff    func(failures int) time.Duration
	timeout    time.Duration
	autoCreate bool
	maxRequest int

	count    atomic.Int64          // of partitions
	maxBatch atomic.Int64          // falls when the broker finds a batch too large
	route    atomic.Pointer[route] // nil when it must be asked for
	narrowed atomic.Pointer[narrowing]
}

// batchLimit returns how large a new batch may be.
func (r *remote) batchLimit() int {
	limit := int(r.maxBatch.Load())
	if n := r.narrowed.Load(); n != nil && time.Now().Before(n.until) {
		return min(limit, n.bytes)
	}
	return limit
}

// route is where the topic's partitions are.
type route struct {
	topicID [16]byte
	leaders []int32 // by partition; negative for none
}

func newRemote(client *kgo.Client, topic string, logger *slog.Logger) (*remote, error) {
	if client.OptValue(kgo.RequiredAcks) != kgo.AllISRAcks() {
		return nil, errors.New("the client does not wait for all in-sync replicas, so Kafka could lose what it acknowledged; leave kgo.RequiredAcks at its default")
	}
	r := &remote{client: client, topic: topic, logger: logger}
	r.compressor, _ = client.OptValue(kgo.WithCompressor).(kgo.Compressor)
	r.autoCreate, _ = client.OptValue(kgo.AllowAutoTopicCreation).(bool)
	backoff, ok1 := client.OptValue(kgo.RetryBackoffFn).(func(int) time.Duration)
	timeout, ok2 := client.OptValue(kgo.ProduceRequestTimeout).(time.Duration)
	maxRequest, ok3 := client.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	maxBatch, ok4 := client.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32)
	if !ok1 || !ok2 || !ok3 || !ok4 {
		return nil, fmt.Errorf("this version of franz-go describes its options in an unknown way: %w", errors.ErrUnsupported)
	}
	const envelope = 512 // the request around a batch
	r.backoff, r.timeout, r.maxRequest = backoff, timeout, int(maxRequest)-envelope
	r.maxBatch.Store(int64(maxBatch(topic)))
	return r, nil
}

// partitions waits for the topic, and returns how many partitions it had when
// first seen. Following its growth would move keys while their records are in flight.
func (r *remote) partitions(ctx context.Context) (int, error) {
	err := r.persist(ctx, func(route *route) error {
		r.count.CompareAndSwap(0, int64(len(route.leaders)))
		return nil
	})
	return int(r.count.Load()), err
}

// produce returns when Kafka has acknowledged a batch, or will not take it, or with errSlow.
func (r *remote) produce(ctx context.Context, to int, b *batch) error {
	wire := b.wire
	if len(wire) > r.maxRequest {
		return fmt.Errorf("%d bytes pass the client's kgo.BrokerMaxWriteBytes: %w", len(wire), kerr.MessageTooLarge)
	}
	graced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		pause(graced, stopGrace)
		cancel()
	})()
	return r.persist(ctx, func(route *route) error {
		if to >= len(route.leaders) {
			return kerr.UnknownTopicOrPartition
		} else if route.leaders[to] < 0 {
			return kerr.LeaderNotAvailable
		}
		request := kmsg.NewPtrProduceRequest()
		request.Acks, request.TimeoutMillis = -1, int32(r.timeout.Milliseconds())
		request.Topics = []kmsg.ProduceRequestTopic{{
			Topic: r.topic, TopicID: route.topicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(to), Records: wire}},
		}}
		response, err := request.RequestWith(graced, r.client.Broker(int(route.leaders[to])))
		if errors.Is(err, os.ErrDeadlineExceeded) && len(b.offsets) > 1 && len(wire) > minNarrowed {
			r.narrowed.Store(&narrowing{min(r.batchLimit(), len(b.plain)/2), time.Now().Add(narrowFor)})
			r.route.CompareAndSwap(route, nil) // or the leader is gone
			return errSlow
		} else if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return errors.New("the broker's answer does not match the request")
		}
		answer := &response.Topics[0].Partitions[0]
		err = kerr.ErrorForCode(answer.ErrorCode)
		if err != nil && answer.ErrorMessage != nil {
			err = fmt.Errorf("%w (%s)", err, *answer.ErrorMessage)
		}
		return err
	})
}

// persist tries until there is an outcome that waiting cannot change.
func (r *remote) persist(ctx context.Context, try func(*route) error) error {
	const warnEvery = time.Minute
	var warned time.Time
	for failures := 1; ctx.Err() == nil; failures++ {
		route, err := r.findRoute(ctx)
		if err == nil {
			err = try(route)
		}
		if err == nil && failures > 1 {
			r.logger.Info("Kafka answers again", "topic", r.topic)
		}
		if err == nil || isFinal(err) || errors.Is(err, errSlow) {
			return err
		}
		r.route.CompareAndSwap(route, nil)
		if ctx.Err() == nil && time.Since(warned) > warnEvery {
			warned = time.Now()
			r.logger.Warn("Kafka takes no records; they wait in the log", "topic", r.topic, "error", err)
		}
		pause(ctx, r.backoff(failures))
	}
	return ctx.Err()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (r *remote) findRoute(ctx context.Context) (*route, error) {
	if known := r.route.Load(); known != nil {
		return known, nil
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &r.topic}}, r.autoCreate
	response, err := request.RequestWith(ctx, r.client)
	if err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 {
		return nil, errors.New("the broker's answer does not match the request")
	}
	topic := &response.Topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, fmt.Errorf("the cluster has no such topic; create it: %w", err)
	} else if err != nil {
		return nil, err
	} else if len(topic.Partitions) == 0 {
		return nil, kerr.LeaderNotAvailable
	}
	found := &route{topicID: topic.TopicID, leaders: make([]int32, len(topic.Partitions))}
	for _, p := range topic.Partitions {
		if 0 <= p.Partition && int(p.Partition) < len(found.leaders) {
			found.leaders[p.Partition] = p.Leader
		}
	}
	r.route.Store(found)
	return found, nil
}

// refusedTLS matches the alerts by which a broker refuses our certificate, its lack,
// or our settings. Package tls gives them no type that can be named.
var refusedTLS = regexp.MustCompile(`certificate|handshake failure|access denied|protocol version|insufficient security`)

// isFinal reports whether an error needs a person. Any other may be an outage.
func isFinal(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return !refusal.Retriable && refusal != kerr.UnknownServerError && refusal != kerr.RebootstrapRequired
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" && refusedTLS.MatchString(op.Err.Error()) {
		return true
	}
	return untrusted || errors.Is(err, kgo.ErrClientClosed)
}

func isTooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

// blamesRecords reports whether Kafka refused a batch for what it holds.
func blamesRecords(err error) bool {
	return isTooLarge(err) || errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTimestamp)
}
