package kafka_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/partition"
)

func TestAResetMissesOnlyTheOffsetsThatWereNeverSent(t *testing.T) {
	for _, c := range []struct {
		sent    int
		resetTo int64
		missed  []partition.Range
	}{
		{sent: 3, resetTo: 0},
		{sent: 3, resetTo: 12},
		{sent: 3, resetTo: 13},
		{sent: 3, resetTo: 50, missed: []partition.Range{{From: 13, To: 50}}},
		{sent: 0, resetTo: 0},
		{sent: 0, resetTo: 50, missed: []partition.Range{{From: 10, To: 50}}},
	} {
		for _, reports := range []bool{true, false} {
			t.Run(fmt.Sprint(c.sent, c.resetTo, reports), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f, p := newFake(t, 1), open(t, unsynced)
					require.NoError(t, p.ResetTo(10))
					var missed []partition.Range
					var opts kafka.Options
					if reports {
						opts.OnMissed = func(_ int, r partition.Range) { missed = append(missed, r) }
					}
					stop := start(t, f.client, p, opts)
					var want []string
					for i := range c.sent {
						want = append(want, fmt.Sprint(i))
						appendValue(t, p, want[i])
					}
					time.Sleep(time.Minute)
					require.NoError(t, p.ResetTo(c.resetTo))
					appendValue(t, p, "new")
					time.Sleep(time.Minute)
					err := stop()
					if !reports && c.missed != nil {
						require.ErrorIs(t, err, partition.ErrOutOfRange)
						require.Equal(t, c.missed[0].From, cursor(t, p))
						return
					}
					require.Equal(t, context.Canceled, err)
					require.Equal(t, c.missed, missed)
					require.Equal(t, append(want, "new"), values(f.records(0)))
					require.Equal(t, c.resetTo+1, cursor(t, p))
				})
			})
		}
	}
}

func TestAMissIsReportedOnceAfterAResetOfAnEmptyLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		var missed []partition.Range
		stop := start(t, f.client, p, kafka.Options{OnMissed: func(_ int, r partition.Range) { missed = append(missed, r) }})
		time.Sleep(700 * time.Millisecond)
		require.NoError(t, p.ResetTo(50))
		time.Sleep(time.Minute)
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, []partition.Range{{From: 0, To: 50}}, missed)
	})
}
