package topic_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

func repair(t *testing.T, disk *sim.Disk, opts topic.RepairOptions) (topic.Report, error) {
	return topic.Repair(t.Context(), disk.Path("data"), "orders", opts)
}

func verify(t *testing.T, disk *sim.Disk, store tier.Store) (topic.Report, error) {
	return topic.Verify(t.Context(), disk.Path("data"), "orders", topic.VerifyOptions{VerifyOptions: partition.VerifyOptions{Tier: store}})
}

func withStore(store tier.Store) topic.RepairOptions {
	return topic.RepairOptions{RepairOptions: partition.RepairOptions{Tier: store}}
}

func fromOffset(offset int64) []partition.Range {
	return []partition.Range{{From: offset, To: partition.Latest}}
}

func TestRepairRebuildsTheTopicFileFromACopy(t *testing.T) {
	for name, files := range damagedMetadata(t) {
		t.Run(name, func(t *testing.T) {
			disk, _ := unpack(t, files)
			report, err := verify(t, disk, nil)
			require.ErrorIs(t, err, partition.ErrCorrupt)
			require.Equal(t, disk.Path(topicFile), report.Damage[0].Path)

			var opts topic.RepairOptions
			overrides := map[string]string{"retention.ms": "-1"}
			if name == "of a deleted topic" {
				_, err := repair(t, disk, opts)
				require.ErrorContains(t, err, "at least 4")
				require.Equal(t, files, fixture.Read(t, disk.Path()))
				opts.Partitions, opts.Partitioner, overrides = 4, "jump", nil
			}
			require.Len(t, must(repair(t, disk, opts))(t).Partitions, 4)
			must(verify(t, disk, nil))(t)
			tp := must(open(t, disk, topic.Options{}).Ensure("orders", topic.Config{Partitions: 4, Partitioner: topic.Jump()}))(t)
			require.Equal(t, overrides, tp.Describe().Overrides)
			require.Equal(t, "-1 override", setting(t, tp, "retention.ms"))
			_, err = tp.Grow(5, topic.GrowOptions{})
			require.ErrorIs(t, err, topic.ErrKeysMove)
		})
	}
}

func TestRepairRefusesOptionsThatTheFilesContradict(t *testing.T) {
	files, _ := grownTopic(t)
	for _, files := range []fixture.Files{files, without(files, topicFile)} {
		disk, _ := unpack(t, files)
		for _, opts := range []topic.RepairOptions{{Partitions: 3}, {Partitioner: "murmur2"}} {
			_, err := repair(t, disk, opts)
			require.ErrorIs(t, err, topic.ErrMismatch)
		}
		require.Equal(t, files, fixture.Read(t, disk.Path()))
	}
}

func TestRepairAsksAboutADirectoryBeyondTheCopies(t *testing.T) {
	files, _ := grownTopic(t)
	disk, _ := unpack(t, without(files, topicFile))
	require.NoError(t, must(partition.Open(disk.Path("data", "orders-4"), partition.Options{}))(t).Close())
	_, err := repair(t, disk, topic.RepairOptions{})
	require.ErrorContains(t, err, "orders-4 holds a log")
	require.Len(t, must(repair(t, disk, topic.RepairOptions{Partitions: 5}))(t).Partitions, 5)
}

func TestRepairOfOneSlotOrOneCopy(t *testing.T) {
	files, _ := grownTopic(t)
	for _, name := range []string{topicFile, "data/orders-1/seglog.topic-copy"} {
		disk, _ := unpack(t, files)
		disk.Rot(disk.Path(name), 30, 1)
		report, err := verify(t, disk, nil)
		require.ErrorIs(t, err, partition.ErrCorrupt)
		require.Equal(t, report.Damage, must(repair(t, disk, topic.RepairOptions{}))(t).Damage)
		must(verify(t, disk, nil))(t)
	}
}

func TestRepairNeedsTheWritersLock(t *testing.T) {
	disk, _, _ := orders(t, 1)
	_, err := repair(t, disk, topic.RepairOptions{})
	require.ErrorIs(t, err, partition.ErrLocked)
	must(verify(t, disk, nil))(t)
	_, err = topic.Repair(t.Context(), disk.Path("data"), "other", topic.RepairOptions{})
	require.ErrorIs(t, err, topic.ErrNotFound)
}

