package kafkaserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// The timestamps of ListOffsets that stand for something else.
const (
	latestOffset     = -1
	earliestOffset   = -2
	largestTimestamp = -3
)

func (r *request) listOffsets(in *kmsg.ListOffsetsRequest, out *kmsg.ListOffsetsResponse) {
	ctx, cancel := context.WithTimeout(r.ctx, readTimeout)
	defer cancel()
	for _, t := range in.Topics {
		answered := kmsg.NewListOffsetsResponseTopic()
		answered.Topic = t.Topic
		for _, asked := range t.Partitions {
			result := kmsg.NewListOffsetsResponseTopicPartition()
			result.Partition, result.Offset, result.Timestamp = asked.Partition, -1, -1
			_, p, err := r.partition(t.Topic, asked.Partition)
			if err == nil {
				err = lookUp(ctx, p, asked.Timestamp, &result)
			}
			result.ErrorCode = r.code(err)
			answered.Partitions = append(answered.Partitions, result)
		}
		out.Topics = append(out.Topics, answered)
	}
}

// lookUp leaves out as it is if no record matches.
func lookUp(ctx context.Context, p *partition.Partition, timestamp int64, out *kmsg.ListOffsetsResponseTopicPartition) error {
	from := time.UnixMilli(timestamp)
	switch {
	case timestamp == earliestOffset:
		out.Offset = p.StartOffset()
		return nil
	case timestamp == latestOffset:
		out.Offset = p.EndOffset()
		return syncBelow(p, out.Offset)
	case timestamp == largestTimestamp:
		from = slices.MaxFunc(p.Segments(), func(a, b partition.Segment) int { return a.MaxTime.Compare(b.MaxTime) }).MaxTime
	case timestamp < 0:
		return kerr.UnsupportedVersion
	}
	for {
		offset, err := p.OffsetAt(ctx, from)
		if err != nil || offset >= p.EndOffset() {
			return err
		}
		record, err := p.Get(ctx, offset)
		removed := errors.Is(err, partition.ErrOutOfRange) || errors.Is(err, partition.ErrNotFound)
		switch {
		case removed || err == nil && record.Time.Before(from): // the log has changed between the two calls
			continue
		case err != nil:
			return err
		}
		out.Offset, out.Timestamp = offset, max(record.Time.UnixMilli(), log.NoTime)
		return syncBelow(p, offset)
	}
}

func (r *request) deleteRecords(in *kmsg.DeleteRecordsRequest, out *kmsg.DeleteRecordsResponse) {
	for _, t := range in.Topics {
		answered := kmsg.NewDeleteRecordsResponseTopic()
		answered.Topic = t.Topic
		for _, asked := range t.Partitions {
			result := kmsg.NewDeleteRecordsResponseTopicPartition()
			start, err := r.deleteBefore(t.Topic, asked.Partition, asked.Offset)
			result.Partition, result.LowWatermark, result.ErrorCode = asked.Partition, start, r.code(err)
			answered.Partitions = append(answered.Partitions, result)
		}
		out.Topics = append(out.Topics, answered)
	}
}

func (r *request) deleteBefore(name string, n int32, offset int64) (start int64, err error) {
	_, p, err := r.partition(name, n)
	if err = cmp.Or(r.writable(), err); err != nil {
		return -1, err
	}
	if !strings.Contains(p.Settings()[settings.CleanupPolicy].Value, "delete") {
		return -1, kerr.PolicyViolation
	} else if offset == latestOffset {
		offset = p.EndOffset()
	}
	if err := p.DeleteBefore(offset); err != nil {
		return -1, err
	}
	return p.StartOffset(), nil
}
