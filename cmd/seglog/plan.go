package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

func planCommand(a *app) *cobra.Command {
	return parent("plan", "Work out how much disk, and how many partitions", planStorageCommand(a), planPartitionsCommand(a))
}

type storageRow struct {
	Partitions      int64 `json:"partitions"`
	Records         int64 `json:"records"`
	PayloadBytes    int64 `json:"payload_bytes"`
	PayloadSegments int64 `json:"payload_segments"`
	LogBytes        int64 `json:"log_bytes"`
	IndexBytes      int64 `json:"index_bytes"`
	DiskBytes       int64 `json:"disk_bytes"`
	Segments        int64 `json:"segments"`
	TotalBytes      int64 `json:"total_disk_bytes"`
}

func planStorageCommand(a *app) *cobra.Command {
	var (
		rate              option[float64]
		size, segment     option[int64]
		keep              option[time.Duration]
		batch, partitions option[int]
	)
	c := leaf("storage", "The disk that a rate of records needs", 0, 0, func(context.Context, []string) error {
		w := retention.Workload{
			Rate: rate.value, RecordBytes: size.value, Retention: keep.value,
			BatchRecords: int64(max(batch.value, 1)), SegmentBytes: cmp.Or(segment.value, 1<<30),
		}
		p, err := retention.PlanStorage(w)
		n := int64(max(partitions.value, 1))
		if err != nil {
			return err
		} else if p.DiskBytes > math.MaxInt64/n {
			return errors.New("that is more than any disk holds; check the units")
		}
		if a.json {
			showJSON(a, storageRow{n, p.Records, p.PayloadBytes, p.PayloadSegments, p.LogBytes, p.IndexBytes, p.DiskBytes, p.Segments, n * p.DiskBytes})
			return nil
		}
		row := func(what string, bytes, segments int64) []string {
			return []string{what, withCommas(bytes), scaled(bytes, 1000, "B"), withCommas(segments)}
		}
		rows := [][]string{row("keys and values", p.PayloadBytes, p.PayloadSegments), row("with batch and index overhead", p.DiskBytes, p.Segments)}
		if n > 1 {
			rows = append(rows, row("all "+counted(n, "partition"), n*p.DiskBytes, n*p.Segments))
		}
		a.printf("%s for each partition, %d to a batch, in segments of %s\n", counted(p.Records, "record"), w.BatchRecords, formatBytes(w.SegmentBytes))
		show(a, rows, "STORAGE\tBYTES\tSIZE\tSEGMENTS", func(cells []string) []string { return cells })
		return nil
	})
	rate.add(c, "rate", "N", parseRate, "records a second, for each partition")
	size.add(c, "size", "SIZE", parseSize, "the size of a record's key and value, such as 512 or 2KiB")
	keep.add(c, "retention", "DURATION", parseDuration, "how long records stay, such as 36h or 7d")
	batch.add(c, "batch", "N", atLeast(1), "records to an append (default 1)")
	segment.add(c, "segment-bytes", "SIZE", parseSize, "segment.bytes (default 1GiB)")
	partitions.add(c, "partitions", "N", atLeast(1), "also show the total for this many partitions")
	requireFlags(c, "rate", "size", "retention")
	return c
}

// decimal does not match 2.000, which means two thousand in many countries.
var decimal = regexp.MustCompile(`^(\d+(\.\d\d?)?|0\.\d+)$`)

func parseRate(text string) (float64, error) {
	text = strings.TrimSuffix(text, "/s")
	if !decimal.MatchString(text) {
		return 0, errors.New("write a number with no separator between the thousands, such as 2000 or 0.5")
	}
	return strconv.ParseFloat(text, 64)
}

// throughput is a rate a second: in bytes if the flag had a unit, and otherwise in
// whatever the user counts, such as records.
type throughput struct {
	rate    float64
	inBytes bool
}

func parseThroughput(text string) (throughput, error) {
	text = strings.TrimSuffix(text, "/s")
	if !hasUnit(text) {
		rate, err := parseRate(text)
		return throughput{rate, false}, err
	}
	bytes, err := parseSize(text)
	return throughput{float64(bytes), true}, err
}

func parseShare(text string) (float64, error) {
	digits, isPercent := strings.CutSuffix(text, "%")
	share, err := parseRate(strings.TrimSpace(digits))
	if isPercent {
		share /= 100
	}
	if err != nil || !isPercent && share >= 1 {
		return 0, errors.New("write a percentage, such as 50%")
	}
	return share, nil
}

func planPartitionsCommand(a *app) *cobra.Command {
	var target, producer, consumer option[throughput]
	var headroom option[float64]
	c := leaf("partitions", "The partitions that a throughput needs", 0, 0, func(context.Context, []string) error {
		if inBytes := target.value.inBytes; producer.value.inBytes != inBytes || consumer.value.inBytes != inBytes {
			return errors.New("give a unit, such as MB, to all of --target, --producer and --consumer, or to none")
		}
		p, err := topic.PlanPartitions(topic.Throughput{
			Target: target.value.rate, Producer: producer.value.rate, Consumer: consumer.value.rate, Headroom: headroom.value,
		})
		switch {
		case err != nil:
			return err
		case a.json:
			showJSON(a, map[string]int{"for_producers": p.ForProducers, "for_consumers": p.ForConsumers, "partitions": p.Partitions})
		default:
			a.printf("%s: producers need %d, and consumers need %d\n", counted(p.Partitions, "partition"), p.ForProducers, p.ForConsumers)
		}
		return nil
	})
	target.add(c, "target", "RATE", parseThroughput, "what the topic must carry a second, such as 60MB")
	producer.add(c, "producer", "RATE", parseThroughput, "what one partition can take a second")
	consumer.add(c, "consumer", "RATE", parseThroughput, "what one consumer can handle a second")
	headroom.add(c, "headroom", "SHARE", parseShare, "room to grow, such as 50%")
	requireFlags(c, "target", "producer", "consumer")
	return c
}
