package kafkatest_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

var writePaths = map[string]partition.Options{
	"synced": {},
	"mapped": {SyncInterval: time.Hour},
	"pwrite": {SyncInterval: time.Hour, NoMappedWrites: true},
}

func small(opts partition.Options, codec, timestamps string) partition.Options {
	now := kafkatest.Epoch
	opts.Clock = func() time.Time { now = now.Add(70 * time.Millisecond); return now }
	opts.Properties = settings{"segment.bytes": "8192", "index.interval.bytes": "512", "compression.type": codec, "message.timestamp.type": timestamps}
	return opts
}

// histories each leave a closed log in dir.
var histories = map[string]func(t *testing.T, dir string, opts partition.Options){
	"appended": func(t *testing.T, dir string, opts partition.Options) {
		p := open(t, dir, opts)
		fill(t, p, 40)
		_, err := p.Append(partition.Record{Value: []byte(strings.Repeat("several blocks of any codec ", 10_000))})
		require.NoError(t, err)
		fill(t, p, 10)
		require.NoError(t, p.Close())
	},
	"recovered": func(t *testing.T, dir string, opts partition.Options) {
		// A copy of an open log is what a kill leaves: reserved space, and no indexes to trust.
		live := t.TempDir()
		p := open(t, live, opts)
		fill(t, p, 50)
		require.NoError(t, p.Sync())
		require.NoError(t, os.CopyFS(dir, os.DirFS(live)))
		logs, segments := glob(t, dir, "*.log"), p.Segments()
		edit(t, logs[len(logs)-1], func(data []byte) []byte {
			return slices.Insert(data, int(segments[len(segments)-1].Bytes), data[:70]...)
		})
		require.NoError(t, os.Remove(glob(t, dir, "*.timeindex")[0]))

		p = open(t, dir, opts)
		require.Len(t, p.TornTails(), 1)
		fill(t, p, 5)
		require.NoError(t, p.Close())
	},
	"truncated": func(t *testing.T, dir string, opts partition.Options) {
		p := open(t, dir, opts)
		fill(t, p, 50)
		require.NoError(t, p.Roll())
		cut := p.EndOffset() - 1 // inside a sealed segment's last batch
		fill(t, p, 30)
		require.NoError(t, p.TruncateFrom(cut))
		fill(t, p, 20)
		require.NoError(t, p.TruncateFrom(p.EndOffset()-1))
		require.NoError(t, p.Close())
	},
	"repaired": func(t *testing.T, dir string, opts partition.Options) {
		p := open(t, dir, opts)
		fill(t, p, 50)
		require.NoError(t, p.Close())
		flip(t, glob(t, dir, "*.log")[0], 4000)
		report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.NoError(t, err)
		require.Len(t, report.Lost(), 1)
	},
}

func TestKafkaAcceptsWhatSeglogWrites(t *testing.T) {
	storage, root := kafkatest.StartStorage(t), t.TempDir()
	type written struct{ codec, timestamps, history string }
	logs := map[string]written{}
	write := func(path string, w written) {
		dir := filepath.Join(root, fmt.Sprintf("%s.%s.%s.%s-0", w.history, path, w.codec, w.timestamps))
		histories[w.history](t, dir, small(writePaths[path], w.codec, w.timestamps))
		logs[dir] = w
	}
	for history := range histories {
		for path := range writePaths {
			for _, codec := range codecs {
				write(path, written{codec, "CreateTime", history})
				write(path, written{codec, "LogAppendTime", history})
			}
		}
	}

	dumped, complaints := kafkatest.Dump(t, slices.Sorted(maps.Keys(logs))...)
	require.Empty(t, complaints)

	for dir, w := range logs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			p := open(t, dir, partition.Options{ReadOnly: true})
			records, d := kafkatest.ReadAll(t, p), dumped[dir]
			require.Len(t, d.Offsets, len(records))
			for i, r := range records {
				require.Equal(t, [2]int64{r.Offset, r.Time.UnixMilli()}, [2]int64{d.Offsets[i], d.Times[i]})
			}
			for _, batch := range d.Batches {
				require.Contains(t, batch, "compresscodec: "+strings.Replace(w.codec, "uncompressed", "none", 1))
				require.Contains(t, batch, w.timestamps)
			}
			require.Greater(t, d.IndexEntries, 10)
			require.Equal(t, w.history == "repaired", d.Gaps > 0, "only Repair leaves a gap")

			// The engine reads the same records, and finds times by seglog's indexes.
			copied := filepath.Join(t.TempDir(), "copy-0")
			require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
			log := storage.Open(t, copied, nil)
			defer log.Close()
			kafkatest.RequireSame(t, records, log.Records())
			require.Equal(t, p.EndOffset(), log.EndOffset())
			requireSameLookups(t, p, log.OffsetAt)
		})
	}
}

func TestDumpComplainsOfDamage(t *testing.T) {
	kafkatest.Require(t)
	var dirs []string
	for pattern, at := range map[string]int{"*.log": 27, "*.index": 3, "*.timeindex": 7} {
		dir := t.TempDir()
		histories["appended"](t, dir, small(partition.Options{}, "uncompressed", "CreateTime"))
		flip(t, glob(t, dir, pattern)[0], at)
		dirs = append(dirs, dir)
	}
	_, complaints := kafkatest.Dump(t, dirs...)
	for _, want := range []string{"isvalid: false", "Index offset: ", "Index timestamp: "} {
		require.Contains(t, strings.Join(complaints, "\n"), want)
	}
}
