package topic_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
	"github.com/seglog/seglog/topic"
)

// byDigit returns a topic of two partitions, where the first digit of a key is its partition.
func byDigit(t *testing.T, disk *partitiontest.Disk, opts partition.Options) (*topic.Dir, *topic.Topic) {
	t.Helper()
	d := must(topic.Open(disk.Path("data"), topic.Options{Defaults: opts}))(t)
	t.Cleanup(func() { _ = d.Close() })
	place := func(key []byte, _ int) int { return int(key[0] - '0') }
	return d, must(d.Ensure("orders", topic.Config{Partitions: 2, Partitioner: topic.Partitioner{Name: "digit", Place: place}}))(t)
}

// stall first lets the partitions' timers fire. One that waited for the mutex of a stalled sync
// would stop the fake clock.
func stall(disk *partitiontest.Disk) (resume func()) {
	time.Sleep(time.Minute)
	return disk.StallSyncs()
}

func inASecond(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func contents(t *testing.T, tp *topic.Topic) (all []string) {
	t.Helper()
	for _, p := range tp.Partitions() {
		var values []string
		for r, err := range p.Records(t.Context(), partition.Earliest) {
			require.NoError(t, err)
			values = append(values, string(r.Value))
		}
		all = append(all, strings.Join(values, " "))
	}
	return all
}

func TestAsyncAppendsKeepTheOrderOfCalls(t *testing.T) {
	for _, interval := range []time.Duration{0, time.Hour} {
		_, tp := byDigit(t, partitiontest.NewDisk(t), partition.Options{SyncInterval: interval})
		records := []topic.Record{keyed("1"), keyed("0"), keyed("1")}
		want := func(i int64) []topic.Result {
			return []topic.Result{{Partition: 1, Offset: 2 * i}, {Partition: 0, Offset: i}, {Partition: 1, Offset: 2*i + 1}}
		}
		pending := map[int64]*topic.Pending{}
		for i := range int64(100) {
			records[1].Value[0] = byte(i)
			switch i % 10 {
			case 4:
				require.Equal(t, want(i), must(tp.Append(records...))(t))
			case 9:
				require.Equal(t, want(i), must(tp.AppendContext(t.Context(), records...))(t))
			default:
				pending[i] = tp.AppendAsync(t.Context(), records...)
			}
		}
		for i, w := range pending {
			clear(must(w.Wait(t.Context()))(t))
			require.Equal(t, want(i), must(w.Wait(t.Context()))(t))
			require.Equal(t, []byte{byte(i)}, must(tp.Partitions()[0].Get(t.Context(), i))(t).Value)
		}
		require.Empty(t, must(tp.AppendAsync(t.Context()).Wait(t.Context()))(t))
	}
}

func TestEachResultSaysWhetherItsRecordMayBeWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := partitiontest.NewDisk(t)
		_, tp := byDigit(t, disk, partition.Options{})
		must(tp.Append(keyed("0a")))(t)
		resume := stall(disk)
		w := tp.AppendAsync(t.Context(), keyed("0b"))
		_, err := w.Wait(inASecond(t))
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)

		results, err := tp.AppendContext(inASecond(t), keyed("0never"), keyed("1c"))
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)
		require.Equal(t, topic.Result{Partition: 0, Offset: -1, Err: context.DeadlineExceeded}, results[0])
		require.ErrorIs(t, results[1].Err, context.DeadlineExceeded)
		require.ErrorIs(t, results[1].Err, partition.ErrUnknownOutcome)
		_, err = tp.AppendContext(inASecond(t), keyed("0never"), keyed("1never"))
		require.Equal(t, context.DeadlineExceeded, err)
		require.Nil(t, tp.Describe().Errors)

		resume()
		require.Equal(t, []topic.Result{{Offset: 1}}, must(w.Wait(t.Context()))(t))
		must(tp.Append(keyed("0d"), keyed("1d")))(t)
		require.Equal(t, []string{"0a 0b 0d", "1c 1d"}, contents(t, tp))
		require.Nil(t, tp.Describe().Errors)
	})
}

