package peers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

const followers = 2

// BenchmarkBusy times each of seglog's single appends while two followers read and
// retention trims the log to two segments. Synced appends are too slow to fill segments
// of the usual size, so theirs are 1 MiB.
func BenchmarkBusy(b *testing.B) {
	for _, mode := range []struct {
		name string
		config
	}{
		{"interval", config{SegmentBytes: scaled(segmentBytes), Records: scaled(1_000_000)}},
		{"always", config{SegmentBytes: scaled(1 << 20), Records: scaled(10_000), Synced: true}},
	} {
		b.Run(fmt.Sprintf("sync=%s/log=seglog", mode.name), func(b *testing.B) {
			type sum struct {
				times    []time.Duration
				followed int64
			}
			c, times := mode.config, make([]time.Duration, mode.Records)
			all := bursts(b, func(dir string, s *sum) {
				c.Dir = dir
				s.followed += appendWhileBusy(b, c, times)
				s.times = append(s.times, times...)
			})
			reportPercentiles(b, all.times)
			// Below 100 if retention deleted records before a follower read them.
			report(b, "%-followed", 100*float64(all.followed)/float64(followers*len(all.times)))
		})
	}
}

// appendWhileBusy returns how many records the followers read between them.
func appendWhileBusy(b *testing.B, c config, times []time.Duration) int64 {
	opts := seglogOptions(c)
	opts.Retention = retention.MaxBytes(2 * opts.SegmentBytes)
	p, err := partition.Open(c.Dir, opts)
	require.NoError(b, err)

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var retaining, following sync.WaitGroup
	retaining.Go(func() {
		retention.Run(ctx, 10*time.Millisecond, func(err error) {
			if !errors.Is(err, context.Canceled) {
				b.Error(err)
			}
		}, p)
	})
	var followed atomic.Int64
	for range followers {
		r, err := p.NewReader(0, partition.ReaderOptions{Follow: true, ReuseBuffers: true, AutoOffsetReset: partition.ResetEarliest})
		require.NoError(b, err)
		following.Go(func() {
			for r.Offset() < int64(len(times)) {
				records, err := r.Read(ctx)
				if err != nil {
					b.Error(err)
					return
				}
				followed.Add(int64(len(records)))
			}
		})
	}

	timeEach(b, times, seglogLog{p}.appender(values(1, valueBytes)))
	dropped := p.Stats().DroppedSegments
	following.Wait()
	stop()
	retaining.Wait()
	require.NoError(b, p.Close())
	if !testing.Short() { // a short run can end before the second retention run
		require.Positive(b, dropped, "retention dropped nothing during the appends")
	}
	return followed.Load()
}
