package topic_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

var (
	indexed   = map[string]string{"key.index": "true"}
	compacted = map[string]string{"cleanup.policy": "compact"}
	moveKeys  = topic.GrowOptions{MoveKeys: true}
)

// With three partitions, alice is in 0 and carol in 2.
var alice, carol = []byte("alice"), []byte("carol")

// appendVersions gives each of 20 keys a record for each version.
func appendVersions(t *testing.T, tp *topic.Topic, versions ...string) {
	t.Helper()
	for _, version := range versions {
		var records []topic.Record
		for i := range 20 {
			records = append(records, topic.Record{Key: fmt.Append(nil, i), Value: []byte(version)})
		}
		must(tp.Append(records...))(t)
	}
}

func versionsOf(t *testing.T, tp *topic.Topic, key []byte) (versions []string, err error) {
	for r, err := range tp.RecordsOf(t.Context(), key, partition.Earliest) {
		if err != nil {
			return nil, err
		}
		versions = append(versions, string(r.Value))
	}
	return versions, nil
}

func requireVersions(t *testing.T, tp *topic.Topic, want ...string) {
	t.Helper()
	for i := range 20 {
		key := fmt.Append(nil, i)
		require.Equal(t, want, must(versionsOf(t, tp, key))(t))
		require.Equal(t, want[len(want)-1], string(must(tp.Last(t.Context(), key))(t).Value))
	}
}

func appendIfError(t *testing.T, tp *topic.Topic, c topic.Condition, records ...topic.Record) error {
	_, _, err := tp.AppendIf(t.Context(), c, records...)
	return err
}

func TestALookUpGoesToTheKeysPartition(t *testing.T) {
	for _, overrides := range []map[string]string{nil, indexed} {
		disk, _, tp := orders(t, 3)
		require.NoError(t, tp.Alter(overrides))
		appendVersions(t, tp, "old", "new")
		requireVersions(t, tp, "old", "new")
		requireVersions(t, must(open(t, disk, readOnly).Topic("orders"))(t), "old", "new")
		require.ErrorIs(t, errorOf(tp.Last(t.Context(), alice)), topic.ErrNotFound)
		require.ErrorIs(t, errorOf(tp.Last(t.Context(), nil)), fs.ErrInvalid)
		require.ErrorIs(t, errorOf(versionsOf(t, tp, nil)), fs.ErrInvalid)
	}
}

func TestALookUpInAnAdoptedTopicUsesMurmur2(t *testing.T) {
	disk := sim.New().Use(t)
	for n := range 3 {
		p := must(partition.Open(disk.Path("data", fmt.Sprint("orders-", n)), partition.Options{}))(t)
		must(p.Append(topic.Record{Key: carol, Value: fmt.Append(nil, n)}))(t)
		require.NoError(t, p.Close())
	}
	tp := must(open(t, disk, readOnly).Topic("orders"))(t)
	require.Equal(t, "2", string(must(tp.Last(t.Context(), carol))(t).Value))
}

func TestALookUpNeedsTheCustomPartitioner(t *testing.T) {
	disk := sim.New().Use(t)
	byLength := topic.Partitioner{Name: "length", Place: func(key []byte, _ int) int { return len(key) }}
	tp := must(open(t, disk, topic.Options{}).Create("orders", topic.Config{Partitions: 3, Partitioner: byLength, Overrides: indexed}))(t)
	appendVersions(t, tp, "only")
	requireVersions(t, tp, "only")
	require.ErrorContains(t, errorOf(tp.Last(t.Context(), alice)), "chose partition 5")
	require.NoError(t, appendIfError(t, tp, topic.Condition{Token: "a token is not given to it"}, value("v")))

	without := must(open(t, disk, readOnly).Topic("orders"))(t)
	require.ErrorIs(t, errorOf(without.Last(t.Context(), []byte("1"))), topic.ErrMismatch)
}

