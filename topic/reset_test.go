package topic_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func TestAMemberAcrossAReset(t *testing.T) {
	const start, committed = 10, 12
	for _, reset := range []partition.OffsetReset{"", partition.ResetNone, partition.ResetEarliest, partition.ResetLatest} {
		for _, to := range []int64{0, start, 11, committed, 13, 100} {
			t.Run(fmt.Sprint(reset, " to ", to), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					_, _, tp := orders(t, 1)
					p := tp.Partitions()[0]
					require.NoError(t, p.ResetTo(start))
					must(tp.Append(letters("abcd")...))(t)
					require.NoError(t, tp.Group("billing").Reset(partition.Earliest))
					m := join(t, tp, topic.MemberOptions{AutoOffsetReset: reset})
					b := poll(t, m)
					require.NoError(t, b.CommitFirst(2))

					require.NoError(t, p.ResetTo(to))
					must(tp.Append(letters("WXYZ")...))(t)
					require.ErrorIs(t, b.Commit(), partition.ErrTruncated)
					_, err := m.Poll(t.Context())
					require.ErrorIs(t, err, partition.ErrTruncated)

					want := "WXYZ"
					switch {
					case to <= committed:
					case reset == partition.ResetEarliest:
						require.Equal(t, partition.Range{From: committed, To: to}, poll(t, m).Missed)
					case reset == partition.ResetLatest:
						b = poll(t, m)
						require.Equal(t, partition.Range{From: committed, To: to + 4}, b.Missed)
						require.NoError(t, b.CommitFirst(0))
						require.Equal(t, []int64{to + 4}, offsets(t, tp))
						want = "!"
						must(tp.Append(value(want)))(t)
					default:
						_, err = m.Poll(t.Context())
						require.ErrorIs(t, err, partition.ErrOutOfRange)
						m.Leave()
						require.NoError(t, tp.Group("billing").Reset(partition.Earliest))
						m = join(t, tp, topic.MemberOptions{AutoOffsetReset: reset})
					}
					require.Equal(t, want, textOf(poll(t, m)))
					require.Nil(t, poll(t, m))
				})
			})
		}
	}
}

func TestAMemberThatWaitsOnAnEmptyLogHearsOfAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, tp := orders(t, 1)
		m := join(t, tp, topic.MemberOptions{AutoOffsetReset: partition.ResetEarliest})
		require.Nil(t, poll(t, m))
		require.NoError(t, tp.Partitions()[0].ResetTo(50))
		b := poll(t, m)
		require.Equal(t, partition.Range{From: 0, To: 50}, b.Missed)
		require.NoError(t, b.Commit())
		require.Nil(t, poll(t, m))

		require.NoError(t, tp.Partitions()[0].ResetTo(5))
		must(tp.Append(value("a")))(t)
		_, err := m.Poll(t.Context())
		require.ErrorIs(t, err, partition.ErrTruncated)
		require.Equal(t, "a", textOf(poll(t, m)))
	})
}

func TestReadersAndCopiesOfATopicFollowAReset(t *testing.T) {
	for _, to := range []int64{0, 1, 3, 100} {
		t.Run(fmt.Sprint(to), func(t *testing.T) {
			disk := sim.New().Use(t)
			opts := tiered(t, disk)
			d := open(t, disk, opts)
			tp := coldTopic(t, d, "orders")
			require.NoError(t, tp.Group("billing").Reset(2))
			readOnly := opts
			readOnly.Defaults.ReadOnly = true
			watched := must(open(t, disk, readOnly).Topic("orders"))(t)
			reader := must(watched.Partitions()[0].NewReader(0, partition.ReaderOptions{}))(t)
			must(reader.Read(t.Context()))(t)

			require.NoError(t, tp.Partitions()[0].ResetTo(to))
			require.Equal(t, []int64{to, 2}, ends(must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t)))
			for _, r := range letters("WXYZ") {
				must(tp.AppendTo(0, r))(t)
			}
			must(d.Retain(t.Context()))(t)
			_, err := reader.Read(t.Context())
			require.ErrorIs(t, err, partition.ErrTruncated)

			copies := []*topic.Topic{watched}
			for _, source := range []*topic.Topic{tp, watched} {
				other := sim.New().Use(t)
				require.NoError(t, source.Backup(t.Context(), other.Path("data")))
				copies = append(copies, must(open(t, other, opts).Topic("orders"))(t))
			}
			for _, c := range copies {
				require.Equal(t, []string{"W X Y Z", "1:0 1:1 1:2"}, contents(t, c))
				require.Equal(t, []int64{min(2, to), 2}, offsets(t, c))
			}
			restored := must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t)
			require.Equal(t, []string{"W X Y", "1:0 1:1"}, contents(t, restored))
			require.Equal(t, min(2, to), offsets(t, restored)[0])
		})
	}
}
