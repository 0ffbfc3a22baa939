package topic_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

func TestCreateDeleteAndCreateAgain(t *testing.T) {
	path, longest := t.TempDir(), strings.Repeat("x", 249)
	d := must(topic.Open(path, topic.Options{Partitions: 2}))(t)
	tp := must(d.Create("a-1", topic.Config{}))(t)
	must(d.Create("a", topic.Config{Partitions: 3}))(t)
	must(d.Create(longest, topic.Config{Partitions: 1}))(t)
	fill(t, tp, 1)
	require.Equal(t, []string{"a", "a-1", longest}, must(d.Topics())(t))
	require.Equal(t, []string{"a-0", "a-1", "a-1-0", "a-1-1", "a-2", longest + "-0"}, subdirectories(t, path))

	_, err := d.Create("a-1", topic.Config{})
	require.ErrorIs(t, err, topic.ErrExists)
	require.Equal(t, []int64{1, 1}, ends(tp))
	require.NoError(t, d.Delete("a-1"))
	require.Equal(t, []string{"a-0", "a-1", "a-2", longest + "-0"}, subdirectories(t, path))
	_, err = tp.Append(value("late"))
	require.ErrorIs(t, err, partition.ErrClosed)
	require.ErrorIs(t, d.Delete("a-1"), topic.ErrNotFound)
	require.Equal(t, []int64{0, 0}, ends(must(d.Create("a-1", topic.Config{}))(t)))

	require.NoError(t, d.Close())
	_, err = d.Topic("a")
	require.ErrorIs(t, err, partition.ErrClosed)
}

func TestNames(t *testing.T) {
	disk, d, _ := orders(t, 1)
	for _, name := range []string{"", ".", "..", "../x", "a/b", `a\b`, "/etc", "a b", "é", "a\n", "a\x00", "__cluster_metadata", strings.Repeat("x", 250)} {
		_, err := d.Create(name, topic.Config{})
		require.ErrorIs(t, err, topic.ErrName, name)
		_, err = d.Topic(name)
		require.ErrorIs(t, err, topic.ErrName, name)
		require.ErrorIs(t, d.Delete(name), topic.ErrName, name)
		require.ErrorIs(t, topic.Alter(disk.Path("data"), name, nil), topic.ErrName, name)
	}
	must(d.Create("a.b", topic.Config{}))(t)
	_, err := d.Create("a_b", topic.Config{})
	require.ErrorIs(t, err, topic.ErrExists)
	require.Equal(t, []string{"data"}, must(vfs.At(disk.Path()).List())(t))
}

func TestWhatIsNotATopicIsLeftAlone(t *testing.T) {
	path := t.TempDir()
	elsewhere, notes := filepath.Join(t.TempDir(), "precious"), filepath.Join(path, "notes-1", "todo")
	require.NoError(t, os.Mkdir(filepath.Dir(notes), 0o777))
	writeFile(t, notes, "keep")
	writeFile(t, elsewhere, "keep")
	d := must(topic.Open(path, topic.Options{}))(t)
	defer func() { require.NoError(t, d.Close()) }()

	require.Empty(t, must(d.Topics())(t))
	require.ErrorIs(t, d.Delete("notes"), topic.ErrNotFound)
	_, err := d.Create("notes", topic.Config{Partitions: 2})
	require.ErrorIs(t, err, topic.ErrExists)
	require.FileExists(t, notes)

	must(d.Create("orders", topic.Config{}))(t)
	require.NoError(t, os.Symlink(filepath.Dir(elsewhere), filepath.Join(path, "orders-0", "link")))
	require.NoError(t, d.Delete("orders"))
	require.FileExists(t, elsewhere)
}

func TestDeleteRefusesADirectoryThatIsNotAPartition(t *testing.T) {
	disk, d, _ := orders(t, 1)
	require.NoError(t, must(partition.Open(disk.Path("data", "old-2"), partition.Options{}))(t).Close())
	require.NoError(t, vfs.At(disk.Path("data", "old-0")).MakeDir())
	writeFile(t, disk.Path("data", "old-0", "notes"), "mine")
	require.ErrorContains(t, d.Delete("old"), "move it away")
	require.Equal(t, []string{"notes"}, must(vfs.At(disk.Path("data", "old-0")).List())(t))

	require.NoError(t, vfs.At(disk.Path("data", "old-0", "notes")).Remove())
	require.NoError(t, vfs.At(disk.Path("data", "old-0")).Remove())
	require.NoError(t, d.Delete("old"))
	require.Equal(t, []string{"orders-0"}, subdirectories(t, disk.Path("data")))
}

