package partition_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

func TestTierLimits(t *testing.T) {
	l := newTwoTiers(t, 0)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-2", "local.retention.ms": "2d", "retention.ms": "4d"}))
	for range 4 {
		l.clock.Add(day)
		fill(t, l.Partition, 10)
	}
	require.Equal(t, 3, l.Stats().BacklogSegments)
	require.Equal(t, retention.Result{Uploaded: 3, Evicted: 1}, runRetention(t, l.Partition))
	require.Equal(t, "cbbl", tiers(l.Partition))
	s := l.Stats()
	require.Equal(t, []int{4, 3, 3, 0}, []int{s.Segments, s.LocalSegments, s.ColdSegments, s.BacklogSegments})
	require.Equal(t, []int64{4000, 3000, 3000, 0}, []int64{s.Bytes, s.LocalBytes, s.ColdBytes, s.BacklogBytes})
	require.Len(t, names(t, l.dir, ".log"), 3)

	before := l.store.requests.Load()
	require.Zero(t, runRetention(t, l.Partition))
	require.Equal(t, before, l.store.requests.Load(), "requests of a retention run with nothing to do")

	l.clock.Add(2 * day)
	require.Equal(t, retention.ByAge, runRetention(t, l.Partition).Dropped[0].Reason)
	require.Equal(t, "ccl", tiers(l.Partition))
	require.NoError(t, l.Alter(map[string]string{"retention.bytes": "2000"}))
	require.Equal(t, retention.BySize, runRetention(t, l.Partition).Dropped[0].Reason)
	requireFilled(t, l.Partition, 20, 40)
	require.Len(t, l.store.segments(t), 1)
	require.Equal(t, int64(2), l.Stats().DroppedSegments)
}

func TestTierLimitsAreValidated(t *testing.T) {
	for _, test := range []struct {
		total, local string
		valid        bool
	}{
		{"100", "-2", true}, {"100", "100", true}, {"100", "0", true}, {"-1", "-1", true}, {"-1", "500", true},
		{"100", "101", false}, {"100", "-1", false}, {"-1", "-3", false},
	} {
		for _, unit := range []string{"ms", "bytes"} {
			disk := sim.New().Use(t)
			set := map[string]string{"retention." + unit: test.total, "log.local.retention." + unit: test.local}
			alterErr := open(t, disk.Path("altered"), Options{}).Alter(set)
			p, openErr := partition.Open(disk.Path("opened"), Options{Properties: set})
			if test.valid {
				require.NoError(t, alterErr)
				require.NoError(t, openErr)
				require.NoError(t, p.Close())
				continue
			}
			require.ErrorIs(t, alterErr, partition.ErrSetting, set)
			require.ErrorContains(t, openErr, "local.retention."+unit)
			require.Equal(t, []string{"altered"}, names(t, disk.Path(), ""))
		}
	}
}

func TestTierPolicySeesOneLog(t *testing.T) {
	l := mostlyCold(t)
	var seen retention.Log
	l.opts.Retention = retention.Func(func(log retention.Log) int { seen = log; return 3 })
	l.reopen(t, l.opts)
	require.Len(t, runRetention(t, l.Partition).Dropped, 3)
	require.Len(t, seen.Sealed, 9)
	require.Equal(t, int64(10_000), seen.Bytes)
	requireFilled(t, l.Partition, 30, 100)
}

func TestTierFailedUploadsCountOnce(t *testing.T) {
	l := newTwoTiers(t, 100)
	for i := range 20 {
		l.store.on(func(_ context.Context, op, name string) error {
			switch {
			case op == "delete":
				return errOutage // so that the orphans pile up
			case !isSegment(name):
			case op == []string{"put", "put done", "get", ""}[i%4]:
				return errOutage
			case op == "put done" && i%4 == 3:
				l.store.disk.Rot(l.store.path(name), 500, 1)
			}
			return nil
		})
		result, err := l.Retain(t.Context())
		require.ErrorIs(t, err, partition.ErrUnavailable)
		require.Zero(t, result)
		require.Equal(t, "llllllllll", tiers(l.Partition))
	}
	require.Len(t, l.store.segments(t), 15)
	l.store.on(nil)
	require.Equal(t, 9, runRetention(t, l.Partition).Uploaded)
	require.Len(t, l.store.segments(t), 9)
	require.Equal(t, int64(9000), l.Stats().ColdBytes)
	requireFilled(t, l.Partition, 0, 100)
}

