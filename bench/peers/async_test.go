package peers

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// inFlight is how many appends the writer is ahead of their acknowledgements. Pebble allows 4,095.
const inFlight = 4000

// asyncWriter starts an append in one of inFlight slots, and waits for the last one started there.
type asyncWriter interface {
	asyncAppender(value []byte) (start, wait func(slot int) error)
}

// BenchmarkAsync measures one goroutine's single appends that survive power loss, when it does
// not wait for each.
func BenchmarkAsync(b *testing.B) {
	each(b, "writers=1", []adapter{seglog, pebble, pebbleRecycled}, func(b *testing.B, log adapter) {
		c := workload{valueBytes, 1, b.N}.config(b.TempDir())
		c.Synced = true
		touchMemory(b)
		out := create(b, log, c)
		start, wait := out.(asyncWriter).asyncAppender(values(1, valueBytes)[0])
		var m meter
		b.ResetTimer()
		m.run(b, func() (err error) {
			for i := 0; i < b.N+inFlight && err == nil; i++ {
				if i >= inFlight {
					err = wait(i % inFlight)
				}
				if i < b.N && err == nil {
					err = start(i % inFlight)
				}
			}
			return err
		})
		b.StopTimer()
		m.report(b, b.N)
		require.NoError(b, errors.Join(out.finish(), out.Close()))
		replayAll(b, log, c, false, new(meter))
	})
}

func (l seglogLog) asyncAppender(value []byte) (start, wait func(slot int) error) {
	records, pending := []partition.Record{{Value: value}}, make([]*partition.Pending, inFlight)
	start = func(slot int) error {
		pending[slot] = l.AppendAsync(context.Background(), records...)
		return nil
	}
	wait = func(slot int) error {
		_, err := pending[slot].Wait(context.Background())
		return err
	}
	return start, wait
}

func (w *logWriter) asyncAppender(value []byte) (start, wait func(slot int) error) {
	synced, errs := make([]sync.WaitGroup, inFlight), make([]error, inFlight)
	start = func(slot int) error {
		synced[slot].Add(1)
		_, err := w.SyncRecord(value, &synced[slot], &errs[slot])
		return err
	}
	wait = func(slot int) error {
		synced[slot].Wait()
		return errs[slot]
	}
	return start, wait
}
