package read

import (
	"context"
	"fmt"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// transactions hides what Kafka's read_committed consumers would not see. seglog writes no
// transactions, but a log that Kafka wrote may hold them, and the records of an aborted one
// stay in the log. The producer's next marker, further on, says whether it committed. A
// transaction with no marker was open when the log left Kafka, and can never commit.
type transactions struct {
	// markers holds each producer's markers, in order, from the batch that hides was last
	// asked about up to the offset scanned.
	markers map[int64][]marker
	scanned int64
	buf     []byte
}

type marker struct {
	offset    int64
	committed bool
}

// hides reports whether b belongs to a transaction that did not commit. It must be asked
// about batches in the order of their offsets.
func (t *transactions) hides(ctx context.Context, l *Log, s *snapshot.Snapshot, b log.Batch) (bool, error) {
	producer, transactional := b.Transaction()
	if !transactional {
		return false, nil
	}
	if t.markers == nil || t.scanned < b.NextOffset() {
		t.markers, t.scanned = map[int64][]marker{}, b.NextOffset()
	}
	for pos := new(position); ; {
		ahead := t.markers[producer]
		for len(ahead) > 0 && ahead[0].offset < b.BaseOffset() {
			ahead = ahead[1:]
		}
		t.markers[producer] = ahead
		if len(ahead) > 0 {
			return !ahead[0].committed, nil
		}
		if t.scanned >= s.End() {
			return true, l.checkCannotCommit(b)
		}
		if err := t.findMarkers(ctx, l, s, pos); err != nil {
			return false, err
		}
	}
}

// checkCannotCommit returns ErrUnavailable if a running broker may still commit the open
// transaction of b.
func (l *Log) checkCannotCommit(b log.Batch) error {
	running, err := scan.BrokerRuns(meta.Root(l.dir))
	if running && l.dir.ReadOnly {
		return fmt.Errorf("offset %d is in a transaction that the running broker has not ended: %w", b.BaseOffset(), errs.ErrUnavailable)
	}
	return err
}

// findMarkers makes one read, and records the markers in it.
func (t *transactions) findMarkers(ctx context.Context, l *Log, s *snapshot.Snapshot, pos *position) error {
	if t.buf == nil {
		t.buf = make([]byte, 64<<10)
	}
	batches, err := pos.read(ctx, l, s, t.buf, t.scanned)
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
	t.scanned = max(t.scanned, pos.at.Offset)
	return nil
}
