package topic_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func join(t *testing.T, tp *topic.Topic, opts topic.MemberOptions) *topic.Member {
	t.Helper()
	return must(tp.Group("billing").Join(opts))(t)
}

// poll returns nil if nothing comes within a minute of synctest's clock.
func poll(t *testing.T, m *topic.Member) *topic.Batch {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	b, err := m.Poll(ctx)
	if ctx.Err() == nil {
		require.NoError(t, err)
	}
	return b
}

func offsets(t *testing.T, tp *topic.Topic) (list []int64) {
	t.Helper()
	for _, at := range must(tp.Group("billing").Positions())(t) {
		list = append(list, at.Offset)
	}
	return list
}

func TestPartitionsAreSpreadOverMembers(t *testing.T) {
	_, _, tp := orders(t, 3)
	var members []*topic.Member
	assigned := func() (all [][]int) {
		for _, m := range members {
			all = append(all, m.Partitions())
		}
		return all
	}
	for _, want := range [][][]int{{{0, 1, 2}}, {{0, 1}, {2}}, {{0}, {2}, {1}}, {{0}, {2}, {1}, nil}} {
		members = append(members, join(t, tp, topic.MemberOptions{}))
		require.Equal(t, want, assigned())
	}
	members[0].Leave()
	members[0].Leave()
	require.Equal(t, [][]int{nil, {2}, {1}, {0}}, assigned())
	must(tp.Grow(5, topic.GrowOptions{}))(t)
	require.Equal(t, [][]int{nil, {2, 3}, {1, 4}, {0}}, assigned())
}

func TestAFormerOwnerCannotCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, tp := orders(t, 2)
		must(tp.AppendTo(1, value("a"), value("b"), value("c")))(t)
		opts := topic.MemberOptions{MaxRecords: 1}
		first := join(t, tp, opts)
		held := poll(t, first)
		second := join(t, tp, opts)
		require.Nil(t, poll(t, second), "the partition must wait for the batch in hand")
		require.NoError(t, held.Commit())
		require.Nil(t, poll(t, first))
		require.ErrorIs(t, held.Commit(), topic.ErrNotOwner)

		held = poll(t, second)
		require.Equal(t, "b", string(held.Records[0].Value))
		second.Leave()
		require.ErrorIs(t, held.Commit(), topic.ErrNotOwner)
		_, err := second.Poll(t.Context())
		require.ErrorIs(t, err, partition.ErrClosed)

		held = poll(t, first)
		require.Equal(t, "b", string(held.Records[0].Value))
		third := join(t, tp, opts)
		time.Sleep(5 * time.Minute)
		require.Equal(t, "b", string(poll(t, third).Records[0].Value), "a stuck member must lose the partition")
		require.ErrorIs(t, held.Commit(), topic.ErrNotOwner)
		require.Equal(t, []int64{0, 1}, offsets(t, tp))
	})
}

func TestPollNeitherCommitsNorRedelivers(t *testing.T) {
	_, _, tp := orders(t, 1)
	fill(t, tp, 3)
	opts := topic.MemberOptions{MaxRecords: 1}
	m := join(t, tp, opts)
	require.EqualValues(t, 0, poll(t, m).Records[0].Offset)
	require.EqualValues(t, 1, poll(t, m).Records[0].Offset, "Poll goes on after an uncommitted batch")
	require.Equal(t, []int64{0}, offsets(t, tp))
	m.Leave()

	m = join(t, tp, opts)
	require.EqualValues(t, 0, poll(t, m).Records[0].Offset, "a new member starts at the committed offset")
	require.NoError(t, poll(t, m).Commit())
	require.Equal(t, []int64{2}, offsets(t, tp), "a commit covers the uncommitted batch before it")
}

func TestDeliveryUnderChurn(t *testing.T) {
	const partitions, each = 4, 150
	disk, _, tp := orders(t, partitions)
	fill(t, tp, each)
	ctx, done := context.WithCancel(t.Context())
	defer done()
	var owners, committed [partitions]atomic.Int64
	var total atomic.Int64
	handle := func(b *topic.Batch, commit bool) {
		assert.EqualValues(t, 1, owners[b.Partition].Add(1))
		defer owners[b.Partition].Add(-1)
		assert.Equal(t, committed[b.Partition].Load(), b.Records[0].Offset)
		if commit && assert.NoError(t, b.Commit()) {
			committed[b.Partition].Add(int64(len(b.Records)))
			if total.Add(int64(len(b.Records))) == partitions*each {
				done()
			}
		}
	}
	var workers sync.WaitGroup
	for w := range uint64(6) {
		workers.Go(func() {
			for rng := rand.New(rand.NewPCG(w, 1)); ctx.Err() == nil; {
				m, err := tp.Group("billing").Join(topic.MemberOptions{MaxRecords: 3})
				if err != nil {
					t.Error(err)
					return
				}
				for stay := true; stay; {
					b, err := m.Poll(ctx)
					stay = err == nil && rng.IntN(4) > 0
					if err == nil {
						handle(b, stay)
					}
				}
				m.Leave()
			}
		})
	}
	workers.Wait()
	tp = must(open(t, disk.Crash(nil).Use(t), topic.Options{}).Topic("orders"))(t)
	require.Equal(t, slices.Repeat([]int64{each}, partitions), offsets(t, tp))
}

func TestWhereANewGroupStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, d, tp := orders(t, 1)
		fill(t, tp, 2)
		_, err := tp.Group("billing").Join(topic.MemberOptions{AutoOffsetReset: partition.ResetNone})
		require.ErrorIs(t, err, topic.ErrNotFound)
		_, err = tp.Group("billing").Join(topic.MemberOptions{AutoOffsetReset: "newest"})
		require.ErrorIs(t, err, partition.ErrSetting)
		require.Len(t, poll(t, must(tp.Group("audit").Join(topic.MemberOptions{}))(t)).Records, 2)

		latest := topic.MemberOptions{AutoOffsetReset: "Latest"}
		join(t, tp, latest).Leave()
		must(tp.Grow(2, topic.GrowOptions{}))(t)
		must(tp.AppendTo(1, value("while away")))(t)
		m := join(t, tp, latest)
		require.Equal(t, "while away", string(poll(t, m).Records[0].Value))
		must(tp.Grow(3, topic.GrowOptions{}))(t)
		must(tp.AppendTo(2, value("while here")))(t)
		require.Equal(t, "while here", string(poll(t, m).Records[0].Value))
		require.Nil(t, poll(t, m))

		time.AfterFunc(time.Second, func() { _ = d.Close() })
		_, err = m.Poll(t.Context())
		require.ErrorIs(t, err, partition.ErrClosed)
	})
}

func TestRetentionDeletesRecordsThatAGroupHasNotRead(t *testing.T) {
	for reset, resumes := range map[partition.OffsetReset]int64{partition.ResetEarliest: 3, partition.ResetLatest: 5, partition.ResetNone: 0, "": 0} {
		_, _, tp := orders(t, 1)
		fill(t, tp, 5)
		require.NoError(t, tp.Group("billing").Reset(1))
		require.NoError(t, tp.Partitions()[0].DeleteBefore(3))
		require.Equal(t, []topic.Position{{Offset: 1, StartOffset: 3, EndOffset: 5, Lag: 2}}, must(tp.Group("billing").Positions())(t))
		m := join(t, tp, topic.MemberOptions{AutoOffsetReset: reset})
		b, err := m.Poll(t.Context())
		if resumes == 0 {
			require.ErrorIs(t, err, partition.ErrOutOfRange)
			continue
		}
		require.Equal(t, partition.Range{From: 1, To: resumes}, b.Missed)
		require.NoError(t, b.Commit())
		require.Equal(t, []int64{resumes}, offsets(t, tp))
		fill(t, tp, 1)
		require.Equal(t, resumes, poll(t, m).Records[0].Offset)
	}
}

func TestPollAndCommitReportTruncation(t *testing.T) {
	_, _, tp := orders(t, 1)
	fill(t, tp, 3)
	m := join(t, tp, topic.MemberOptions{})
	b := poll(t, m)
	require.NoError(t, tp.Partitions()[0].TruncateFrom(1))
	must(tp.AppendTo(0, value("x"), value("y"), value("z")))(t)
	require.ErrorIs(t, b.Commit(), partition.ErrTruncated)
	_, err := m.Poll(t.Context())
	require.ErrorIs(t, err, partition.ErrTruncated)
	require.Len(t, poll(t, m).Records, 4)
}

func TestResetAndDelete(t *testing.T) {
	_, _, tp := orders(t, 2)
	for n, times := range [][]int64{{10, 20, 30}, {25}} {
		for _, at := range times {
			must(tp.AppendTo(n, topic.Record{Time: time.Unix(at, 0)}))(t)
		}
	}
	g := tp.Group("billing")
	require.NoError(t, g.Reset(partition.Latest))
	require.Equal(t, []int64{3, 1}, offsets(t, tp))
	require.ErrorIs(t, g.Reset(2), partition.ErrOutOfRange)
	require.ErrorIs(t, g.Reset(0, 0, 7), topic.ErrNotFound)
	require.Equal(t, []int64{3, 1}, offsets(t, tp))
	require.NoError(t, g.ResetToTime(t.Context(), time.Unix(21, 0)))
	require.Equal(t, []int64{2, 0}, offsets(t, tp))
	require.NoError(t, g.Reset(1, 1))
	require.NoError(t, g.Reset(partition.Earliest, 0))
	require.Equal(t, []int64{0, 1}, offsets(t, tp))

	m := join(t, tp, topic.MemberOptions{})
	require.ErrorIs(t, g.Reset(0), topic.ErrGroupActive)
	require.ErrorIs(t, g.Delete(), topic.ErrGroupActive)
	m.Leave()
	require.Equal(t, []string{"billing"}, must(tp.Groups())(t))
	require.NoError(t, g.Delete())
	require.Empty(t, must(tp.Groups())(t))
	require.ErrorIs(t, g.Delete(), topic.ErrNotFound)
}
