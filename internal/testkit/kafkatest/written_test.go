package kafkatest_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

func TestKafkaAcceptsWhatSeglogWrites(t *testing.T) {
	storage, root := kafkatest.StartStorage(t), t.TempDir()
	type written struct{ codec, timestamps, scenario string }
	logs := map[string]written{}
	write := func(path string, w written) {
		dir := filepath.Join(root, fmt.Sprintf("%s.%s.%s.%s-0", w.scenario, path, w.codec, w.timestamps))
		kafkatest.Scenarios[w.scenario](t, dir, kafkatest.SmallSegments(kafkatest.WritePaths[path], w.codec, w.timestamps))
		logs[dir] = w
	}
	for scenario := range kafkatest.Scenarios {
		for path := range kafkatest.WritePaths {
			for _, codec := range kafkatest.Codecs {
				write(path, written{codec, "CreateTime", scenario})
				write(path, written{codec, "LogAppendTime", scenario})
			}
		}
	}

	dumped, complaints := kafkatest.Dump(t, slices.Sorted(maps.Keys(logs))...)
	require.Empty(t, complaints)

	for dir, w := range logs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			d := dumped[dir]
			requireAccepted(t, storage, dir, d)
			for _, batch := range d.Batches {
				require.Contains(t, batch, "compresscodec: "+strings.Replace(w.codec, "uncompressed", "none", 1))
				require.Contains(t, batch, w.timestamps)
			}
			require.Greater(t, d.IndexEntries, 10)
			require.Equal(t, w.scenario == "repaired", d.Gaps > 0, "only Repair leaves a gap")
		})
	}
}

// requireAccepted checks that the dump tool saw the records of a log, and that the engine reads the
// same ones and finds times by seglog's indexes.
func requireAccepted(t *testing.T, storage *kafkatest.Storage, dir string, d *kafkatest.Dumped) {
	p := kafkatest.OpenLocal(t, dir, partition.Options{ReadOnly: true})
	records := kafkatest.ReadAll(t, p)
	require.Len(t, d.Offsets, len(records))
	for i, r := range records {
		require.Equal(t, [2]int64{r.Offset, r.Time.UnixMilli()}, [2]int64{d.Offsets[i], d.Times[i]})
	}

	copied := filepath.Join(t.TempDir(), "copy-0")
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	keepModTimes(t, dir, copied)
	log := storage.Open(t, copied, nil)
	defer log.Close()
	kafkatest.RequireSame(t, records, log.Records())
	require.Equal(t, p.EndOffset(), log.EndOffset())
	kafkatest.RequireSameLookups(t, p, log.OffsetAt)
}

func TestDumpComplainsOfDamage(t *testing.T) {
	kafkatest.Require(t)
	var dirs []string
	for pattern, at := range map[string]int{"*.log": 27, "*.index": 3, "*.timeindex": 7} {
		dir := t.TempDir()
		kafkatest.Scenarios["appended"](t, dir, kafkatest.SmallSegments(partition.Options{}, "uncompressed", "CreateTime"))
		kafkatest.FlipBit(t, kafkatest.Glob(t, dir, pattern)[0], at)
		dirs = append(dirs, dir)
	}
	_, complaints := kafkatest.Dump(t, dirs...)
	for _, want := range []string{"isvalid: false", "Index offset: ", "Index timestamp: "} {
		require.Contains(t, strings.Join(complaints, "\n"), want)
	}
}
