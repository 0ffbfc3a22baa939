package retention

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

// Workload is the write load on one partition, and how long its records are retained.
type Workload struct {
	// Rate is records a second, and RecordBytes the size of a key and a value together.
	Rate        float64
	RecordBytes int64
	Retention   time.Duration
	// BatchRecords is how many records one append writes. The default is 1.
	BatchRecords int64
	// SegmentBytes is segment.bytes. The default is 1 GiB.
	SegmentBytes int64
}

// Plan is the storage that a Workload needs, without compression.
type Plan struct {
	Records int64
	// PayloadBytes is rate × size × time, and PayloadSegments how many segments that fills.
	PayloadBytes, PayloadSegments int64
	// LogBytes is PayloadBytes plus the batch and record headers, and Segments how many
	// segments that fills.
	LogBytes, Segments int64
	// IndexBytes is an upper bound on the offset and time indexes, at the default
	// index.interval.bytes.
	IndexBytes int64
	// DiskBytes is LogBytes and IndexBytes. Retention deletes only whole segments, so
	// allow space for one more segment.
	DiskBytes int64
}

// Sizes in Kafka's format, in bytes.
const (
	batchHeader   = 61
	indexEntries  = 8 + 12 // an offset index entry and a time index entry
	indexInterval = 4096
)

// PlanStorage sizes one partition.
func PlanStorage(w Workload) (Plan, error) {
	const maxBatch, maxBytes = 256 << 20, 1 << 62
	perBatch, segment := cmp.Or(w.BatchRecords, 1), cmp.Or(w.SegmentBytes, 1<<30)
	allPositive := w.Rate > 0 && w.Retention > 0 && min(w.RecordBytes, perBatch, segment) > 0 // false for a NaN rate
	if !allPositive {
		return Plan{}, fmt.Errorf("the rate, record size, retention, batch and segment size are %v, %d, %v, %d and %d; each must be above 0",
			w.Rate, w.RecordBytes, w.Retention, perBatch, segment)
	}
	if float64(perBatch)*(float64(w.RecordBytes)+7) > maxBatch {
		return Plan{}, fmt.Errorf("a batch of %d records of %d bytes would exceed the limit of %d bytes", perBatch, w.RecordBytes, maxBatch)
	}
	records, batch := math.Round(w.Rate*w.Retention.Seconds()), batchBytes(perBatch, w.RecordBytes)
	if math.Ceil(records/float64(perBatch))*float64(batch) > maxBytes {
		return Plan{}, fmt.Errorf("%.3g records of %d bytes are more than any disk holds; check the units", records, w.RecordBytes)
	}
	p := Plan{Records: int64(records), PayloadBytes: int64(records) * w.RecordBytes}
	p.PayloadSegments = ceilDiv(p.PayloadBytes, segment)
	batches := ceilDiv(p.Records, perBatch)
	p.LogBytes, p.Segments = batches*batch, ceilDiv(batches, max(1, segment/batch))
	p.IndexBytes = (batches/(indexInterval/batch+1) + p.Segments) * indexEntries
	p.DiskBytes = p.LogBytes + p.IndexBytes
	return p, nil
}

// batchBytes is the size of a batch of records that have one time and no headers.
func batchBytes(records, size int64) int64 {
	var buf [binary.MaxVarintLen64]byte
	varint := func(n int64) int64 { return int64(binary.PutVarint(buf[:], n)) }
	total := int64(batchHeader)
	for delta := range records {
		const oneByteFields = 4 // attributes, time, key length, header count
		body := oneByteFields + varint(delta) + varint(size) + size
		total += varint(body) + body
	}
	return total
}

func ceilDiv(a, b int64) int64 { return a/b + min(a%b, 1) }
