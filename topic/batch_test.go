package topic_test

import (
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
	"github.com/seglog/seglog/topic"
)

// letters returns a record for each letter of text.
func letters(text string) (records []topic.Record) {
	for _, letter := range text {
		records = append(records, value(string(letter)))
	}
	return records
}

func textOf(b *topic.Batch) (text string) {
	for _, r := range b.Records {
		text += string(r.Value)
	}
	return text
}

func TestCommitFirstHasTheRestDeliveredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, tp := orders(t, 1)
		must(tp.Append(letters("abcdefgh")...))(t)
		m := join(t, tp, topic.MemberOptions{MaxRecords: 3})
		for _, step := range []struct {
			want      string
			counts    []int
			committed int64
		}{
			{"abc", []int{0}, 0},
			{"abc", []int{1}, 1},
			{"bcd", nil, 1},
			{"efg", []int{0}, 4},
			{"efg", []int{3, 1}, 5},
			{"fgh", []int{1, 2, 3}, 8},
		} {
			b := poll(t, m)
			require.Equal(t, step.want, textOf(b))
			clear(b.Records) // they are the caller's
			b.Records = nil
			for _, n := range step.counts {
				require.NoError(t, b.CommitFirst(n))
			}
			require.ErrorIs(t, b.CommitFirst(-1), fs.ErrInvalid)
			require.ErrorContains(t, b.CommitFirst(4), "from 0 to the batch's 3")
			require.Equal(t, []int64{step.committed}, offsets(t, tp))
		}
		require.Nil(t, poll(t, m))
		require.ErrorIs(t, new(topic.Batch).CommitFirst(0), topic.ErrNotOwner)
	})
}

func TestCommitFirstAcrossGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, d, _ := orders(t, 1)
		require.NoError(t, d.Close())
		var data []byte
		for i, r := range letters("abc") {
			encoding := log.Encoding{MaxSize: log.MaxBatchSize, Latest: partition.Latest}
			b := must(encoding.Encode(nil, []log.Record{r}))(t)
			b.SetBaseOffset(int64(10 * i))
			data = append(data, b...)
		}
		require.NoError(t, vfs.At(disk.Path("data", "compacted-0")).Mkdir())
		writeFile(t, disk.Path("data", "compacted-0", "00000000000000000000.log"), string(data))
		tp := must(open(t, disk, topic.Options{}).Topic("compacted"))(t)
		m := join(t, tp, topic.MemberOptions{})
		for i, want := range []string{"abc", "bc", "c"} {
			b := poll(t, m)
			require.Equal(t, want, textOf(b))
			require.NoError(t, b.CommitFirst(1))
			require.Equal(t, []int64{min(int64(10*i+10), 21)}, offsets(t, tp))
		}
	})
}

func TestCommitFirstAndTruncation(t *testing.T) {
	for name, c := range map[string]struct {
		cut       int64
		cutsFirst bool
		commitErr error
		pollErr   error
		want      string
	}{
		"past the batch":         {cut: 4, cutsFirst: true, want: "cdXY"},
		"in the rest":            {cut: 3, cutsFirst: true, commitErr: partition.ErrTruncated, pollErr: partition.ErrTruncated, want: "abcX"},
		"in the part":            {cut: 1, cutsFirst: true, commitErr: partition.ErrTruncated, pollErr: partition.ErrTruncated, want: "aXYZ"},
		"in the rest, committed": {cut: 3, want: "cXYZ"},
		"in the part, committed": {cut: 1, pollErr: partition.ErrTruncated, want: "XYZ"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, _, tp := orders(t, 1)
				must(tp.Append(letters("abcde")...))(t)
				m := join(t, tp, topic.MemberOptions{MaxRecords: 4})
				b := poll(t, m)
				if !c.cutsFirst {
					require.NoError(t, b.CommitFirst(2))
				}
				require.NoError(t, tp.Partitions()[0].TruncateFrom(c.cut))
				must(tp.Append(letters("XYZ")...))(t)
				if c.cutsFirst {
					require.ErrorIs(t, b.CommitFirst(2), c.commitErr)
				}
				if c.pollErr != nil {
					_, err := m.Poll(t.Context())
					require.ErrorIs(t, err, c.pollErr)
				}
				require.Equal(t, c.want, textOf(poll(t, m)))
			})
		})
	}
}

func TestCommitFirstDuringAHandOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, tp := orders(t, 2)
		must(tp.AppendTo(1, letters("abc")...))(t)
		first := join(t, tp, topic.MemberOptions{})
		held := poll(t, first)
		second := join(t, tp, topic.MemberOptions{})
		require.NoError(t, held.CommitFirst(1))
		require.Nil(t, poll(t, second), "the partition must wait for the batch in hand")
		require.Nil(t, poll(t, first))
		require.ErrorIs(t, held.CommitFirst(0), topic.ErrNotOwner)
		require.Equal(t, "bc", textOf(poll(t, second)))

		second.Leave()
		held = poll(t, first)
		third := join(t, tp, topic.MemberOptions{})
		time.Sleep(6 * time.Minute)
		require.ErrorIs(t, held.CommitFirst(1), topic.ErrNotOwner)
		require.Equal(t, "bc", textOf(poll(t, third)))
	})
}

func TestTheRestComesAgainAfterACommitThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _, tp := orders(t, 1)
		must(tp.Append(letters("abc")...))(t)
		m := join(t, tp, topic.MemberOptions{})
		b := poll(t, m)
		disk.SetHook(func(op sim.Op) error {
			if strings.Contains(op.Path, "cursor") {
				return syscall.EMFILE
			}
			return nil
		})
		require.ErrorIs(t, b.CommitFirst(1), syscall.EMFILE)
		require.Equal(t, "bc", textOf(poll(t, m)))
	})
}

func TestFakeTimePassesWhileACommitIsStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := partitiontest.NewDisk(t)
		d := must(topic.Open(disk.Path("data"), topic.Options{}))(t)
		t.Cleanup(func() { _ = d.Close() })
		tp := must(d.Ensure("orders", topic.Config{Partitions: 1}))(t)
		must(tp.Append(letters("abc")...))(t)
		m := join(t, tp, topic.MemberOptions{})
		b := poll(t, m)

		time.AfterFunc(time.Minute, disk.StallSyncs())
		committed := make(chan error)
		go func() { committed <- b.CommitFirst(2) }()
		synctest.Wait()
		m.Leave() // it waits for the commit
		require.NoError(t, <-committed)
		require.Equal(t, []int64{2}, offsets(t, tp))
	})
}
