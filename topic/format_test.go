package topic_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

var update = flag.Bool("update", false, "write testdata/format-1 again, which a released format forbids")

// format1 has a data directory and its store. The topic "orders" is intact. Four
// operations were interrupted: a Grow of "orders" to three partitions, the Create of
// "new", the Delete of "old", and the purge of "gone".
const format1 = "testdata/format-1"

const metadataKind sidefile.Kind = "TOPC"

// unpack puts the files of format1 on a new disk.
func unpack(t *testing.T, files fixture.Files) (*sim.Disk, topic.Options) {
	disk := sim.New().Use(t)
	files.Write(t, disk.Path())
	opts := tiered(t, disk)
	opts.Defaults.Clock = func() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }
	return disk, opts
}

func writeFormat1(t *testing.T) {
	disk, opts := unpack(t, nil)
	d := open(t, disk, opts)
	tp := must(d.Create("orders", topic.Config{Partitions: 2, Partitioner: topic.Jump(), Overrides: map[string]string{"segment.ms": "1h"}}))(t)
	require.NoError(t, tp.Alter(map[string]string{"retention.ms": "-1"}, "segment.ms"))
	for _, key := range "abcdef" {
		must(tp.Append(keyed(string(key))))(t)
	}
	require.NoError(t, tp.Group("billing").Reset(1))
	for _, name := range []string{"old", "gone"} {
		fill(t, must(d.Create(name, topic.Config{}))(t), 2)
	}
	must(d.Retain(t.Context()))(t)

	stop := errors.New("interrupted")
	disk.SetHook(func(op sim.Op) error {
		for _, pattern := range []string{
			"write data/orders-2/seglog.checkpoint*", "write data/new-0/seglog.checkpoint*",
			"remove data/orders-2/*", "remove data/new-0/*", "remove data/old-0/*.log", "remove cold/gone-0/*/*.segment",
		} {
			if ok, _ := path.Match(pattern, op.String()); ok {
				return stop
			}
		}
		return nil
	})
	_, err := tp.Grow(3, topic.GrowOptions{MoveKeys: true})
	require.ErrorIs(t, err, stop)
	_, err = d.Create("new", topic.Config{})
	require.ErrorIs(t, err, stop)
	require.ErrorIs(t, d.Delete("old"), stop)
	require.ErrorIs(t, d.Delete("gone"), partition.ErrUnavailable)
	require.NoError(t, d.Close())
	disk.SetHook(nil)
	fixture.Read(t, disk.Path()).Save(t, format1)
}

// requireOrders checks the topic of format1, given the keys that each partition has.
func requireOrders(t *testing.T, tp *topic.Topic, keys ...string) {
	t.Helper()
	got := tp.Describe()
	got.Partitions = nil
	require.Equal(t, topic.Description{Name: "orders", Partitioner: "jump", Keyed: true, Owned: true, Overrides: map[string]string{"retention.ms": "-1"}}, got)
	require.Equal(t, "-1 override", setting(t, tp, "retention.ms"))
	require.Equal(t, []int64{1, 1}, offsets(t, tp))
	found := make([]string, len(tp.Partitions()))
	for n, p := range tp.Partitions() {
		for r, err := range p.Records(t.Context(), 0) {
			require.NoError(t, err)
			require.Equal(t, r.Key, r.Value)
			require.Equal(t, n, topic.Jump().Place(r.Key, len(found)), "a key must keep its partition")
			found[n] += string(r.Key)
		}
	}
	require.Equal(t, keys, found)
}

// TestFormat1OpensWhole must pass for ever, with the files as they are.
func TestFormat1OpensWhole(t *testing.T) {
	if *update {
		writeFormat1(t)
	}
	disk, opts := unpack(t, fixture.Read(t, format1))
	var d *topic.Dir
	for _, opts.Defaults.ReadOnly = range []bool{true, false} {
		d = open(t, disk, opts)
		require.Equal(t, []string{"orders"}, must(d.Topics())(t))
		requireOrders(t, must(d.Topic("orders"))(t), "cef", "abd")
	}
	requireOrders(t, must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t), "ce", "ab")

	require.NoError(t, d.Purge(t.Context()))
	require.Equal(t, []string{"orders-0", "orders-1"}, subdirectories(t, disk.Path("data")))
	for name := range fixture.Read(t, disk.Path()) {
		require.Regexp(t, `^(data|cold)/orders(\.topic$|-[01]/)`, name)
	}
}

// setMetadata replaces the payload of orders.topic.
func setMetadata(disk *sim.Disk, payload string) error {
	return metadataKind.CreateSlots(vfs.At(disk.Path("data", "orders.topic")), []byte(payload))
}

