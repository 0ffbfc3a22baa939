package read

import (
	"context"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Pick reads the batch of s that holds the first of some ascending offsets, and returns how many
// of them it has dealt with, which is at least one. It gives keep the record at each of those that
// is not in a gap, in memory of its own. The caller must then ask snapshot.ShouldRetry.
func (l *Log) Pick(ctx context.Context, s *snapshot.Snapshot, offsets []int64, keep func(log.Record)) (n int, err error) {
	g := getters.Get().(*getter)
	defer g.release()
	pos := position{oneBatch: true}
	s = l.renewed(s)
	batches, err := pos.read(ctx, l, s, g.buf, offsets[0])
	if len(batches) == 0 {
		return 1, err
	}
	batch, _ := log.First(batches)
	for n = 1; n < len(offsets) && offsets[n] < batch.NextOffset(); {
		n++
	}
	if hidden, err := new(transactions).hides(ctx, l, s, batch); hidden || err != nil {
		return n, err
	}
	g.decoder.Recycle()
	err = g.decoder.Reset(batch)
	record := log.Record{Offset: -1}
	for _, offset := range offsets[:n] {
		for err == nil && record.Offset < offset && g.decoder.More() {
			g.decoder.Skip(offset)
			err = g.decoder.Next(&record)
		}
		if err != nil {
			return n, pos.segment.Corrupt(pos.startOf(batches), err)
		}
		if record.Offset == offset {
			keep(Clone(record))
		}
	}
	return n, nil
}
