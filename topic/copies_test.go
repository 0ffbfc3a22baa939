package topic_test

import (
	"maps"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// without returns the files but for those that match a pattern of path.Match.
func without(files fixture.Files, patterns ...string) fixture.Files {
	files = maps.Clone(files)
	for _, pattern := range patterns {
		maps.DeleteFunc(files, func(name, _ string) bool { ok, _ := path.Match(pattern, name); return ok })
	}
	return files
}

func readFile(t *testing.T, path string) string { return string(must(vfs.At(path).ReadFile())(t)) }

func with(files fixture.Files, name, data string) fixture.Files {
	files = maps.Clone(files)
	files[name] = data
	return files
}

const topicFile = "data/orders.topic"

// grownTopic returns the files of a keyed topic that was grown from two partitions to four, and
// every version that its .topic file had before the last.
func grownTopic(t *testing.T) (files fixture.Files, versions map[string]string) {
	disk, versions := sim.New().Use(t), map[string]string{}
	keep := func(name string) { versions[name] = readFile(t, disk.Path(topicFile)) }
	d := open(t, disk, topic.Options{})
	must(d.Create("orders", topic.Config{Partitions: 1}))(t)
	keep("of a deleted topic")
	require.NoError(t, d.Delete("orders"))
	disk.SetHook(func(op sim.Op) error {
		if name := map[string]string{"mkdir data/orders-0": "being created", "mkdir data/orders-2": "being grown"}[op.String()]; name != "" {
			keep(name)
		}
		return nil
	})
	tp := must(d.Create("orders", topic.Config{Partitions: 2, Partitioner: topic.Jump()}))(t)
	keep("with two partitions")
	must(tp.Grow(4, topic.GrowOptions{}))(t)
	require.Len(t, versions, 4)
	keep("without keys")
	must(tp.Append(keyed("a")))(t)
	keep("without overrides")
	require.NoError(t, tp.Alter(map[string]string{"retention.ms": "-1"}))
	fill(t, tp, 2)
	require.NoError(t, tp.Group("billing").Reset(1))
	require.NoError(t, d.Close())
	return fixture.Read(t, disk.Path()), versions
}

// damagedMetadata returns states of grownTopic whose .topic file is lost, damaged or old.
func damagedMetadata(t *testing.T) map[string]fixture.Files {
	files, versions := grownTopic(t)
	states := map[string]fixture.Files{
		"missing":                         without(files, topicFile),
		"missing, with the last segments": without(files, topicFile, "data/orders-3/0*"),
		"missing, with the last two":      without(files, topicFile, "data/orders-[23]/*"),
		"zeroed":                          with(files, topicFile, strings.Repeat("\x00", 8192)),
	}
	for name, data := range versions {
		states[name] = with(files, topicFile, data)
	}
	return states
}

func TestALostOrOldTopicFileIsRefusedUntouched(t *testing.T) {
	for name, files := range damagedMetadata(t) {
		t.Run(name, func(t *testing.T) {
			disk, _ := unpack(t, files)
			for _, readOnly := range []bool{true, false} {
				d := open(t, disk, topic.Options{Defaults: partition.Options{ReadOnly: readOnly}})
				require.Equal(t, []string{"orders"}, must(d.Topics())(t))
				_, err := d.Ensure("orders", topic.Config{})
				require.ErrorIs(t, err, partition.ErrCorrupt)
				require.ErrorContains(t, err, "topic.Repair")
			}
			require.ErrorIs(t, topic.Alter(disk.Path("data"), "orders", map[string]string{"segment.ms": "1h"}), partition.ErrCorrupt)
			require.Equal(t, files, fixture.Read(t, disk.Path()))
		})
	}
}

func TestOpenWritesTheCopiesThatAreMissingOrDamaged(t *testing.T) {
	files, _ := grownTopic(t)
	disk, _ := unpack(t, with(without(files, "data/*/seglog.topic-copy"), "data/orders-1/seglog.topic-copy", "junk"))
	must(open(t, disk, topic.Options{}).Topic("orders"))(t)
	after := fixture.Read(t, disk.Path())
	for _, n := range "012" {
		name := "data/orders-" + string(n) + "/seglog.topic-copy"
		require.NotEmpty(t, after[name])
		require.Equal(t, files[name], after[name])
	}
}

func TestAPartitionWithoutSegmentsIsNotLeftOutOfAnAdoptedTopic(t *testing.T) {
	files, _ := grownTopic(t)
	disk, _ := unpack(t, without(files, topicFile, "data/*/seglog.topic-copy", "data/orders-3/0*"))
	_, err := open(t, disk, topic.Options{}).Topic("orders")
	require.ErrorIs(t, err, partition.ErrCorrupt)
}

func TestKeysStayMovedAfterAnOlderReleaseRewritesTheTopicFile(t *testing.T) {
	disk, d, tp := orders(t, 1)
	appendVersions(t, tp, "old")
	must(tp.Grow(3, moveKeys))(t)
	require.NoError(t, d.Close())
	path := vfs.At(disk.Path(topicFile))
	payload := func() string { return string(must(metadataKind.ReadSlots(path))(t).Payload) }
	require.Contains(t, payload(), `"moved":true,`)
	slots := must(metadataKind.OpenSlots(path))(t)
	require.NoError(t, slots.Commit([]byte(strings.Replace(payload(), `"moved":true,`, "", 1))))
	require.NoError(t, slots.Close())

	for _, opts := range []topic.Options{readOnly, {}, readOnly} { // the writer renews the copies
		d := open(t, disk, opts)
		require.ErrorIs(t, errorOf(must(d.Topic("orders"))(t).Last(t.Context(), alice)), topic.ErrKeysMove)
		require.NoError(t, d.Close())
	}
	must(topic.Verify(t.Context(), disk.Path("data"), "orders", topic.VerifyOptions{}))(t)
	require.NoError(t, topic.Alter(disk.Path("data"), "orders", map[string]string{"segment.ms": "1h"}))
	require.Contains(t, payload(), `"moved":true,`)
}