func TestAppendIfWritesToOnePartition(t *testing.T) {
	_, _, tp := orders(t, 3)
	require.NoError(t, tp.Alter(indexed))
	carolIsNew := topic.Condition{Keys: [][]byte{carol}}
	require.ErrorContains(t, appendIfError(t, tp, carolIsNew, keyed("alice")), "partitions 2 and 0")
	require.ErrorIs(t, appendIfError(t, tp, topic.Condition{}, keyed("alice"), keyed("carol")), fs.ErrInvalid)
	require.ErrorIs(t, appendIfError(t, tp, topic.Condition{Keys: [][]byte{alice, carol}}), fs.ErrInvalid)
	require.ErrorIs(t, appendIfError(t, tp, topic.Condition{Keys: [][]byte{nil}}), fs.ErrInvalid)
	require.False(t, tp.Describe().Keyed)

	require.NoError(t, appendIfError(t, tp, carolIsNew, value("no key"), keyed("carol")))
	require.ErrorIs(t, appendIfError(t, tp, carolIsNew, keyed("carol")), partition.ErrConflict)
	require.Equal(t, []int64{0, 0, 2}, ends(tp))
	require.True(t, tp.Describe().Keyed)

	require.NoError(t, tp.Alter(nil, "key.index"))
	require.ErrorIs(t, appendIfError(t, tp, carolIsNew, keyed("carol")), partition.ErrSetting)
}

func TestATokenAlwaysReachesTheSamePartition(t *testing.T) {
	disk, d, tp := orders(t, 3)
	require.NoError(t, tp.Alter(indexed))
	for _, isRetry := range []bool{false, true} {
		for i := range 10 {
			_, duplicate, err := tp.AppendIf(t.Context(), topic.Condition{Token: fmt.Sprint(i)}, value("v"))
			require.NoError(t, err)
			require.Equal(t, isRetry, duplicate)
		}
		require.ErrorIs(t, errorOf(tp.Grow(4, moveKeys)), topic.ErrKeysMove)
		require.NoError(t, d.Close())
		d = open(t, disk, topic.Options{})
		tp = must(d.Topic("orders"))(t)
	}
	require.NotContains(t, ends(tp), int64(0))
}

func TestACompactedOrIndexedTopicDoesNotMoveKeys(t *testing.T) {
	for _, given := range []map[string]string{indexed, compacted} {
		for _, by := range []string{"options", "override", "another process"} {
			disk, opts := sim.New().Use(t), topic.Options{}
			if by == "options" {
				opts.Defaults.Properties = given
			}
			tp := must(open(t, disk, opts).Create("orders", topic.Config{}))(t)
			if by == "override" {
				require.NoError(t, tp.Alter(given))
			}
			must(tp.Grow(2, topic.GrowOptions{}))(t) // it has no keys yet
			appendVersions(t, tp, "only")
			if by == "another process" {
				require.NoError(t, topic.Alter(disk.Path("data"), "orders", given))
			}
			_, err := tp.Grow(3, moveKeys)
			require.ErrorAs(t, err, new(*topic.KeysMoveError))
			require.ErrorContains(t, err, "never allows")
			requireVersions(t, tp, "only")
		}
	}
}

func TestAfterKeysHaveMoved(t *testing.T) {
	var logged logBuffer
	disk := sim.New().Use(t)
	d := open(t, disk, topic.Options{Defaults: partition.Options{Logger: logged.logger()}})
	tp := must(d.Create("orders", topic.Config{}))(t)
	appendVersions(t, tp, "old")
	must(tp.Grow(3, moveKeys))(t)
	appendVersions(t, tp, "new")
	require.NoError(t, tp.Alter(indexed))
	require.NoError(t, tp.Alter(compacted))
	require.EqualValues(t, 20, must(tp.Erase(t.Context(), func(r topic.Record) bool { return string(r.Value) == "old" }))(t))
	backup := sim.New().Use(t)
	require.NoError(t, tp.Backup(t.Context(), backup.Path("data")))
	require.NoError(t, d.Close())
	require.Equal(t, 1, strings.Count(logged.String(), "a key that has moved"))

	for _, disk := range []*sim.Disk{disk, backup} {
		tp := must(open(t, disk, topic.Options{}).Topic("orders"))(t)
		require.True(t, tp.Describe().KeysMoved)
		require.ErrorIs(t, errorOf(tp.Last(t.Context(), alice)), topic.ErrKeysMove)
		require.ErrorIs(t, errorOf(versionsOf(t, tp, alice)), topic.ErrKeysMove)
		require.ErrorIs(t, appendIfError(t, tp, topic.Condition{}, keyed("alice")), topic.ErrKeysMove)
		require.ErrorIs(t, appendIfError(t, tp, topic.Condition{Token: "t"}, value("v")), topic.ErrKeysMove)
	}
}

