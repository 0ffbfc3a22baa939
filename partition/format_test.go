package partition_test

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

var update = flag.Bool("update", false, "write testdata/format-1 again, which a released format forbids")

// fixture is what testdata/format-1 holds.
func fixture() *model {
	m := newModel()
	for i := range int64(20) {
		at := epoch.Add(time.Duration(i*7%11) * time.Minute)
		m.append([]Record{
			{Time: at, Key: []byte{}, Value: value(2 * i)},
			{Time: at.Add(time.Second), Key: value(i), Headers: []partition.Header{{Key: "h", Value: []byte("v")}, {Key: "h"}}},
		})
	}
	m.truncate(39)
	m.start, m.cursors, m.overrides = 3, map[string]int64{"billing": 17}, map[string]string{"compression.type": "zstd"}
	return m
}

func writeFixture(t *testing.T, dir string) {
	require.NoError(t, os.RemoveAll(dir))
	p := open(t, dir, Options{SegmentBytes: 900, Clock: new(clock).Now, Properties: map[string]string{"index.interval.bytes": "200"}})
	records := slices.Concat(fixture().records, []Record{{}})
	for i, codec := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		require.NoError(t, p.Alter(map[string]string{"compression.type": codec}))
		for at := 8 * i; at < 8*i+8; at += 2 {
			require.NoError(t, p.AppendAt(int64(at), records[at:at+2]...))
		}
	}
	require.NoError(t, errors.Join(p.TruncateFrom(39), p.DeleteBefore(3), p.CommitCursor("billing", 17), p.Close()))
	remove(t, filepath.Join(dir, "seglog.lock"))
}

// TestFormat1OpensWhole must pass for ever, with the files as they are.
func TestFormat1OpensWhole(t *testing.T) {
	const source = "testdata/format-1"
	if *update {
		writeFixture(t, source)
	}
	dir, m := t.TempDir(), fixture()
	require.NoError(t, os.CopyFS(dir, os.DirFS(source)))
	_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.NoError(t, err)
	for _, opts := range []Options{{ReadOnly: true}, {Guest: true}} {
		require.NoError(t, m.allAnswers(dir, opts))
		p := open(t, dir, opts)
		require.Equal(t, "900 from options", setting(p, "segment.bytes"))
		require.True(t, p.Segments()[0].WrittenAt.Equal(epoch))
	}
}

// FuzzSideFiles gives the decoders any payload in an envelope whose digest is right.
func FuzzSideFiles(f *testing.F) {
	const source = "testdata/format-1"
	files := snapshot(f, source)
	targets := []struct {
		name  string
		kind  sidefile.Kind
		slots bool
	}{
		{"seglog.checkpoint", "CKPT", true}, {"seglog.settings", "SETS", true}, {names(f, source, ".cursor")[0], "CURS", true},
		{names(f, source, ".seal")[1], "SEAL", false}, {"seglog.truncate", "TRNC", false},
	}
	for i, target := range targets[:4] {
		payload, err := target.kind.Read(filepath.Join(source, target.name))
		require.NoError(f, err)
		if target.slots {
			payload = payload[8:]
		}
		if f.Add(uint8(i), payload); i == 0 {
			f.Add(uint8(4), payload)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, payload []byte) {
		disk, target := sim.New().Use(t), targets[int(which)%len(targets)]
		dir := disk.Path("log")
		require.NoError(t, disk.Mkdir(dir))
		for name, data := range files {
			replace(t, filepath.Join(dir, name), []byte(data))
		}
		if path := filepath.Join(dir, target.name); !target.slots {
			replace(t, path, target.kind.Wrap(nil, payload))
		} else if target.kind.CreateSlots(path, payload) != nil {
			return // too long
		}
		want := fixture().records
		_, _ = partition.Verify(t.Context(), dir, partition.VerifyOptions{})
		for _, opts := range []Options{{ReadOnly: true}, {}} {
			p, err := partition.Open(dir, opts)
			if err != nil {
				continue
			}
			_, _ = p.OffsetAt(t.Context(), epoch)
			records, _ := collect(p, partition.Earliest)
			for _, r := range records {
				require.True(t, r.Offset < int64(len(want)) && sameRecord(want[r.Offset], r), "offset %d", r.Offset)
			}
			_ = p.Close()
		}
	})
}
