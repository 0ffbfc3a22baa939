package kafkaserver

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/partition"
)

// remembered is how many of a producer's last batches are known again. It is the most that a client has in flight.
const remembered = 5

// span is a batch's place in its producer's sequence.
type span struct {
	Epoch       int16
	First, Last int32
}

func spanOf(b *kmsg.RecordBatch) span {
	return span{b.ProducerEpoch, b.FirstSequence, advance(b.FirstSequence, b.LastOffsetDelta)}
}

// advance wraps around to 0, as sequence numbers do.
func advance(sequence, by int32) int32 { return (sequence + by) & math.MaxInt32 }

// storedBatch is a batch that is in the log.
type storedBatch struct {
	span
	Offset int64 // -1 if there is no batch, and Last only says which number comes next
}

// producerState is what one partition's log has of one producer. It is stored as it is.
type producerState struct {
	ID     int64
	Active int64 // when it last sent a batch, in milliseconds since 1970
	// MaySkip means that its last batches may have left the log before they were noted.
	MaySkip bool
	Recent  [remembered]storedBatch // newest first
}

// producer is an idempotent producer, as one partition knows it.
type producer struct {
	producerState
	queue []pendingBatch // oldest first; each is written only if the one before is
}

type pendingBatch struct {
	span
	pending serving.Pending
}

// newProducer returns a producer whose next batch is first.
func newProducer(id int64, first span) *producer {
	p := &producer{producerState: producerState{ID: id}}
	for i := range p.Recent {
		p.Recent[i] = storedBatch{span{Epoch: first.Epoch, Last: advance(first.First, -1)}, -1}
	}
	return p
}

// remember ignores a batch that it has already been told of.
func (p *producer) remember(b storedBatch) {
	if b.Offset > p.Recent[0].Offset {
		copy(p.Recent[1:], p.Recent[:])
		p.Recent[0], p.MaySkip = b, false
	}
}

// ended is a context with which Pending.Wait does not wait.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// poll returns the result of an append, if it has one yet.
func poll(w serving.Pending) (offset int64, done bool, err error) {
	offset, err = w.Wait(ended)
	if errors.Is(err, context.Canceled) && errors.Is(err, partition.ErrUnknownOutcome) {
		return 0, false, nil
	}
	return offset, true, err
}

// settle takes the batches that have their results off the queue.
func (p *producer) settle() {
	for len(p.queue) > 0 {
		switch offset, done, err := poll(p.queue[0].pending); {
		case !done:
			return
		case err != nil: // and so will all that follow
			p.queue = nil
		default:
			p.remember(storedBatch{p.queue[0].span, offset})
			p.queue = p.queue[1:]
		}
	}
	p.queue = nil
}

// starter queues a batch, to be written only if after is nil or succeeds.
type starter func(after serving.Pending) (serving.Pending, error)

// append starts a batch if it is the next, and finds the original if it is a retry.
func (p *producer) append(batch span, start starter) (queuedBatch, error) {
	p.settle()
	p.Active = time.Now().UnixMilli()
	last, maySkip := pendingBatch{span: p.Recent[0].span}, p.MaySkip
	if len(p.queue) > 0 {
		last, maySkip = p.queue[len(p.queue)-1], false
	}
	if batch.Epoch < last.Epoch {
		return queuedBatch{}, refuse(kerr.InvalidProducerEpoch, "producer %d has gone on from epoch %d to %d", p.ID, batch.Epoch, last.Epoch)
	}
	if original, found := p.find(batch); found {
		return original, nil
	}
	next := advance(last.Last, 1)
	if batch.Epoch > last.Epoch {
		next = 0
	}
	if inOrder := batch.First == next || maySkip && batch.First > next; !inOrder {
		return queuedBatch{}, refuse(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence number %d, and the next is %d", p.ID, batch.First, next)
	}
	pending, err := start(last.pending)
	if err == nil {
		_, _, err = poll(pending)
	}
	if err != nil {
		return queuedBatch{}, err
	}
	p.queue = append(p.queue, pendingBatch{batch, pending})
	return queuedBatch{pending: pending}, nil
}

func (p *producer) find(batch span) (original queuedBatch, found bool) {
	for _, b := range p.queue {
		if b.span == batch {
			return queuedBatch{pending: b.pending, appendTime: true}, true
		}
	}
	for _, b := range p.Recent {
		if b.span == batch && b.Offset >= 0 {
			return queuedBatch{offset: b.Offset, appendTime: true}, true
		}
	}
	return original, false
}
