package peers

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	valueBytes   = 512
	segmentBytes = 64 << 20
)

// workload is a log's worth of appends.
type workload struct{ valueBytes, batch, records int }

func (w workload) String() string { return fmt.Sprintf("value=%d/batch=%d", w.valueBytes, w.batch) }

func (w workload) config(dir string) config {
	return config{Dir: dir, ValueBytes: w.valueBytes, SegmentBytes: segmentBytes, Records: w.records}
}

// singles is the workload of the headline rows, which fills four segments.
func singles() workload { return workload{valueBytes, 1, scaled(400_000)} }

// workloads has each size of value, appended singly and in batches. Every log rolls in each.
func workloads() (list []workload) {
	for _, w := range []workload{singles(), {100, 1, scaled(700_000)}, {16 << 10, 1, scaled(10_000)}} {
		list = append(list, w, workload{w.valueBytes, 100, w.records})
	}
	return list
}

func scaled(n int) int {
	if testing.Short() {
		return n / 100
	}
	return n
}

// values returns the same incompressible values on every call.
func values(count, size int) [][]byte {
	data := make([]byte, count*size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return slices.Collect(slices.Chunk(data, size))
}

// appendTo returns a function that appends the whole workload.
func (w workload) appendTo(log writer) func() error {
	appendBatch := log.appender(values(w.batch, w.valueBytes))
	return func() error {
		for range w.records / w.batch {
			if err := appendBatch(); err != nil {
				return err
			}
		}
		return nil
	}
}