func TestTierHandOver(t *testing.T) {
	const records = 400
	l := newTwoTiers(t, 0)
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for _, p := range []*partition.Partition{l.Partition, l.Partition, open(t, l.dir, Options{ReadOnly: true, Tier: l.store})} {
		readers.Go(func() {
			for from := int64(0); from < records; from += 37 { // a jump back keeps it where segments are moving
				next := max(0, from-25)
				for r, err := range p.Follow(t.Context(), next) {
					got, getErr := p.Get(t.Context(), max(0, next-15))
					if err != nil || getErr != nil || !bytes.Equal(r.Value, value(next)) || !bytes.Equal(got.Value, value(max(0, next-15))) {
						t.Errorf("at offset %d, Follow gave %q, %v, and Get %q, %v", next, r.Value, err, got.Value, getErr)
						return
					}
					next++
					if next == min(from+37, records) {
						break
					}
				}
			}
		})
	}
	for range records / 10 {
		fill(t, l.Partition, 10)
		runRetention(t, l.Partition)
	}
	readers.Wait()

	// And with the eviction at a known point: between two reads in one segment.
	l = newTwoTiers(t, 100)
	var got []Record
	for r, err := range l.Records(t.Context(), 0) {
		require.NoError(t, err)
		got = append(got, r)
		if r.Offset == 3 {
			require.Equal(t, 8, runRetention(t, l.Partition).Evicted)
		}
	}
	requireValues(t, got, 0, 100)
}

func TestTierOutageIsNotTheEnd(t *testing.T) {
	l := mostlyCold(t)
	r, err := l.NewReader(0, partition.ReaderOptions{})
	require.NoError(t, err)
	got, err := r.Read(t.Context())
	require.NoError(t, err)

	l.store.on(storeDown)
	_, err = r.Read(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	require.ErrorContains(t, err, errOutage.Error())
	_, err = l.Get(t.Context(), 50)
	require.ErrorIs(t, err, partition.ErrUnavailable)
	require.ErrorIs(t, l.TruncateFrom(55), partition.ErrUnavailable)
	fill(t, l.Partition, 30)
	_, err = l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	require.Equal(t, "cccccccccllll", tiers(l.Partition), "only what was uploaded before is evicted")

	l.store.on(nil)
	for len(got) < 130 {
		more, err := r.Read(t.Context())
		require.NoError(t, err)
		got = append(got, more...)
	}
	requireValues(t, got, 0, 130)
	require.Equal(t, 3, runRetention(t, l.Partition).Uploaded)
}

func TestTierThatHangsBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := mostlyCold(t)
		fill(t, l.Partition, 10)
		l.store.on(storeHangs)
		began, stuck := time.Now(), make(chan error, 3)
		go func() { _, err := l.Retain(t.Context()); stuck <- err }()
		go func() { _, err := l.Get(t.Context(), 5); stuck <- err }()
		go func() { stuck <- l.TruncateFrom(25) }()
		synctest.Wait()

		fill(t, l.Partition, 30)
		require.NoError(t, l.CommitCursor("reader", 5))
		got, err := collect(l.Partition, 80)
		require.NoError(t, err)
		requireValues(t, got, 80, 140)
		require.Zero(t, time.Since(began))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = l.Get(ctx, 45)
		require.Equal(t, context.DeadlineExceeded, err)
		require.NoError(t, l.DeleteBefore(1))
		require.NoError(t, l.DeleteBefore(2))
		require.NoError(t, l.Close())
		for range cap(stuck) {
			require.ErrorIs(t, <-stuck, partition.ErrClosed)
		}
		require.Equal(t, 3*time.Second, time.Since(began), "the deadline, and the first DeleteBefore's wait")
	})
}

func TestTierSlowStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := mostlyCold(t)
		get := func(offset int64, timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := l.Get(ctx, offset)
			return err
		}
		// Deadlines shorter than a request still add up to a record.
		l.store.on(func(context.Context, string, string) error { time.Sleep(250 * time.Millisecond); return nil })
		tries := 1
		for ; get(5, 90*time.Millisecond) != nil; tries++ {
			require.Less(t, tries, 10)
		}
		require.Greater(t, tries, 2)

		// A request that hangs must not block later ones.
		l.store.on(storeHangs)
		require.ErrorIs(t, get(15, time.Second), context.DeadlineExceeded)
		l.store.on(nil)
		require.NoError(t, get(15, 3*time.Second))
		l.store.on(storeHangs)
		require.ErrorIs(t, get(25, time.Hour), partition.ErrUnavailable)

		// Nor does it keep retention from freeing the disk.
		fill(t, l.Partition, 10)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		result, err := l.Retain(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 1, result.Evicted)
	})
}

func TestTierGaps(t *testing.T) {
	l := newTwoTiers(t, 100)
	require.NoError(t, l.Close())
	for _, at := range []int64{380, 480, 980} {
		flip(t, file(l.dir, 20, ".log"), at)
	}
	remove(t, file(l.dir, 30, ".log"))
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{})
	require.NoError(t, err)
	l.Partition = open(t, l.dir, l.opts)
	runRetention(t, l.Partition)
	require.Equal(t, partition.TierCold, tierOf(l.Partition, 35))

	for _, p := range []*partition.Partition{l.Partition, l.restore(t, "log-0")} {
		for from, next := range map[int64]int64{22: 22, 23: 25, 24: 25, 29: 40, 30: 40, 35: 40} {
			got, err := collect(p, from)
			require.NoError(t, err)
			require.Equal(t, value(next), got[0].Value)
		}
		_, err = p.Get(t.Context(), 24)
		require.ErrorIs(t, err, partition.ErrNotFound)
		require.NoError(t, p.TruncateFrom(27))
		require.Len(t, readAll(t, p), 25)
	}
}

func TestTierReadsOnlyWhatItNeeds(t *testing.T) {
	const perSegment, size = 1000, 4 << 10
	l := newTwoTiers(t, 0)
	require.NoError(t, l.Alter(map[string]string{"segment.bytes": "1GiB"}, "index.interval.bytes"))
	for i := range 2 * perSegment {
		_, err := l.Append(Record{Time: epoch.Add(time.Duration(i) * time.Second), Value: append(value(int64(i)), make([]byte, size)...)})
		require.NoError(t, err)
		if i%perSegment == perSegment-1 {
			require.NoError(t, l.Roll())
		}
	}
	runRetention(t, l.Partition)
	require.Equal(t, "ccl", tiers(l.Partition))
	cost := func(do func()) (requests, bytesRequested int64) {
		l.store.requests.Store(0)
		l.store.bytesRequested.Store(0)
		l.reopen(t, l.opts)
		do()
		return l.store.requests.Load(), l.store.bytesRequested.Load()
	}

	requests, _ := cost(func() { open(t, l.dir, Options{ReadOnly: true, Tier: l.store}).Stats() })
	require.Zero(t, requests, "requests to open")
	requests, bytesRequested := cost(func() {
		for range 3 {
			r, err := l.Get(t.Context(), 777)
			require.NoError(t, err)
			require.True(t, strings.HasPrefix(string(r.Value), string(value(777))))
		}
	})
	require.LessOrEqual(t, requests, int64(3))
	require.Less(t, bytesRequested, int64(100<<10))
	_, bytesRequested = cost(func() {
		offset, err := l.OffsetAt(t.Context(), epoch.Add(1500*time.Second))
		require.NoError(t, err)
		require.Equal(t, int64(1500), offset)
	})
	require.Less(t, bytesRequested, int64(200<<10))
	requests, bytesRequested = cost(func() { require.Len(t, readAll(t, l.Partition), 2*perSegment) })
	require.Equal(t, l.Stats().Bytes, bytesRequested, "a replay downloads each byte once, and no index")
	require.Less(t, requests, int64(20))
}

