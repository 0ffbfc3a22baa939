package partition

import (
	"context"
	"fmt"

	"github.com/seglog/seglog/log"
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

// ownFrom returns an offset from which no batch is part of a transaction.
func (p *Partition) ownFrom() int64 {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	return p.syncer.file.checkpoint.OwnFrom
}
