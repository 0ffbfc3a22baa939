package repair

import (
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// openTransactions follows Kafka's transactions through the segments that a repair reads, in
// order. If offsets are lost while a transaction is open, its marker may be among them, and
// the producer's next marker must not be taken for it. So the open transaction's batches are
// discarded too.
type openTransactions struct {
	batches            map[int64][]openBatch // by producer
	noTransactionsFrom int64

	// A repair cannot discard batches in an evicted segment that it does not read.
	skippedSegment bool
	lossAfterSkip  *log.CorruptError // the first loss after such a segment that may have held a marker
	markerFollows  bool              // after that loss comes a marker, or an unread segment that may have one
}

// openBatch is a batch whose marker has not been seen yet, as the damage that it would become.
type openBatch struct {
	in     *segment.Findings
	damage segment.Damage
}

func newOpenTransactions(noTransactionsFrom int64) *openTransactions {
	return &openTransactions{batches: map[int64][]openBatch{}, noTransactionsFrom: noTransactionsFrom}
}

// skip passes a segment that is not read. It may have the markers of the open transactions.
func (open *openTransactions) skip(base int64) {
	clear(open.batches)
	open.skippedSegment = true
	if open.lossAfterSkip != nil && base < open.noTransactionsFrom {
		open.markerFollows = true
	}
}

// check refuses a repair after which a marker might commit an aborted transaction.
func (open *openTransactions) check() error {
	if !open.markerFollows {
		return nil
	}
	return fmt.Errorf("%w; it may hold the end of a Kafka transaction that began in an evicted segment: "+
		"repair again with the log's store, and every offset in RepairOptions.Cold (repair --cold)", open.lossAfterSkip)
}

var errMarkerLost = errors.New("the end of its transaction may be among the offsets lost later")

// follow passes a segment. It may add damage to found, and to the findings of earlier segments.
func (open *openTransactions) follow(seg *segment.Segment, found *segment.Findings) {
	damage := slices.Clone(found.Damage)
	for _, part := range found.Transactional {
		for ; len(damage) > 0 && damage[0].From.Byte < part.From.Byte; damage = damage[1:] {
			open.lose(damage[0])
		}
		if part.Marker {
			delete(open.batches, part.Producer)
			open.markerFollows = open.lossAfterSkip != nil
		} else {
			d := segment.Damage{From: part.From, To: part.To, Cause: seg.Corrupt(part.From, errMarkerLost)}
			open.batches[part.Producer] = append(open.batches[part.Producer], openBatch{found, d})
		}
	}
	for _, d := range damage {
		open.lose(d)
	}
	found.Transactional = nil
}

// lose passes a damaged range. If it held any offsets, every open batch becomes damage.
func (open *openTransactions) lose(d segment.Damage) {
	if d.From.Offset >= d.To.Offset {
		return
	}
	for _, batches := range open.batches {
		for _, b := range batches {
			b.in.Damage = append(b.in.Damage, b.damage)
		}
	}
	clear(open.batches)
	if open.skippedSegment && open.lossAfterSkip == nil && d.From.Offset < open.noTransactionsFrom {
		open.lossAfterSkip = d.Cause
	}
}
