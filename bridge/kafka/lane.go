package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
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

// lane sends one stream's batches to one Kafka partition, one at a time, and numbers their
// records. It is not safe for concurrent use.
type lane struct {
	producer *producer
	to       int
	reached  int64 // the local offset of the batch that is being delivered

	as       identity
	isSpent  bool  // no more may be sent under as
	sequence int32 // of the next record
	// inDoubt has the batches that were sent with this sequence number, and that Kafka may
	// have stored or may yet store. Each is the first part of the one before it.
	inDoubt     []*batch
	unconfirmed int   // the calls of confirmLarger for them that got no answer
	storedBelow int64 // Kafka has this lane's records below this local offset
	refusals    int   // of its identities, since a batch was last acknowledged or protection was lowered
}

// produce sends b, and retries until Kafka acknowledges it, the error is permanent, or ctx
// ends. It returns errBatchTimeout if b timed out and should be split.
func (l *lane) produce(ctx context.Context, b *batch) error {
	r := l.producer.remote
	if b.offsets[0] < l.storedBelow { // it is part of a batch that arrived after all
		return nil
	} else if len(b.wire) > r.maxRequest {
		return fmt.Errorf("%d bytes exceed the client's kgo.BrokerMaxWriteBytes: %w", len(b.wire), kerr.MessageTooLarge)
	}
	requestCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		sleep(requestCtx, stopGrace)
		cancel()
	})()
	return r.retry(ctx, func(route *route) error {
		if l.to >= len(route.leaders) {
			return kerr.UnknownTopicOrPartition
		} else if route.leaders[l.to] < 0 {
			return kerr.LeaderNotAvailable
		} else if err := l.chooseIdentity(ctx, b); err != nil {
			return err
		}
		err := l.attempt(requestCtx, route, b)
		if errors.Is(err, kerr.OutOfOrderSequenceNumber) && len(l.inDoubt) > 1 {
			return l.confirmLarger(requestCtx, route)
		}
		canSplit := len(b.offsets) > 1 && len(b.wire) > minSplitBytes
		if errors.Is(err, os.ErrDeadlineExceeded) && canSplit {
			r.slowLinkLimit.Store(&temporaryLimit{min(r.batchLimit(), len(b.uncompressed)/2), time.Now().Add(slowLinkPeriod)})
			_, _ = r.findRoute(ctx, route) // the timeout may instead mean that the leader has changed
			return errBatchTimeout
		}
		return l.handleRefusedIdentity(err)
	})
}

// chooseIdentity takes the producer's latest identity, except while a batch is in doubt:
// Kafka recognises a duplicate only under the identity of the original.
func (l *lane) chooseIdentity(ctx context.Context, b *batch) error {
	if len(l.inDoubt) > 0 && !l.isSpent {
		return nil
	}
	var spent *identity
	wouldWrap := int64(l.sequence)+int64(len(b.offsets)) >= math.MaxInt32
	if l.isSpent || wouldWrap {
		spent = &l.as
	}
	latest, err := l.producer.identity(ctx, spent)
	l.producer.remote.warnOfLostProtection()
	if err == nil && (latest != l.as || spent != nil) {
		l.as, l.isSpent, l.sequence = latest, false, 0
		l.inDoubt, l.unconfirmed = nil, 0
	}
	return err
}

// attempt sends b once, and records what became of it.
func (l *lane) attempt(ctx context.Context, route *route, b *batch) error {
	b.stamp(l.as, l.sequence)
	err := l.producer.remote.produce(ctx, route, l.to, b.wire)
	// Some brokers acknowledge a duplicate with an error code. That proves only that they
	// have the smallest of the batches in doubt.
	mayBeStored := len(l.inDoubt) > 0 && len(b.offsets) <= len(l.inDoubt[len(l.inDoubt)-1].offsets)
	if err == nil || mayBeStored && errors.Is(err, kerr.DuplicateSequenceNumber) {
		l.sequence += int32(len(b.offsets))
		l.storedBelow = b.offsets[len(b.offsets)-1] + 1
		l.inDoubt, l.unconfirmed, l.refusals = nil, 0, 0
		return nil
	}
	// Even an error from the broker, such as NOT_LEADER_OR_FOLLOWER, can come after it stored the batch.
	if !isRecordError(err) && !slices.Contains(l.inDoubt, b) {
		l.inDoubt = append(l.inDoubt, b)
	}
	return err
}

// maxUnconfirmed is how often confirmLarger may time out. The link may be too slow for the
// larger batch ever to be acknowledged, so its parts are then sent as duplicates.
const maxUnconfirmed = 8

// confirmLarger is for when Kafka refuses the sequence number of the first part of a batch
// that timed out. The whole batch may have arrived, and Kafka then acknowledges it as a
// duplicate if it is sent again. An error makes the caller send the part again.
func (l *lane) confirmLarger(ctx context.Context, route *route) (err error) {
	for _, larger := range l.inDoubt[:len(l.inDoubt)-1] {
		err = l.attempt(ctx, route, larger)
		if !errors.Is(err, kerr.OutOfOrderSequenceNumber) {
			break
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		l.unconfirmed++
	}
	if isRecordError(err) || l.unconfirmed >= maxUnconfirmed {
		err = kerr.OutOfOrderSequenceNumber
	}
	return l.handleRefusedIdentity(err)
}

// maxRefusals is how many identities of one kind Kafka may refuse in a row. A server that
// gives such identities and never accepts them then gets the next weaker kind.
const maxRefusals = 8

// handleRefusedIdentity returns err, unless that is about the batch's identity or sequence
// number. It then arranges for the batch to be sent under a new identity, and returns an
// error that is retried. That can duplicate the batch, where assuming that Kafka has it
// could lose it.
func (l *lane) handleRefusedIdentity(err error) error {
	switch {
	case err == nil || l.as.protection == unprotected:
		return err
	case isAny(err, kerr.ClusterAuthorizationFailed, kerr.UnsupportedForMessageFormat):
		l.producer.remote.limitProtection(unprotected, err)
	case l.as.protection == fenced && isAny(err, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping, kerr.TransactionalIDAuthorizationFailed):
		l.producer.remote.limitProtection(idempotent, err)
	case isAny(err, kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber, kerr.UnknownProducerID,
		kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.ProducerFenced):
		l.refusals++
		if l.refusals == maxRefusals {
			l.refusals = 0
			l.producer.remote.limitProtection(l.as.protection-1, err)
		}
	default:
		return err
	}
	l.isSpent = true
	return errors.New("starting a new sequence after " + err.Error())
}

// skip gives up the next record, whose sequence number goes to the record after it. If
// Kafka may have stored that number, the lane needs a new identity.
func (l *lane) skip() {
	if len(l.inDoubt) > 0 {
		l.isSpent, l.inDoubt = true, nil
	}
}