func TestAReadOnlyLookUpKnowsOfAGrowAtOnce(t *testing.T) {
	disk, _, tp := orders(t, 1)
	reader := must(open(t, disk, readOnly).Topic("orders"))(t)
	must(tp.Grow(2, topic.GrowOptions{}))(t)
	appendVersions(t, tp, "only")
	requireVersions(t, reader, "only")
	must(tp.Grow(3, moveKeys))(t)
	require.ErrorIs(t, errorOf(reader.Last(t.Context(), alice)), topic.ErrKeysMove)
}

func TestKeysAreKnownToHaveMovedExactlyIfAGrowSurvivesAPowerCut(t *testing.T) {
	disk, _, tp := orders(t, 1)
	appendVersions(t, tp, "only")
	images := make(chan *sim.Disk, 1000)
	disk.SetHook(func(op sim.Op) error {
		if op.Changes() {
			images <- disk.Crash(rand.New(rand.NewPCG(1, uint64(len(images)))))
		}
		return nil
	})
	must(tp.Grow(2, moveKeys))(t)
	disk.SetHook(nil)
	seen := map[bool]bool{}
	for len(images) > 0 {
		d := open(t, (<-images).Use(t), topic.Options{})
		got := must(d.Topic("orders"))(t).Describe()
		require.Equal(t, len(got.Partitions) == 2, got.KeysMoved)
		seen[got.KeysMoved] = true
		require.NoError(t, d.Close())
	}
	require.Len(t, seen, 2)
}

func TestACompactedTopicRefusesAWholeCallThatHasAKeylessRecord(t *testing.T) {
	_, _, tp := orders(t, 3)
	require.NoError(t, tp.Alter(compacted))
	records := []topic.Record{keyed("alice"), keyed("carol"), value("no key")}
	_, err := tp.Append(records...)
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.ErrorContains(t, err, "record 2 has no key")
	require.ErrorIs(t, errorOf(tp.AppendAsync(t.Context(), records...).Wait(t.Context())), fs.ErrInvalid)
	require.Equal(t, []int64{0, 0, 0}, ends(tp))

	require.NoError(t, tp.Alter(nil, "cleanup.policy"))
	must(tp.Append(records...))(t)
}

func TestCompactAndEraseReachEveryPartition(t *testing.T) {
	disk, _, tp := orders(t, 3)
	appendVersions(t, tp, "old", "secret", "new")
	_, err := tp.Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrSetting)
	require.Equal(t, 1, strings.Count(err.Error(), "cleanup.policy"))

	isSecret := func(r topic.Record) bool { return string(r.Value) == "secret" }
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, errorOf(tp.Erase(cancelled, isSecret)), context.Canceled)
	require.ErrorIs(t, errorOf(tp.Erase(t.Context(), nil)), fs.ErrInvalid)
	require.ErrorIs(t, errorOf(must(open(t, disk, readOnly).Topic("orders"))(t).Erase(t.Context(), isSecret)), partition.ErrReadOnly)
	require.EqualValues(t, 20, must(tp.Erase(t.Context(), isSecret))(t))
	requireVersions(t, tp, "old", "new")

	require.NoError(t, tp.Alter(compacted))
	for n, result := range must(tp.Compact(t.Context()))(t) {
		require.Equal(t, ends(tp)[n], 3*result.RemovedRecords)
	}
	requireVersions(t, tp, "new")
}

func TestEraseGoesOnAfterAPartitionFails(t *testing.T) {
	_, _, tp := orders(t, 3)
	must(tp.Append(keyed("alice"), keyed("carol")))(t)
	require.NoError(t, tp.Partitions()[0].Close())
	removed, err := tp.Erase(t.Context(), func(topic.Record) bool { return true })
	require.ErrorIs(t, err, partition.ErrClosed)
	require.EqualValues(t, 1, removed)
}

