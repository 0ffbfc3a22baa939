package kafka

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/chanmutex"
)

// protection says which late requests the brokers can recognise and drop.
type protection int32

const (
	// unprotected batches have no producer ID.
	unprotected protection = iota
	// idempotent batches have a producer ID and sequence numbers. The ID is new for each call
	// of Forward, so a request left by an earlier call is not recognised.
	idempotent
	// fenced batches have the producer ID of a transactional ID. Kafka gives each call the
	// same producer ID with a higher epoch, and a partition that has seen an epoch refuses the
	// lower ones. No transaction is ever begun.
	//
	// Kafka keeps the ID, and not a file of ours, because a copy of that file would give two
	// forwarders the same ID and epoch. Kafka would drop one's records as the other's duplicates.
	fenced
)

// identity is the producer ID and epoch that a batch carries.
type identity struct {
	protection protection
	id         int64
	epoch      int16
}

var anonymous = identity{unprotected, -1, -1}

const (
	// coordinatorWait is how long a transaction coordinator is waited for. A cluster with too
	// few brokers for its transaction log never has one.
	coordinatorWait = 10 * time.Second
	// renewInterval is well within the week after which Kafka forgets an unused transactional ID.
	renewInterval = 24 * time.Hour
)

// A cluster can serve metadata and take records, yet fail every request for a producer ID
// without ever refusing it. After maxFailures in a row, over at least failurePeriod, batches
// go unprotected, and the cluster is asked again in each askAgainInterval. An outage does not
// reach maxFailures, because a retry first waits for new metadata.
const maxFailures, failurePeriod, askAgainInterval = 3, 30 * time.Second, 10 * time.Minute

// producer holds the identity under which one local partition is sent.
type producer struct {
	remote          *remote
	transactionalID string

	mu      chanmutex.Mutex // held while the identity is renewed
	current identity
	expires time.Time // zero before the first identity
	retired bool      // current must not be given out again

	failures     int // of the latest requests for a producer ID, in a row
	failingSince time.Time
}

func newProducer(r *remote, logID, cursor string) *producer {
	log, _, _ := strings.Cut(logID, ".") // the rest changes with each truncation
	name := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", log, cursor, r.topic))
	return &producer{remote: r, transactionalID: fmt.Sprintf("seglog-%x", name[:16]), mu: chanmutex.New()}
}

// retire makes the next identity a new one. No lane may be sending.
func (p *producer) retire() { p.retired = true }

// identity returns the identity for a new batch. If spent is not nil, the result has not been
// used by the lane that spent it.
func (p *producer) identity(ctx context.Context, spent *identity) (identity, error) {
	if err := p.mu.LockContext(ctx); err != nil {
		return anonymous, err
	}
	defer p.mu.Unlock()
	isValid := time.Now().Before(p.expires) && p.current.protection <= p.remote.bestProtection()
	isSpent := p.retired || spent != nil && *spent == p.current
	switch {
	case isValid && (!isSpent || p.current.protection == unprotected):
	case isValid && p.current.protection == idempotent && p.current.epoch < math.MaxInt16-1:
		p.current.epoch++ // a producer without a transactional ID may raise its own epoch
	default:
		fresh, err := p.requestBest(ctx)
		if err != nil {
			return anonymous, err
		}
		p.current, p.expires = fresh, time.Now().Add(renewInterval)
		if fresh.protection == unprotected {
			p.expires = time.Now().Add(askAgainInterval)
		}
	}
	p.retired = false
	return p.current, nil
}

// requestBest gets a new identity, with the best protection that the cluster gives.
func (p *producer) requestBest(ctx context.Context) (identity, error) {
	r := p.remote
	var notFenced error
	if r.bestProtection() == fenced {
		var fresh identity
		fresh, notFenced = p.requestFenced(ctx)
		if notFenced == nil {
			return fresh, nil
		} else if isRefusal(notFenced) {
			r.limitProtection(idempotent, notFenced)
		}
	}
	if r.bestProtection() == unprotected {
		return anonymous, nil
	}
	fresh, err := p.request(ctx, idempotent)
	switch {
	case err == nil && notFenced != nil: // the cluster is up, and only its coordinator failed
		r.noteLostProtection(idempotent, notFenced)
	case isRefusal(err):
		r.limitProtection(unprotected, err)
		return anonymous, nil
	case err != nil && ctx.Err() == nil:
		if p.failures == 0 {
			p.failingSince = time.Now()
		}
		p.failures++
		if p.failures >= maxFailures && time.Since(p.failingSince) >= failurePeriod {
			r.noteLostProtection(unprotected, err)
			return anonymous, nil
		}
	}
	return fresh, err
}

func (p *producer) requestFenced(ctx context.Context) (identity, error) {
	ctx, cancel := context.WithTimeout(ctx, coordinatorWait)
	defer cancel()
	for {
		fresh, err := p.request(ctx, fenced)
		if err == nil || isRefusal(err) || isPermanent(err) || ctx.Err() != nil {
			return fresh, err
		}
		sleep(ctx, 250*time.Millisecond)
	}
}

func (p *producer) request(ctx context.Context, wanted protection) (identity, error) {
	request := kmsg.NewPtrInitProducerIDRequest()
	if wanted == fenced {
		request.TransactionalID, request.TransactionTimeoutMillis = &p.transactionalID, 1000
	}
	response, err := request.RequestWith(ctx, p.remote.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err == nil && (response.ProducerID < 0 || response.ProducerEpoch < 0) {
		err = kerr.UnsupportedVersion
	}
	if err != nil {
		return anonymous, fmt.Errorf("getting a producer ID: %w", err)
	}
	p.failures = 0
	return identity{wanted, response.ProducerID, response.ProducerEpoch}, nil
}

// isRefusal reports whether the cluster will not give a producer ID of the kind asked for.
func isRefusal(err error) bool {
	if err == nil {
		return false
	}
	// Package kgo exports no error for a request that the broker, or kgo.MaxVersions, lacks.
	isUnknownRequest := strings.Contains(err.Error(), "broker is too old") || strings.Contains(err.Error(), "request key is unknown")
	_, isFromKafka := errors.AsType[*kerr.Error](err)
	isFailedLogin := isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState)
	return isUnknownRequest || isFromKafka && isPermanent(err) && !isFailedLogin
}

// lostProtection is why batches go with less protection than fenced.
type lostProtection struct {
	left  protection
	cause error
}

func (r *remote) bestProtection() protection {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.best
}

// limitProtection keeps every producer of this call from asking for more than limit.
func (r *remote) limitProtection(limit protection, cause error) {
	r.mu.Lock()
	r.best = min(r.best, limit)
	r.mu.Unlock()
	r.noteLostProtection(limit, cause)
}

// noteLostProtection leaves the warning to warnOfLostProtection, since the caller may hold
// a producer's lock.
func (r *remote) noteLostProtection(left protection, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left < r.worst {
		r.worst, r.unreported = left, &lostProtection{left, cause}
	}
}

func (r *remote) warnOfLostProtection() {
	r.mu.Lock()
	lost := r.unreported
	r.unreported = nil
	r.mu.Unlock()
	switch {
	case lost == nil:
	case lost.left == idempotent:
		r.logger.Warn("Kafka gives no transactional ID, so a request left by an earlier run can arrive out of order", "topic", r.topic, "error", lost.cause)
	default:
		r.logger.Warn("Kafka refuses idempotent writes, so a request that timed out can arrive twice and out of order", "topic", r.topic, "error", lost.cause)
	}
}