func TestALostPartitionComesBackEmptyWithItsGroupsAndSettings(t *testing.T) {
	disk := sim.New().Use(t)
	d := open(t, disk, topic.Options{Defaults: properties("retention.ms", "30d")})
	tp := must(d.Create("orders", topic.Config{Partitions: 2}))(t)
	fill(t, tp, 2)
	require.NoError(t, tp.Group("billing").Reset(1))
	require.NoError(t, d.Close())
	disk, _ = unpack(t, without(fixture.Read(t, disk.Path()), "data/orders-1/*"))

	guest := topic.Options{Defaults: partition.Options{Guest: true}}
	d = open(t, disk, guest)
	_, err := d.Topic("orders")
	require.ErrorContains(t, err, "topic.Repair")
	require.NoError(t, d.Close())
	report := must(repair(t, disk, topic.RepairOptions{}))(t)
	require.Equal(t, fromOffset(0), report.Partitions[1].Unknown())

	tp = must(open(t, disk, guest).Topic("orders"))(t)
	require.Equal(t, []int64{2, 0}, ends(tp))
	require.Equal(t, "2592000000 options", setting(t, tp, "retention.ms"))
	require.Zero(t, must(tp.Partitions()[1].Cursor("billing"))(t))
}

// lostColdPartition returns the files of coldTopic, without partition 1.
func lostColdPartition(t *testing.T) fixture.Files {
	disk, opts := unpack(t, nil)
	d := open(t, disk, opts)
	require.NoError(t, coldTopic(t, d, "orders").Group("billing").Reset(1))
	require.NoError(t, d.Close())
	return without(fixture.Read(t, disk.Path()), "data/orders-1/*")
}

func TestALostPartitionComesBackFromItsOwnStoreOnly(t *testing.T) {
	disk, opts := unpack(t, lostColdPartition(t))
	_, err := repair(t, disk, topic.RepairOptions{})
	require.ErrorIs(t, err, partition.ErrUnavailable)
	_, err = repair(t, disk, withStore(must(tier.Dir(disk.Path("empty")))(t)))
	require.ErrorContains(t, err, "TrustTier")
	require.Equal(t, []string{"orders-0"}, subdirectories(t, disk.Path("data")))

	report := must(repair(t, disk, withStore(opts.Defaults.Tier)))(t)
	require.Equal(t, fromOffset(2), report.Partitions[1].Unknown())
	tp := must(open(t, disk, opts).Topic("orders"))(t)
	require.Equal(t, "1:1", string(must(tp.Partitions()[1].Get(t.Context(), 1))(t).Value))
}

func TestAnInterruptedRepairReportsAllWhenRunAgain(t *testing.T) {
	grown, _ := grownTopic(t)
	for name, c := range map[string]struct {
		files   fixture.Files
		missing int
		end     int64
	}{
		"from the store": {without(lostColdPartition(t), topicFile), 1, 2},
		"empty":          {without(grown, topicFile, "data/orders-3/*"), 3, 0},
	} {
		for limit, finished := int64(0), false; !finished; limit += int64(sweep.Size(7, 1)) {
			t.Run(fmt.Sprint(name, " ", limit), func(t *testing.T) {
				finished = true
				disk, opts := unpack(t, c.files)
				for name := range c.files {
					require.NoError(t, vfs.At(disk.Path(name)).Parent().SyncDir())
				}
				var changes atomic.Int64
				disk.SetHook(func(op sim.Op) error {
					removesJournal := strings.HasPrefix(op.String(), "remove") && strings.HasSuffix(op.Path, ".repair")
					if op.Changes() && !removesJournal && changes.Add(1) > limit {
						return errors.New("interrupted")
					}
					return nil
				})
				if _, err := repair(t, disk, withStore(opts.Defaults.Tier)); err == nil {
					return
				}
				crashed := disk.Crash(nil).Use(t)
				opts = tiered(t, crashed)
				report := must(repair(t, crashed, withStore(opts.Defaults.Tier)))(t)
				require.Equal(t, fromOffset(c.end), report.Partitions[c.missing].Unknown())
				must(verify(t, crashed, opts.Defaults.Tier))(t)
				tp := must(open(t, crashed, opts).Ensure("orders", topic.Config{Partitions: c.missing + 1, Partitioner: topic.Jump()}))(t)
				require.Equal(t, c.end, tp.Partitions()[c.missing].EndOffset())
				require.Zero(t, must(tp.Partitions()[c.missing].Cursor("billing"))(t))
				finished = false
			})
		}
	}
}

func TestADamagedPurgeFileNamesTheWayOut(t *testing.T) {
	files := fixture.Read(t, format1)
	disk, opts := unpack(t, with(files, files.Find(t, "data/*.purge"), ""))
	require.ErrorContains(t, open(t, disk, opts).Purge(t.Context()), "remove the file")
}