func TestAGroupPassesRemovedRecordsAtTheEnd(t *testing.T) {
	for _, commits := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			_, _, tp := orders(t, 1)
			must(tp.Append(keyed("alice")))(t)
			require.NoError(t, tp.Partitions()[0].Roll())
			must(tp.Append(keyed("carol"), keyed("carol")))(t)
			must(tp.Erase(t.Context(), func(r topic.Record) bool { return r.Offset > 0 }))(t)

			m := must(tp.Group("billing").Join(topic.MemberOptions{MaxRecords: 1}))(t)
			defer m.Leave()
			b, want := must(m.Poll(t.Context()))(t), int64(0)
			if commits {
				require.NoError(t, b.Commit())
				want = 3
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.ErrorIs(t, errorOf(m.Poll(ctx)), context.DeadlineExceeded)
			require.Equal(t, want, must(tp.Partitions()[0].Cursor("billing"))(t))

			must(tp.Append(keyed("alice")))(t)
			require.EqualValues(t, 3, must(m.Poll(t.Context()))(t).Records[0].Offset)
		})
	}
}

func TestABackupKnowsOfKeysThatAGrowPlacedMeanwhile(t *testing.T) {
	_, _, tp := orders(t, 2)
	backup := sim.New().Use(t)
	var once sync.Once
	backup.SetHook(func(sim.Op) error {
		once.Do(func() {
			must(tp.Grow(3, topic.GrowOptions{}))(t)
			appendVersions(t, tp, "only")
		})
		return nil
	})
	require.NoError(t, tp.Backup(t.Context(), backup.Path("data")))
	copied := must(open(t, backup, readOnly).Topic("orders"))(t)
	require.Len(t, copied.Partitions(), 2)
	require.ErrorIs(t, errorOf(copied.Last(t.Context(), []byte("1"))), topic.ErrKeysMove)
}

func TestABackupOfACompactedTopic(t *testing.T) {
	_, _, tp := orders(t, 3)
	require.NoError(t, errors.Join(tp.Alter(indexed), tp.Alter(compacted)))
	appendVersions(t, tp, "old", "new")
	must(tp.Compact(t.Context()))(t)
	backup := sim.New().Use(t)
	require.NoError(t, tp.Backup(t.Context(), backup.Path("data")))
	copied := must(open(t, backup, topic.Options{}).Topic("orders"))(t)
	require.Equal(t, ends(tp), ends(copied))
	requireVersions(t, copied, "new")
	appendVersions(t, copied, "newer")
	must(copied.Compact(t.Context()))(t)
	requireVersions(t, copied, "newer")
}

func TestPartitionOf(t *testing.T) {
	disk, _, tp := orders(t, 3)
	reader := must(open(t, disk, readOnly).Topic("orders"))(t)
	for _, key := range []string{"alice", "carol", ""} {
		want := must(tp.Append(keyed(key)))(t)[0].Partition
		require.Equal(t, want, must(tp.PartitionOf([]byte(key)))(t))
		require.Equal(t, want, must(reader.PartitionOf([]byte(key)))(t))
	}
	require.ErrorIs(t, errorOf(tp.PartitionOf(nil)), fs.ErrInvalid)
	must(tp.Grow(4, moveKeys))(t)
	require.ErrorIs(t, errorOf(tp.PartitionOf(alice)), topic.ErrKeysMove)
}

func TestALookUpInADeletedTopicSaysSo(t *testing.T) {
	disk, d, tp := orders(t, 1)
	reader := must(open(t, disk, readOnly).Topic("orders"))(t)
	require.NoError(t, d.Delete("orders"))
	for _, tp := range []*topic.Topic{tp, reader} {
		_, err := tp.Last(t.Context(), alice)
		require.EqualError(t, err, `look up a key in topic "orders": the topic was deleted, or its data directory was closed`)
		require.ErrorIs(t, err, partition.ErrClosed)
		require.NotErrorIs(t, err, topic.ErrNotFound)
	}
}

func TestALookUpInAPartitionThatIsElsewhereDoesNotDenyTheKey(t *testing.T) {
	disk := sim.New().Use(t)
	for _, name := range []string{"orders-0", "orders-2"} {
		require.NoError(t, must(partition.Open(disk.Path("data", name), partition.Options{}))(t).Close())
	}
	tp := must(open(t, disk, partial).Topic("orders"))(t)
	key := []byte("k")
	for must(tp.PartitionOf(key))(t) != 1 {
		key = append(key, 'k')
	}
	_, err := tp.Last(t.Context(), key)
	require.ErrorContains(t, err, "partition 1")
	require.NotErrorIs(t, err, topic.ErrNotFound)
	require.ErrorIs(t, err, fs.ErrNotExist)
}
