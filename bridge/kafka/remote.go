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

// stopGrace is how long a produce request that is in flight may continue after its
// context ends. If the response arrives in that time, the batch is committed, and the
// next call does not send it again.
const stopGrace = 2 * time.Second

// If a batch of several records and more than minSplitBytes bytes times out, the link may
// be too slow for its size. The batch is split in two, and new batches are limited to
// half its size for slowLinkPeriod.
const minSplitBytes, slowLinkPeriod = 8 << 10, 10 * time.Minute

var errBatchTimeout = errors.New("the batch timed out, and a smaller one may not")

// temporaryLimit is a limit on the size of batches that expires.
type temporaryLimit struct {
	bytes int
	until time.Time
}

// remote is the destination topic in Kafka.
//
// It makes its own produce requests, one at a time for each pair of a local and a Kafka
// partition. Client.Produce cannot keep the order: if a batch fails, records given to the
// client just afterwards are still sent, ahead of the batch that must be sent again.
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

	count         atomic.Int64          // of partitions
	maxBatch      atomic.Int64          // in bytes; lowered when the broker rejects a batch as too large
	route         atomic.Pointer[route] // nil if the next request must first fetch metadata
	slowLinkLimit atomic.Pointer[temporaryLimit]
}

// batchLimit returns how large a new batch may be.
func (r *remote) batchLimit() int {
	limit := int(r.maxBatch.Load())
	if n := r.slowLinkLimit.Load(); n != nil && time.Now().Before(n.until) {
		return min(limit, n.bytes)
	}
	return limit
}

// route is the topic's metadata that a produce request needs.
type route struct {
	topicID [16]byte
	leaders []int32 // broker IDs by partition; negative if there is no leader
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
	if knownTypes := ok1 && ok2 && ok3 && ok4; !knownTypes {
		return nil, fmt.Errorf("this version of franz-go describes its options in an unknown way: %w", errors.ErrUnsupported)
	}
	const requestOverhead = 512 // the bytes of a produce request besides its batch
	r.backoff, r.timeout, r.maxRequest = backoff, timeout, int(maxRequest)-requestOverhead
	r.maxBatch.Store(int64(maxBatch(topic)))
	return r, nil
}

// partitions waits until the topic exists, and returns the partition count that it had
// when first seen. Using a later count would move keys while their records are in flight.
func (r *remote) partitions(ctx context.Context) (int, error) {
	err := r.retry(ctx, func(route *route) error {
		r.count.CompareAndSwap(0, int64(len(route.leaders)))
		return nil
	})
	return int(r.count.Load()), err
}

// produce sends b to partition to, and retries until Kafka acknowledges it, the error is
// permanent, or ctx ends. It returns errBatchTimeout if b timed out and should be split.
func (r *remote) produce(ctx context.Context, to int, b *batch) error {
	wire := b.wire
	if len(wire) > r.maxRequest {
		return fmt.Errorf("%d bytes exceed the client's kgo.BrokerMaxWriteBytes: %w", len(wire), kerr.MessageTooLarge)
	}
	requestCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		sleep(requestCtx, stopGrace)
		cancel()
	})()
	return r.retry(ctx, func(route *route) error {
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
		response, err := request.RequestWith(requestCtx, r.client.Broker(int(route.leaders[to])))
		canSplit := len(b.offsets) > 1 && len(wire) > minSplitBytes
		if errors.Is(err, os.ErrDeadlineExceeded) && canSplit {
			r.slowLinkLimit.Store(&temporaryLimit{min(r.batchLimit(), len(b.uncompressed)/2), time.Now().Add(slowLinkPeriod)})
			r.route.CompareAndSwap(route, nil) // the timeout may instead mean that the leader has changed
			return errBatchTimeout
		} else if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return errors.New("the broker's response does not match the request")
		}
		result := &response.Topics[0].Partitions[0]
		err = kerr.ErrorForCode(result.ErrorCode)
		if err != nil && result.ErrorMessage != nil {
			err = fmt.Errorf("%w (%s)", err, *result.ErrorMessage)
		}
		return err
	})
}

// retry calls try until it succeeds, returns a permanent error or errBatchTimeout, or ctx
// ends. After any other failure retry backs off, and fetches the topic's metadata again.
func (r *remote) retry(ctx context.Context, try func(*route) error) error {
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
		if err == nil || isPermanent(err) || errors.Is(err, errBatchTimeout) {
			return err
		}
		r.route.CompareAndSwap(route, nil)
		if ctx.Err() == nil && time.Since(warned) > warnEvery {
			warned = time.Now()
			r.logger.Warn("Kafka takes no records; they wait in the log", "topic", r.topic, "error", err)
		}
		sleep(ctx, r.backoff(failures))
	}
	return ctx.Err()
}

// sleep returns after d, or when ctx ends.
func sleep(ctx context.Context, d time.Duration) {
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
		return nil, errors.New("the broker's response does not match the request")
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

// refusedTLS matches the TLS alerts that a broker sends when the client's certificate is
// bad or missing, or its TLS settings are unacceptable. Package tls exports no type for a
// received alert, so only the text identifies it.
var refusedTLS = regexp.MustCompile(`certificate|handshake failure|access denied|protocol version|insufficient security`)

// isPermanent reports whether retrying cannot fix err. Any other error is treated as an outage.
func isPermanent(err error) bool {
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

// isRecordError reports whether Kafka rejected a batch because of its records.
func isRecordError(err error) bool {
	return isTooLarge(err) || errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTimestamp)
}