// An edit must preserve every field, including those that format1 does not exercise.
func TestFormat1MetadataKeepsEveryField(t *testing.T) {
	const metadata = `{"id":"B","partitions":2,"extent":3,"partitioner":"own","keyed":true,"owned":true,` +
		`"overrides":{"retention.ms":"%d"},"unset":["segment.ms"],"source":"A","copied":1}`
	disk, _ := unpack(t, fixture.Read(t, format1))
	require.NoError(t, setMetadata(disk, fmt.Sprintf(metadata, 5)))
	require.NoError(t, topic.Alter(disk.Path("data"), "orders", map[string]string{"retention.ms": "6"}))
	require.JSONEq(t, fmt.Sprintf(metadata, 6), string(must(metadataKind.ReadSlots(vfs.At(disk.Path("data", "orders.topic"))))(t).Payload))
}

func TestTopicInANewerFormatIsRefusedUntouched(t *testing.T) {
	for name, change := range map[string]func(*testing.T, *sim.Disk, fixture.Files){
		"metadata": func(t *testing.T, disk *sim.Disk, files fixture.Files) {
			files.Postdate("data/orders.topic", "TOPC")
			files.Write(t, disk.Path())
		},
		"partition": func(t *testing.T, disk *sim.Disk, files fixture.Files) {
			files.Postdate("data/orders-0/seglog.manifest", "COLD")
			files.Postdate("data/orders-1/seglog.manifest", "COLD")
			files.Write(t, disk.Path())
			require.NoError(t, setMetadata(disk, `{"partitions":2,"extent":2}`))
		},
		"setting": func(t *testing.T, disk *sim.Disk, _ fixture.Files) {
			require.NoError(t, setMetadata(disk, `{"partitions":2,"extent":2,"overrides":{"retention.ms":"5","not.yet":"1"}}`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := fixture.Read(t, format1)
			disk, opts := unpack(t, files)
			change(t, disk, files)
			stored := func() fixture.Files {
				files := fixture.Read(t, disk.Path())
				maps.DeleteFunc(files, func(name, _ string) bool { return !strings.Contains(name, "orders") })
				return files
			}
			before, d := stored(), open(t, disk, opts)
			_, err := d.Ensure("orders", topic.Config{})
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorIs(t, d.Delete("orders"), errors.ErrUnsupported)
			require.Equal(t, before, stored())
		})
	}
}

func TestPurgeFileInANewerFormatIsRefusedUntouched(t *testing.T) {
	files := fixture.Read(t, format1)
	name, object := files.Find(t, "data/*.purge"), files.Find(t, "cold/old-0/*/*.manifest")
	files.Postdate(name, "COLD")
	disk, opts := unpack(t, files)
	require.ErrorIs(t, open(t, disk, opts).Purge(t.Context()), errors.ErrUnsupported)
	require.Subset(t, fixture.Read(t, disk.Path()), fixture.Files{name: files[name], object: files[object]})
}

func TestAnAdoptedTopicCanBeRestored(t *testing.T) {
	disk, opts := unpack(t, nil)
	require.NoError(t, must(partition.Open(disk.Path("data", "orders-0"), partition.Options{}))(t).Close())
	reader := open(t, disk, topic.Options{Defaults: partition.Options{ReadOnly: true}})
	followed := must(reader.Topic("orders"))(t)

	d := open(t, disk, opts)
	fill(t, must(d.Topic("orders"))(t), 3)
	must(d.Retain(t.Context()))(t)
	require.Same(t, followed, must(reader.Topic("orders"))(t), "adoption does not make it another topic")
	require.Equal(t, []int64{2}, ends(must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t)))
}

// FuzzMetadata gives a .topic file any payload in an envelope whose digest is right.
func FuzzMetadata(f *testing.F) {
	state, err := metadataKind.ReadSlots(vfs.At(format1 + "/data/orders.topic"))
	require.NoError(f, err)
	f.Add(string(state.Payload))
	f.Add(`{"partitions":100000,"extent":100000,"source":"A","copied":1}`)
	files := fixture.Read(f, format1)
	maps.DeleteFunc(files, func(name, _ string) bool { return !strings.HasPrefix(name, "data/orders-") })
	f.Fuzz(func(t *testing.T, payload string) {
		disk, opts := unpack(t, files)
		if setMetadata(disk, payload) != nil {
			return // too long
		}
		fixture.Frugal(t)
		opts.Defaults.ReadOnly = true
		tp, err := open(t, disk, opts).Topic("orders")
		if err != nil {
			refusals := []error{partition.ErrCorrupt, errors.ErrUnsupported, topic.ErrNotFound, fs.ErrNotExist}
			require.True(t, slices.ContainsFunc(refusals, func(want error) bool { return errors.Is(err, want) }), err)
			return
		}
		require.NotEmpty(t, tp.Partitions())
		_, err = settings.Parse(settings.Properties(tp.Describe().Overrides))
		require.NoError(t, err)
	})
}
