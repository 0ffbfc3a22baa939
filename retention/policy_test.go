package retention_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/retention"
)

const day = 24 * time.Hour

// sample has four sealed segments of 100 bytes and 10 offsets, and 50 bytes more.
func sample() retention.Log {
	now := time.Unix(1e9, 0)
	l := retention.Log{Now: now, Bytes: 450, MaxAge: 7 * day, MaxBytes: -1, OverBudget: 1, Cursors: map[string]int64{"fast": 40, "slow": 19}}
	for i, age := range []struct{ records, written time.Duration }{{9 * day, 8 * day}, {-50 * day, 8 * day}, {30 * day, 2 * day}, {day, day}} {
		l.Sealed = append(l.Sealed, retention.Segment{
			BaseOffset: int64(10 * i), NextOffset: int64(10*i + 10), Bytes: 100,
			MaxTime: now.Add(-age.records), WrittenAt: now.Add(-age.written),
		})
	}
	return l
}

func TestPolicies(t *testing.T) {
	fixed := func(n int) retention.Policy { return retention.Func(func(retention.Log) int { return n }) }
	for i, c := range []struct {
		policy retention.Policy
		want   int
	}{
		{retention.Configured(), 3}, {retention.Forever(), 0}, {retention.MakeRoom(), 1},
		{retention.MaxAge(8 * day), 1}, {retention.MaxAge(10 * day), 0}, {retention.MaxAge(0), 4}, {retention.MaxAge(-1), 0},
		{retention.MaxWriteAge(7 * day), 2}, {retention.MaxWriteAge(-1), 0},
		{retention.MaxBytes(250), 2}, {retention.MaxBytes(249), 3}, {retention.MaxBytes(0), 4}, {retention.MaxBytes(-1), 0},
		{retention.KeepBytes(250), 2}, {retention.KeepBytes(251), 1}, {retention.KeepBytes(-1), 0},
		{retention.Below(func() int64 { return 20 }), 2}, {retention.Below(nil), 0},
		{retention.Consumed(), 1}, {retention.Consumed("fast"), 4}, {retention.Consumed("fast", "absent"), 0},
		{retention.Any(fixed(1), fixed(3), nil), 3}, {retention.All(fixed(3), fixed(1)), 1}, {retention.All(), 0},
		{retention.All(fixed(3), nil), 0}, {retention.Any(fixed(99)), 4}, {retention.Any(fixed(-1)), 0},
	} {
		require.Equal(t, c.want, c.policy.Expired(sample()), "case %d", i)
		require.EqualValues(t, 100*c.want, retention.Decide(c.policy, sample()).Bytes, "case %d", i)
	}
}

func Example() {
	// Seven days, but only once consumed; and never more than 250 bytes.
	policy := retention.Any(
		retention.All(retention.MaxAge(7*day), retention.Consumed()),
		retention.MaxBytes(250),
	)
	for _, drop := range retention.Decide(policy, sample()).Dropped {
		fmt.Println(drop.BaseOffset, drop.Reason)
	}
	// Output:
	// 0 age and offset
	// 10 size
}

type target struct {
	runs int
	err  error
}

func (t *target) Retain(context.Context) (retention.Result, error) {
	t.runs++
	return retention.Result{}, t.err
}

func TestRunContinuesAfterAFailure(t *testing.T) {
	for every, rounds := range map[time.Duration]int{time.Minute: 12, 0: 3} {
		synctest.Test(t, func(t *testing.T) {
			broken, healthy := &target{err: errors.New("broken")}, &target{}
			ctx, cancel := context.WithTimeout(t.Context(), 11*time.Minute+time.Second)
			defer cancel()
			var reported []error
			retention.Run(ctx, every, func(err error) { reported = append(reported, err) }, broken, healthy)
			require.Equal(t, rounds, healthy.runs)
			require.Len(t, reported, rounds)
			require.Equal(t, broken.err, reported[0])
		})
	}
}

type panickingTarget struct{}

func (panickingTarget) Retain(context.Context) (retention.Result, error) { panic("a bug") }

func TestRunContinuesAfterAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var reported error
		healthy := &target{}
		retention.Run(ctx, 0, func(err error) { reported = err }, panickingTarget{}, healthy)
		require.ErrorContains(t, reported, "panicked: a bug")
		require.Equal(t, 1, healthy.runs)
	})
}
