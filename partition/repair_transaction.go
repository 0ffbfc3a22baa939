package partition

import (
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/segment"
)

// openTransactions holds, for each producer, the batches that a repair has passed
// and whose marker it has not. Lost offsets may have held that marker, and a later
// one must not be taken for it, so the batches are given up with them.
type openTransactions struct {
	batches map[int64][]undecided
	ownFrom int64

	// Batches in a segment that the repair does not read cannot be given up.
	skipped bool          // there was such a segment
	doubt   *CorruptError // the first loss after it that may have held a marker
	exposed bool          // after that loss comes a marker, or a segment that may have one
}

type undecided struct {
	in     *segment.Findings
	damage segment.Damage
}

// skip passes a segment that is not read, and may have the markers of those open.
func (open *openTransactions) skip(base int64) {
	clear(open.batches)
	open.skipped, open.exposed = true, open.exposed || open.doubt != nil && base < open.ownFrom
}

// check refuses a repair after which a marker might commit an aborted transaction.
func (open *openTransactions) check() error {
	if !open.exposed {
		return nil
	}
	return fmt.Errorf("%w; it may hold the end of a Kafka transaction that began in an evicted segment: "+
		"repair again with the log's store, and every offset in RepairOptions.Cold (repair --cold)", open.doubt)
}

func (open *openTransactions) follow(seg *segment.Segment, found *segment.Findings) {
	damage, parts := slices.Clone(found.Damage), found.Transactional
	found.Transactional = nil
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
