package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// transactions hides what Kafka's read_committed consumers would not see. seglog
// writes no transactions, but a log that Kafka wrote may hold them, and the
// records of one that was aborted stay there. Its fate is in the producer's next
// marker, further on. One with no marker was open when the log left Kafka, and
// can never commit.
type transactions struct {
	// markers holds, for each producer, those found from the batch last asked
	// about up to scanned, in order.
	markers map[int64][]marker
	scanned int64
	buf     []byte
}

type marker struct {
	offset    int64
	committed bool
}

// hides reports whether b belongs to a transaction that did not commit. Batches
// must be asked about in order.
func (t *transactions) hides(ctx context.Context, p *Partition, v *view, b log.Batch) (bool, error) {
	producer, transactional := b.Transaction()
	if !transactional {
		return false, nil
	}
	if t.markers == nil || t.scanned < b.NextOffset() {
		t.markers, t.scanned = map[int64][]marker{}, b.NextOffset()
	}
	for pl := new(place); ; {
		ahead := t.markers[producer]
		for len(ahead) > 0 && ahead[0].offset < b.BaseOffset() {
			ahead = ahead[1:]
		}
		if t.markers[producer] = ahead; len(ahead) > 0 {
			return !ahead[0].committed, nil
		}
		if t.scanned >= v.end() {
			return true, p.checkTransactionOver(b)
		}
		if err := t.scan(ctx, p, v, pl); err != nil {
			return false, err
		}
	}
}

// checkTransactionOver refuses to give up on a transaction that a broker may yet commit.
func (p *Partition) checkTransactionOver(b log.Batch) error {
	running, err := p.brokerRuns()
	if running && p.opts.ReadOnly {
		return fmt.Errorf("offset %d is in a transaction that the running broker has not ended: %w", b.BaseOffset(), ErrUnavailable)
	}
	return err
}

// scan takes note of the markers in one read.
func (t *transactions) scan(ctx context.Context, p *Partition, v *view, pl *place) error {
	if t.buf == nil {
		t.buf = make([]byte, 64<<10)
	}
	batches, err := pl.read(ctx, p, v, t.buf, t.scanned)
	if err != nil {
		return err
	}
	for len(batches) > 0 {
		var b log.Batch
		b, batches = log.First(batches)
		if producer, committed, ok := b.Marker(); ok {
			t.markers[producer] = append(t.markers[producer], marker{b.BaseOffset(), committed})
		}
	}
	t.scanned = max(t.scanned, pl.at.Offset)
	return nil
}

// openTransactions holds, for each producer, the batches that a repair has passed
// and whose marker it has not. Lost offsets may have held that marker, and a later
// one must not be taken for it, so the batches are given up with them.
type openTransactions struct {
	batches map[int64][]undecided
	ownFrom int64 // the checkpoint's

	// Batches in a segment that the repair does not read cannot be given up.
	skipped bool          // there was such a segment
	doubt   *CorruptError // the first loss after it that may have held a marker
	exposed bool          // after that loss comes a marker, or a segment that may have one
	seen    bool          // the log has transactions
}

type undecided struct {
	in     *segment.Findings
	damage segment.Damage
}

// skip passes a segment that is not read, and may have the markers of those open.
func (open *openTransactions) skip() {
	clear(open.batches)
	open.skipped, open.exposed = true, open.doubt != nil
}

// check refuses a repair after which a marker might commit an aborted transaction.
func (open *openTransactions) check() error {
	if !open.seen || !open.exposed {
		return nil
	}
	return fmt.Errorf("%w; it may hold the end of a Kafka transaction that began in an evicted segment: "+
		"repair again with the log's store, and every offset in RepairOptions.Cold (repair --cold)", open.doubt)
}

func (open *openTransactions) follow(seg *segment.Segment, found *segment.Findings) {
	damage, parts := slices.Clone(found.Damage), found.Transactional
	found.Transactional, open.seen = nil, open.seen || len(parts) > 0
	for len(damage) > 0 || len(parts) > 0 {
		if len(parts) == 0 || len(damage) > 0 && damage[0].From.Byte < parts[0].From.Byte {
			if d := damage[0]; d.From.Offset < d.To.Offset {
				if open.giveUp(); open.skipped && open.doubt == nil && d.From.Offset < open.ownFrom {
					open.doubt = d.Cause
				}
			}
			damage = damage[1:]
			continue
		}
		if part := parts[0]; part.Marker {
			delete(open.batches, part.Producer)
			open.exposed = open.doubt != nil
		} else {
			d := segment.Damage{From: part.From, To: part.To, Cause: seg.Corrupt(part.From, errUndecided)}
			open.batches[part.Producer] = append(open.batches[part.Producer], undecided{found, d})
		}
		parts = parts[1:]
	}
}

var errUndecided = errors.New("the end of its transaction may be among the offsets lost later")

func (open *openTransactions) giveUp() {
	for _, batches := range open.batches {
		for _, b := range batches {
			b.in.Damage = append(b.in.Damage, b.damage)
		}
	}
	clear(open.batches)
}
