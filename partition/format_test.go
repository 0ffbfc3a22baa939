package partition_test

import (
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

var update = flag.Bool("update", false, "write testdata/format-1* again, which a released format forbids")

// format1 is what testdata/format-1 holds.
func format1() *model {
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
	records := slices.Concat(format1().records, []Record{{}})
	for i, codec := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		require.NoError(t, p.Alter(map[string]string{"compression.type": codec}))
		for at := 8 * i; at < 8*i+8; at += 2 {
			require.NoError(t, p.AppendAt(int64(at), records[at:at+2]...))
		}
	}
	require.NoError(t, errors.Join(p.TruncateFrom(39), p.DeleteBefore(3), p.CommitCursor("billing", 17), p.Close()))
	remove(t, filepath.Join(dir, "seglog.lock"))
}

// requireFormat1 checks a directory that has the records of format1, as a reader and then as a writer.
func requireFormat1(t *testing.T, dir string, store tier.Store, m *model) *partition.Partition {
	t.Helper()
	_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{Tier: store})
	require.NoError(t, err)
	var p *partition.Partition
	for _, opts := range []Options{{ReadOnly: true}, {Guest: true}} {
		opts.Tier, opts.Clock = store, new(clock).Now
		p = open(t, dir, opts)
		require.NoError(t, m.checkState(p, m.end))
		for offset := range m.end + 1 {
			require.NoError(t, m.checkLookups(p, offset, epoch.Add(time.Duration(offset)*20*time.Second)))
		}
		require.Equal(t, "900 from options", setting(p, "segment.bytes"))
		require.True(t, p.Segments()[0].WrittenAt.Equal(epoch))
	}
	return p
}

// The tests named for format 1 must pass for ever, with the files as they are.
func TestFormat1Opens(t *testing.T) {
	const source = "testdata/format-1"
	if *update {
		writeFixture(t, source)
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(source)))
	requireFormat1(t, dir, nil, format1())
}

// pendingTruncation is testdata/format-1 with the files of a truncation that has just committed:
// at offset 15, which is inside a batch of a sealed segment.
func pendingTruncation(t *testing.T) fixture.Files {
	const source = "testdata/format-1-cutting"
	files := fixture.Read(t, "testdata/format-1")
	if *update {
		disk := sim.New().Use(t)
		files.Write(t, disk.Path("log"))
		p := open(t, disk.Path("log"), Options{Guest: true, Clock: new(clock).Now})
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Write && op.Path == "log/seglog.checkpoint" {
				return errOutage
			}
			return nil
		})
		require.ErrorIs(t, p.TruncateFrom(15), errOutage)
		added := fixture.Read(t, disk.Path("log"))
		maps.DeleteFunc(added, func(name, data string) bool { return files[name] == data })
		added.Save(t, source)
	}
	maps.Copy(files, fixture.Read(t, source))
	return files
}

func TestFormat1TruncationIsFinished(t *testing.T) {
	dir, m := sim.New().Use(t).Path("log"), format1()
	pendingTruncation(t).Write(t, dir)
	m.truncate(15)
	p := requireFormat1(t, dir, nil, m)
	require.Regexp(t, `\.2$`, p.ID())
	require.Equal(t, []int64{0, 10}, bases(p))
	require.Empty(t, slices.Concat(names(t, dir, ".truncate"), names(t, dir, ".cut")))
}

const tieredSource = "testdata/format-1-tiered"

// unpack puts the files of tieredSource on a new disk.
func unpack(t *testing.T, files fixture.Files) (disk *sim.Disk, dir string, store tier.Store) {
	disk = sim.New().Use(t)
	files.Write(t, disk.Path())
	store, err := tier.Dir(disk.Path("store"))
	require.NoError(t, err)
	return disk, disk.Path("log-0"), store
}

// writeTiered truncates between two retention runs, so that a later upload replaces an entry of the manifest.
func writeTiered(t *testing.T) {
	disk, dir, store := unpack(t, nil)
	fixture.Read(t, "testdata/format-1").Write(t, dir)
	p := open(t, dir, Options{
		Tier: store, SegmentBytes: 900, Clock: func() time.Time { return epoch.Add(time.Hour) }, Retention: retention.Forever(),
		Properties: map[string]string{"index.interval.bytes": "200", "local.retention.bytes": "1500"},
	})
	runRetention(t, p)
	records := format1().records
	require.NoError(t, errors.Join(p.TruncateFrom(30), p.AppendAt(30, records[30:36]...), p.Roll(), p.AppendAt(36, records[36:]...)))
	runRetention(t, p)
	require.NoError(t, p.Close())
	fixture.Read(t, disk.Path()).Save(t, tieredSource)
}