func TestTierDamageIsNeverWrongData(t *testing.T) {
	l := mostlyCold(t)
	object := l.store.segments(t)[2]
	size, stride := int64(len(contents(t, object))), int64(sweep.Size(5, 1))
	for at := int64(0); at < size; at += stride {
		l.store.disk.Rot(object, at, 0x10)
		p := open(t, l.dir, Options{ReadOnly: true, Tier: l.store})
		got, err := collect(p, 21)
		requireValues(t, got, 21, 21+int64(len(got)))
		harmless := at >= 10*batchSize || at%batchSize >= 12 && at%batchSize < 16 // an index, or the leader epoch
		if harmless || at < batchSize {
			require.NoError(t, err, at)
			require.Len(t, got, 79)
		} else {
			require.Contains(t, requireAs[*partition.CorruptError](t, err).Path, ".segment", at)
		}
		if at%50 == 30 {
			report, err := partition.Verify(t.Context(), l.dir, partition.VerifyOptions{Tier: l.store})
			require.ErrorIs(t, err, partition.ErrCorrupt)
			require.Len(t, report.Damage, 1)
			if offset := 20 + at/batchSize; !harmless {
				require.Equal(t, []partition.Range{{From: offset, To: offset + 1}}, report.Lost())
			}
		}
		l.store.disk.Rot(object, at, 0x10)
		got, err = collect(p, 21)
		require.NoError(t, err, "damage is not cached")
		require.Len(t, got, 79)
		require.NoError(t, p.Close())
	}

	replace(t, object, contents(t, object)[:450])
	remove(t, l.store.segments(t)[5])
	got, err := collect(l.Partition, 0)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	requireValues(t, got, 0, 24)
	_, err = l.Get(t.Context(), 55)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	report, _ := partition.Verify(t.Context(), l.dir, partition.VerifyOptions{Tier: l.store})
	require.Equal(t, []partition.Range{{From: 24, To: 30}, {From: 50, To: 60}}, report.Lost())
}

func TestTierOnAFullDisk(t *testing.T) {
	l := newTwoTiers(t, 600) // more segments than the manifest has room for
	l.disk.SetCapacity(l.disk.Usage().Bytes)
	l.reopen(t, l.opts)
	result, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrFull)
	require.Greater(t, result.Evicted, 8)
	runRetention(t, l.Partition)
	require.Equal(t, 2, l.Stats().LocalSegments)
	l.reopen(t, l.opts)
	requireFilled(t, l.Partition, 0, 600)
}

func TestTierBudgetCountsTheDisk(t *testing.T) {
	const budget = 256 << 10
	l := newTwoTiers(t, 0)
	l.opts = Options{DiskBudget: budget, Tier: l.store, Retention: retention.MakeRoom()}
	l.reopen(t, l.opts)
	big := Record{Value: make([]byte, 10_000)}
	for range 100 {
		before := l.store.requests.Load()
		_, err := l.Append(big)
		require.NoError(t, err)
		require.Equal(t, before, l.store.requests.Load(), "an append's requests")
		runRetention(t, l.Partition)
		require.LessOrEqual(t, l.disk.Usage().Bytes, int64(budget))
	}
	var err error
	for err == nil {
		_, err = l.Append(big)
	}
	require.ErrorIs(t, err, partition.ErrFull)
	require.ErrorContains(t, err, "not uploaded yet")
	require.Len(t, readAll(t, l.Partition), int(l.EndOffset()))
}

func TestTierChangesDuringAnUpload(t *testing.T) {
	for name, change := range map[string]func(*twoTiers) error{
		"truncate": func(l *twoTiers) error { return l.TruncateFrom(15) },
		"delete":   func(l *twoTiers) error { return l.DeleteBefore(25) },
	} {
		for _, when := range []string{"put", "put done"} {
			t.Run(name+" at "+when, func(t *testing.T) {
				l := newTwoTiers(t, 50)
				l.store.on(func(_ context.Context, op, name string) error {
					if op == when && isSegment(name) && strings.Contains(name, "/00000000000000000010-") {
						return change(l)
					}
					return nil
				})
				runRetention(t, l.Partition)
				start, end := l.StartOffset(), l.EndOffset()
				require.Less(t, end-start, int64(50))
				require.Len(t, l.store.segments(t), l.Stats().Segments-1)
				l.reopen(t, l.opts)
				requireFilled(t, l.Partition, start, end)
			})
		}
	}
}
