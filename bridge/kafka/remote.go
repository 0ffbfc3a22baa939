package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/chanmutex"
)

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
	route         atomic.Pointer[route] // the latest; nil before the first
	slowLinkLimit atomic.Pointer[temporaryLimit]

	fetchMu  chanmutex.Mutex // held while metadata is fetched
	fetches  atomic.Int64    // counts the fetches that have ended
	fetched  time.Time       // when the last one ended
	fetchErr error           // and how

	mu         sync.Mutex
	retrying   int        // the calls of retry that have failed and not yet returned
	warned     time.Time  // when the present outage was last logged
	best       protection // the most that producers ask for
	worst      protection // the least that one has got
	unreported *lostProtection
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
	r := &remote{client: client, topic: topic, logger: logger, fetchMu: chanmutex.New(), best: fenced, worst: fenced}
	if disabled, _ := client.OptValue(kgo.DisableIdempotentWrite).(bool); disabled {
		r.best = unprotected
	}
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

// produce makes one produce request.
func (r *remote) produce(ctx context.Context, route *route, to int, wire []byte) error {
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, int32(r.timeout.Milliseconds())
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: r.topic, TopicID: route.topicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(to), Records: wire}},
	}}
	response, err := request.RequestWith(ctx, r.client.Broker(int(route.leaders[to])))
	if err != nil {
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
}

// retry calls try until it succeeds, returns a permanent error or errBatchTimeout, or ctx
// ends. After any other failure retry backs off, and uses newer metadata.
func (r *remote) retry(ctx context.Context, try func(*route) error) (err error) {
	var failed *route
	for failures := 1; ctx.Err() == nil; failures++ {
		var route *route
		route, err = r.findRoute(ctx, failed)
		if err == nil {
			err, failed = try(route), route
		}
		if err == nil || isPermanent(err) || errors.Is(err, errBatchTimeout) {
			return err
		}
		if failures == 1 {
			r.beginRetrying()
			defer func() { r.endRetrying(err == nil) }()
		}
		if ctx.Err() == nil {
			r.warnOfOutage(err)
		}
		sleep(ctx, r.backoff(failures))
	}
	return ctx.Err()
}

func (r *remote) beginRetrying() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retrying++
}

// warnOfOutage logs err, at most once a minute for all partitions together.
func (r *remote) warnOfOutage(err error) {
	r.mu.Lock()
	isDue := time.Since(r.warned) > time.Minute
	if isDue {
		r.warned = time.Now()
	}
	r.mu.Unlock()
	if isDue {
		r.logger.Warn("Kafka takes no records; they wait in the log", "topic", r.topic, "error", err)
	}
}

func (r *remote) endRetrying(succeeded bool) {
	r.mu.Lock()
	r.retrying--
	isOver := succeeded && r.retrying == 0
	if isOver {
		r.warned = time.Time{}
	}
	r.mu.Unlock()
	if isOver {
		r.logger.Info("Kafka answers again", "topic", r.topic)
	}
}

// sleep returns after d, or when ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// metadataInterval is the least time between two requests for metadata. Each answer lists
// every partition, so a request for each partition that fails would cost their square.
const metadataInterval = 100 * time.Millisecond

// findRoute returns the latest route, and first fetches one if the latest is failed, which
// may be nil. Callers that wait for the same fetch share its result.
func (r *remote) findRoute(ctx context.Context, failed *route) (*route, error) {
	if known := r.route.Load(); known != failed {
		return known, nil
	}
	fetches := r.fetches.Load()
	if err := r.fetchMu.LockContext(ctx); err != nil {
		return nil, err
	}
	defer r.fetchMu.Unlock()
	if known := r.route.Load(); known != failed {
		return known, nil
	}
	if r.fetches.Load() == fetches {
		sleep(ctx, metadataInterval-time.Since(r.fetched))
		r.fetchErr = r.fetchRoute(ctx)
		r.fetched = time.Now()
		r.fetches.Add(1)
	}
	return r.route.Load(), r.fetchErr
}

func (r *remote) fetchRoute(ctx context.Context) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &r.topic}}, r.autoCreate
	response, err := request.RequestWith(ctx, r.client)
	if err != nil {
		return err
	}
	if len(response.Topics) != 1 {
		return errors.New("the broker's response does not match the request")
	}
	topic := &response.Topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("the cluster has no such topic; create it: %w", err)
	} else if err != nil {
		return err
	} else if len(topic.Partitions) == 0 {
		return kerr.LeaderNotAvailable
	}
	found := &route{topicID: topic.TopicID, leaders: make([]int32, len(topic.Partitions))}
	for _, p := range topic.Partitions {
		if 0 <= p.Partition && int(p.Partition) < len(found.leaders) {
			found.leaders[p.Partition] = p.Leader
		}
	}
	r.route.Store(found)
	return nil
}

// refusedTLS matches the TLS alerts that a broker sends when the client's certificate is
// bad or missing, or its TLS settings are unacceptable. Package tls exports no type for a
// received alert, so only the text identifies it.
var refusedTLS = regexp.MustCompile(`certificate|handshake failure|access denied|protocol version|insufficient security`)

// isPermanent reports whether retrying cannot fix err. Any other error is treated as an outage.
func isPermanent(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return !refusal.Retriable && !isAny(refusal, kerr.UnknownServerError, kerr.RebootstrapRequired, kerr.ConcurrentTransactions)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" && refusedTLS.MatchString(op.Err.Error()) {
		return true
	}
	return untrusted || errors.Is(err, kgo.ErrClientClosed)
}

func isAny(err error, codes ...*kerr.Error) bool {
	return slices.ContainsFunc(codes, func(code *kerr.Error) bool { return errors.Is(err, code) })
}

func isTooLarge(err error) bool {
	return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge)
}

// isRecordError reports whether Kafka rejected a batch because of its records.
func isRecordError(err error) bool {
	return isTooLarge(err) || isAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp)
}