func TestOneWriter(t *testing.T) {
	disk, d, _ := orders(t, 2)
	_, err := topic.Open(disk.Path("data"), topic.Options{})
	var locked *partition.LockedError
	require.ErrorAs(t, err, &locked)
	require.Equal(t, os.Getpid(), locked.PID)
	require.NoError(t, d.Close())

	p := must(partition.Open(disk.Path("data", "orders-1"), partition.Options{}))(t)
	require.ErrorIs(t, open(t, disk, topic.Options{}).Delete("orders"), partition.ErrLocked)
	require.NoError(t, p.Close())

	_, err = topic.Open(disk.Path("unmounted"), topic.Options{Defaults: partition.Options{MustExist: true}})
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestEnsureRefusesAnotherCountOrPartitioner(t *testing.T) {
	disk := sim.New().Use(t)
	d, config := open(t, disk, topic.Options{}), topic.Config{Partitions: 3, Partitioner: topic.Jump()}
	must(d.Ensure("orders", config))(t)
	require.NoError(t, d.Close())

	d = open(t, disk, topic.Options{})
	for _, other := range []topic.Config{{Partitions: 4}, {Partitioner: topic.Murmur2()}} {
		_, err := d.Ensure("orders", other)
		require.ErrorIs(t, err, topic.ErrMismatch)
	}
	require.Same(t, must(d.Ensure("orders", config))(t), must(d.Topic("orders"))(t))
	require.Equal(t, "jump", must(d.Ensure("orders", topic.Config{}))(t).Describe().Partitioner)
}

func TestAdoptsPartitions(t *testing.T) {
	disk := sim.New().Use(t)
	for _, name := range []string{"old-0", "old-1", "holed-1"} {
		p := must(partition.Open(disk.Path("data", name), partition.Options{}))(t)
		must(p.Append(value(name)))(t)
		require.NoError(t, p.Alter(map[string]string{"retention.ms": "-1"}))
		require.NoError(t, p.Close())
	}
	d := open(t, disk, topic.Options{})
	tp := must(d.Ensure("old", topic.Config{Partitioner: topic.Jump()}))(t)
	require.Equal(t, []int64{1, 1}, ends(tp))
	require.NoError(t, tp.Alter(map[string]string{"segment.ms": "1h"}))
	require.Equal(t, "-1 override", setting(t, tp, "retention.ms"))
	_, err := tp.Grow(3, topic.GrowOptions{})
	require.ErrorIs(t, err, topic.ErrKeysMove)
	_, err = d.Topic("holed")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "holed-0")
}

func TestDamageStaysInItsTopic(t *testing.T) {
	disk, d, _ := orders(t, 1)
	must(d.Create("intact", topic.Config{}))(t)
	require.NoError(t, d.Close())
	disk.Rot(disk.Path("data", "orders.topic"), 30, 1)
	disk.Rot(disk.Path("data", "orders.topic"), 4096+30, 1)

	d = open(t, disk, topic.Options{})
	require.Equal(t, []string{"intact", "orders"}, must(d.Topics())(t))
	must(d.Topic("intact"))(t)
	_, err := d.Ensure("orders", topic.Config{})
	require.ErrorIs(t, err, partition.ErrCorrupt)
}

func TestDefaultsAndOverrides(t *testing.T) {
	disk := sim.New().Use(t)
	writeFile(t, disk.Path("server.properties"), "broker.id=1\nnum.partitions=2\nlog.retention.hours=1\nlog.flush.interval.ms=9\n")
	opts := topic.Options{Defaults: properties("segment.ms", "1s")}
	require.Equal(t, []string{"broker.id", "log.flush.interval.ms"}, must(opts.Load(disk.Path("server.properties")))(t))
	d := open(t, disk, opts)
	tp := must(d.Create("orders", topic.Config{Overrides: map[string]string{"log.retention.ms": "1m"}}))(t)
	require.Len(t, tp.Partitions(), 2)
	require.Equal(t, "60000 override", setting(t, tp, "retention.ms"))
	require.Equal(t, "1000 options", setting(t, tp, "segment.ms"))

	require.ErrorIs(t, tp.Alter(map[string]string{"segment.ms": "5", "flush.ms": "1"}), partition.ErrSetting)
	require.Equal(t, "1000 options", setting(t, tp, "segment.ms"))
	require.NoError(t, tp.Alter(map[string]string{"segment.ms": "5"}, "retention.ms"))
	must(tp.Grow(3, topic.GrowOptions{}))(t)
	require.NoError(t, d.Close())

	tp = must(open(t, disk, opts).Topic("orders"))(t)
	require.Equal(t, "3600000 options", setting(t, tp, "retention.ms"))
	require.Equal(t, "5 override", setting(t, tp, "segment.ms"))

	opts = topic.Options{Defaults: properties("log.retention.hours", "2")}
	_, err := opts.Load(disk.Path("server.properties"))
	require.ErrorContains(t, err, "line 3")
	var refused *partition.SettingError
	require.ErrorAs(t, err, &refused)
	require.ErrorAs(t, tp.Alter(map[string]string{"segment.ms": "soon"}), &refused)
	require.Equal(t, "soon", refused.Value)
}

func TestAlterBesideAWriterOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, d, tp := orders(t, 2)
		disk.SetCapacity(0)
		require.NoError(t, topic.Alter(disk.Path("data"), "orders", map[string]string{"retention.ms": "1d"}))
		time.Sleep(time.Second)
		require.Equal(t, "86400000 override", setting(t, tp, "retention.ms"))

		require.NoError(t, d.Close())
		require.NoError(t, topic.Alter(disk.Path("data"), "orders", nil, "log.retention.ms"))
		d = open(t, disk, topic.Options{})
		require.Equal(t, "604800000 default", setting(t, must(d.Topic("orders"))(t), "retention.ms"))
		_, err := d.Create("more", topic.Config{})
		require.ErrorIs(t, err, partition.ErrFull)
		require.NoError(t, d.Delete("orders"))
		require.ErrorIs(t, topic.Alter(disk.Path("data"), "orders", nil), topic.ErrNotFound)
	})
}

func TestReadOnlyFollowsTheWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, d, tp := orders(t, 1)
		reader := open(t, disk, topic.Options{Defaults: partition.Options{ReadOnly: true}})
		seen := must(reader.Topic("orders"))(t)
		must(tp.Grow(2, topic.GrowOptions{}))(t)
		fill(t, tp, 1)
		time.Sleep(time.Second)
		require.Equal(t, []int64{1, 1}, ends(seen))
		_, err := seen.Append(keyed("k"))
		require.ErrorIs(t, err, partition.ErrReadOnly)
		require.ErrorIs(t, reader.Delete("orders"), partition.ErrReadOnly)

		require.NoError(t, d.Delete("orders"))
		must(d.Create("orders", topic.Config{Partitions: 2}))(t)
		require.Equal(t, []int64{0, 0}, ends(must(reader.Topic("orders"))(t)))
	})
}

func TestOneSchedulerServesEveryTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := open(t, sim.New().Use(t), topic.Options{
			Defaults: partition.Options{SegmentAge: time.Minute, Properties: map[string]string{"retention.ms": "1h"}},
			Configure: func(name string, _ int, opts *partition.Options) {
				if name == "kept" {
					opts.Retention = retention.Forever()
				}
			},
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go retention.Run(ctx, 0, func(err error) { t.Error(err) }, d)
		for _, name := range []string{"a", "b", "kept"} {
			fill(t, must(d.Create(name, topic.Config{Partitions: 2}))(t), 1)
		}
		time.Sleep(66 * time.Minute)
		for name, start := range map[string]int64{"a": 1, "b": 1, "kept": 0} {
			for _, p := range must(d.Topic(name))(t).Partitions() {
				require.Equal(t, start, p.StartOffset(), name)
			}
		}
	})
}

func TestBackup(t *testing.T) {
	disk, d, _ := orders(t, 1)
	tp := must(d.Create("jumpy", topic.Config{Partitions: 2, Partitioner: topic.Jump(), Overrides: map[string]string{"segment.ms": "9"}}))(t)
	fill(t, tp, 3)
	require.NoError(t, tp.Group("billing").Reset(2))
	seen, other := must(open(t, disk, topic.Options{Defaults: partition.Options{ReadOnly: true}}).Topic("jumpy"))(t), sim.New().Use(t)
	require.NoError(t, seen.Backup(t.Context(), other.Path("data")))
	require.ErrorIs(t, seen.Backup(t.Context(), other.Path("data")), topic.ErrExists)
	for _, inside := range []string{"copy", "orders-0"} {
		require.ErrorContains(t, seen.Backup(t.Context(), disk.Path("data", inside)), "inside the data directory")
	}

	restored := must(open(t, other.Crash(nil).Use(t), topic.Options{}).Topic("jumpy"))(t)
	require.Equal(t, []int64{3, 3}, ends(restored))
	require.Equal(t, "jump", restored.Describe().Partitioner)
	require.Equal(t, "9 override", setting(t, restored, "segment.ms"))
	require.Equal(t, must(tp.Group("billing").Positions())(t), must(restored.Group("billing").Positions())(t))
}
