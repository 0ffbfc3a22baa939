package operations

import (
	"context"
	"fmt"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Compact has a row for each partition, even if some fail.
var Compact = Operation[CompactRequest, Compacting, []CompactedRow]{"compact", compact}

// CompactRequest names some topics, or else stands for all that are compacted.
type CompactRequest struct {
	Topics []string
	DryRun bool
}

// Compacting is how much compaction has freed of the bytes that a topic had.
type Compacting struct {
	Topic         string
	Freed, Before int64
}

// CompactedRow is what compaction did in one partition.
type CompactedRow struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Removed   int64  `json:"removed_records"`
	Freed     int64  `json:"freed_bytes"`
	// Bytes and Dirty are from after the compaction. Dirty includes the active segment.
	Bytes int64 `json:"bytes"`
	Dirty int64 `json:"uncompacted_bytes"`
}

func compact(ctx context.Context, d *topic.Dir, r CompactRequest, out Output[Compacting]) (rows []CompactedRow, err error) {
	err = inspect.EachReadable(d, r.Topics, func(t *topic.Topic) error {
		if len(r.Topics) == 0 && !inspect.IsCompacted(t) {
			return nil
		}
		if warning, applies := inspect.MovedKeysWarning(t); applies {
			out.Note(warning)
		}
		before := sizeOf(t).Bytes
		defer out.reportProgress(func() Compacting { return Compacting{t.Name(), max(before-sizeOf(t).Bytes, 0), before} })()
		more, err := compactTopic(ctx, t, r.DryRun)
		rows = append(rows, more...)
		return err
	})
	return rows, err
}

func compactTopic(ctx context.Context, t *topic.Topic, dryRun bool) (rows []CompactedRow, err error) {
	if !inspect.IsCompacted(t) {
		return nil, fmt.Errorf("topic %s has cleanup.policy=delete, and compaction removes records for good; "+
			"allow it with: seglog configs alter %[1]s --add-config cleanup.policy=compact", t.Name())
	}
	var results []partition.Compaction
	if !dryRun {
		results, err = t.Compact(ctx)
	}
	for n, p := range inspect.Present(t) {
		stats, segments := p.Stats(), p.Segments()
		row := CompactedRow{Topic: t.Name(), Partition: n, Bytes: stats.Bytes, Dirty: stats.DirtyBytes + segments[len(segments)-1].Bytes}
		if n < len(results) {
			row.Removed, row.Freed = results[n].RemovedRecords, results[n].FreedBytes
		}
		rows = append(rows, row)
	}
	return rows, err
}

// topicSize is some of the Stats of a topic's partitions, added up.
type topicSize struct{ Bytes, DirtyBytes, DroppedBytes int64 }

func sizeOf(t *topic.Topic) (sum topicSize) {
	for _, p := range inspect.Present(t) {
		s := p.Stats()
		sum = topicSize{sum.Bytes + s.Bytes, sum.DirtyBytes + s.DirtyBytes, sum.DroppedBytes + s.DroppedBytes}
	}
	return sum
}