func TestTheFirstKeyedAppendReturnsWhileTheDiskHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := partitiontest.NewDisk(t)
		_, tp := byDigit(t, disk, partition.Options{})
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := tp.AppendContext(ended, keyed("0never"))
		require.Equal(t, context.Canceled, err)
		synctest.Wait()
		require.False(t, tp.Describe().Keyed)

		resume, before := stall(disk), runtime.NumGoroutine()
		never := []topic.Result{{Partition: -1, Offset: -1, Err: context.DeadlineExceeded}}
		for range 50 {
			results, err := tp.AppendContext(inASecond(t), keyed("0never"))
			require.Equal(t, context.DeadlineExceeded, err)
			require.Equal(t, never, results)
			results, err = tp.AppendAsync(inASecond(t), keyed("0never")).Wait(t.Context())
			require.Equal(t, context.DeadlineExceeded, err)
			require.Equal(t, never, results)
		}
		require.Less(t, runtime.NumGoroutine(), before+50, "the calls must share one write")
		resume()
		must(tp.AppendContext(t.Context(), keyed("0a")))(t)
		require.Equal(t, []string{"0a", ""}, contents(t, tp))
	})
}

func TestWaitingAppendsAreFinished(t *testing.T) {
	for name, finish := range map[string]func(*topic.Dir, *topic.Topic) error{
		"Close":  func(d *topic.Dir, _ *topic.Topic) error { return d.Close() },
		"Reopen": func(_ *topic.Dir, tp *topic.Topic) error { return tp.Reopen(0) },
		"Sync":   func(_ *topic.Dir, tp *topic.Topic) error { return tp.Partitions()[0].Sync() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := partitiontest.NewDisk(t)
				d, tp := byDigit(t, disk, partition.Options{})
				must(tp.Append(keyed("0a")))(t)
				time.AfterFunc(time.Minute, stall(disk))
				tp.AppendAsync(t.Context(), keyed("0b"))
				synctest.Wait()
				w := tp.AppendAsync(t.Context(), keyed("0c"))
				require.NoError(t, finish(d, tp))
				disk.PowerCut()
				require.Equal(t, []topic.Result{{Offset: 2}}, must(w.Wait(t.Context()))(t))
				_ = d.Close() // it is dead
				_, err := tp.AppendAsync(t.Context(), keyed("0d")).Wait(t.Context())
				require.ErrorIs(t, err, partition.ErrClosed)
				_, tp = byDigit(t, disk, partition.Options{})
				require.Equal(t, []string{"0a 0b 0c", ""}, contents(t, tp))
			})
		})
	}
}

func TestGrowBesideWaitingAppends(t *testing.T) {
	_, _, tp := orders(t, 2)
	var pending []*topic.Pending
	for i := range 20 {
		pending = append(pending, tp.AppendAsync(t.Context(), keyed(fmt.Sprint(i))))
	}
	_, err := tp.Grow(3, topic.GrowOptions{})
	require.ErrorIs(t, err, topic.ErrKeysMove)
	must(tp.Grow(3, topic.GrowOptions{MoveKeys: true}))(t)
	for i, w := range pending {
		r := must(w.Wait(t.Context()))(t)[0]
		require.Less(t, r.Partition, 2)
		require.Equal(t, fmt.Sprint(i), string(must(tp.Partitions()[r.Partition].Get(t.Context(), r.Offset))(t).Key))
	}
}

func TestAsyncFailuresComeFromWait(t *testing.T) {
	disk := partitiontest.NewDisk(t)
	_, tp := byDigit(t, disk, properties("max.message.bytes", "200"))
	_, err := tp.AppendAsync(t.Context(), keyed("7")).Wait(t.Context())
	require.ErrorContains(t, err, "chose partition 7")

	results, err := tp.AppendAsync(t.Context(), keyed("1"+strings.Repeat("x", 200)), keyed("0a")).Wait(t.Context())
	require.ErrorIs(t, err, partition.ErrTooLarge)
	require.ErrorIs(t, results[0].Err, partition.ErrTooLarge)
	require.Equal(t, topic.Result{}, results[1])

	disk.FailSyncs(syscall.EIO)
	_, err = tp.AppendAsync(t.Context(), keyed("1b")).Wait(t.Context())
	require.ErrorIs(t, err, partition.ErrUnknownOutcome)
	require.ErrorContains(t, tp.Describe().Errors[1], syscall.EIO.Error())
	require.NoError(t, tp.Describe().Errors[0])
}