func TestFormat1TieredOpens(t *testing.T) {
	if *update {
		writeTiered(t)
	}
	files := fixture.Read(t, tieredSource)
	disk, dir, store := unpack(t, files)
	p := requireFormat1(t, dir, store, format1())
	require.Equal(t, "ccbl", tiers(p))

	manifest, err := partition.Restore(t.Context(), store, "log-0", disk.Path("restored"))
	require.NoError(t, err)
	require.True(t, manifest.Time.Equal(epoch.Add(time.Hour)))
	require.Equal(t, p.ArchiveName(), manifest.Name)
	m := format1()
	m.truncate(36)
	require.Equal(t, "cccl", tiers(requireFormat1(t, disk.Path("restored"), store, m)))

	// A retention run deletes every segment object whose name it does not expect.
	p = reopen(t, p, dir, Options{Tier: store, Clock: new(clock).Now})
	require.Zero(t, runRetention(t, p).Uploaded)
	after := fixture.Read(t, disk.Path())
	for name, data := range files {
		require.True(t, !isSegment(name) || after[name] == data, name)
	}
	require.NoError(t, partition.Purge(t.Context(), store, manifest.Name))
	require.Empty(t, fixture.Read(t, disk.Path("store")))
}

func TestTruncationRecordFromTheFutureIsRefusedUntouched(t *testing.T) {
	dir, files := sim.New().Use(t).Path("log"), pendingTruncation(t)
	files.Postdate("seglog.truncate", "TRNC")
	files.Write(t, dir)
	requireRefused(t, dir, errors.ErrUnsupported, "newer seglog")
	_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.Equal(t, files, fixture.Read(t, dir))
}

func TestManifestFromTheFutureIsRefusedUntouched(t *testing.T) {
	for _, kind := range []string{"COLD", "CSEG"} {
		files := fixture.Read(t, tieredSource)
		files.Postdate("log-0/seglog.manifest", kind)
		disk, dir, store := unpack(t, files)
		requireRefused(t, dir, errors.ErrUnsupported, "newer seglog")
		_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{Tier: store})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.Equal(t, files, fixture.Read(t, disk.Path()))

		delete(files, "log-0/seglog.checkpoint") // so that Repair would make a new manifest
		disk, dir, store = unpack(t, files)
		_, err = partition.Repair(t.Context(), dir, partition.RepairOptions{Tier: store})
		require.ErrorIs(t, err, errors.ErrUnsupported, kind)
		require.Equal(t, files, fixture.Read(t, disk.Path()))
	}
}

func TestRemoteManifestFromTheFutureIsRefusedUntouched(t *testing.T) {
	files := fixture.Read(t, tieredSource)
	files.Postdate(files.Find(t, "store/*/*/*.manifest"), "ARCH")
	delete(files, "log-0/seglog.manifest") // so that Repair needs the remote manifest
	disk, dir, store := unpack(t, files)
	_, err := partition.Restore(t.Context(), store, "log-0", disk.Path("restored"))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = partition.Repair(t.Context(), dir, partition.RepairOptions{Tier: store})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.Equal(t, files, fixture.Read(t, disk.Path()))
}

// FuzzSideFiles gives the decoders any payload in an envelope whose digest is right.
func FuzzSideFiles(f *testing.F) {
	const source = "testdata/format-1"
	files := readFiles(f, source)
	targets := []struct {
		name  string
		kind  sidefile.Kind
		slots bool
	}{
		{"seglog.checkpoint", "CKPT", true}, {"seglog.settings", "SETS", true}, {names(f, source, ".cursor")[0], "CURS", true},
		{names(f, source, ".seal")[1], "SEAL", false}, {"seglog.truncate", "TRNC", false},
	}
	for i, target := range targets[:4] {
		payload, err := target.kind.Read(vfs.At(filepath.Join(source, target.name)))
		require.NoError(f, err)
		if target.slots {
			payload = payload[8:]
		}
		f.Add(uint8(i), payload)
		if i == 0 {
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
		} else if target.kind.CreateSlots(vfs.At(path), payload) != nil {
			return // too long
		}
		want := format1().records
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
