package partition_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// Each test here reproduces a kind of fault that logs have had in production. TestCrash
// covers more widely those that a crash alone can cause.

// crash returns the disk as it is after a power cut that loses every unsynced write.
func crash(t *testing.T, disk *sim.Disk) (*sim.Disk, string) {
	image := disk.Crash(nil).Use(t)
	return image, image.Path("log")
}

// crashedAfter returns a log whose writer lost power after syncing n records.
func crashedAfter(t *testing.T, n int) (*sim.Disk, string) {
	disk := sim.New().Use(t)
	p := open(t, disk.Path("log"), modes["mapped"])
	fill(t, p, n)
	require.NoError(t, p.Sync())
	return crash(t, disk)
}

func TestTornTailAtEveryByte(t *testing.T) {
	base, _ := crashedAfter(t, 3)
	batch := encode(t, 3, Record{Value: value(3)}, Record{Value: value(4)})
	for size := range len(batch) + 1 {
		disk, dir := crash(t, base)
		replace(t, file(dir, 0, ".log"), append(contents(t, file(dir, 0, ".log"))[:3*batchSize], batch[:size]...))
		replace(t, file(dir, 5, ".log"), nil) // an empty last segment
		p, end := open(t, dir, Options{}), int64(3)
		switch kept := bytes.TrimRight(batch[:size], "\x00"); {
		case size == len(batch):
			end = 5
			fallthrough
		case len(kept) == 0:
			require.Empty(t, p.TornTails())
		default:
			require.Equal(t, []partition.TornTail{{
				Path: file(dir, 0, ".log"), Position: 3 * batchSize, Bytes: int64(len(kept)), Offset: 3, SavedAs: file(dir, 3, ".torn"),
			}}, p.TornTails())
			require.Equal(t, kept, contents(t, file(dir, 3, ".torn")))
		}
		fill(t, p, 1)
		_, dir = crash(t, disk)
		p = open(t, dir, Options{})
		requireFilled(t, p, 0, end+1)
		require.NoError(t, p.DeleteBefore(4))
		require.Empty(t, names(t, dir, ".torn"), "a torn tail expires with the records around it")
	}
}

func TestHeaderWithoutItsBodyIsNotCounted(t *testing.T) {
	_, dir := crashedAfter(t, 3)
	overwrite(t, file(dir, 0, ".log"), 3*batchSize, encode(t, 3, Record{Value: value(3)})[:61])
	requireFilled(t, open(t, dir, Options{ReadOnly: true}), 0, 3)
	requireFilled(t, open(t, dir, Options{}), 0, 3)
}

func TestStrandedBatchNeverComesBack(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		disk, dir := crashedAfter(t, 3)
		stranded := encode(t, 4, Record{Value: value(99)})
		replace(t, file(dir, 0, ".log"), slices.Concat(contents(t, file(dir, 0, ".log"))[:3*batchSize], make([]byte, batchSize), stranded))
		p := open(t, dir, opts)
		require.Len(t, p.TornTails(), 1)
		fill(t, p, 1) // just as long as the zeros were
		require.NoError(t, p.Sync())
		_, dir = crash(t, disk)
		requireFilled(t, open(t, dir, opts), 0, 4)
	})
}

func TestBitRotIsNotTakenForATornTail(t *testing.T) {
	for _, batch := range []int64{9, 99} {
		_, dir := crashedAfter(t, 100)
		flip(t, file(dir, 0, ".log"), batch*batchSize+80)
		requireRefused(t, dir, partition.ErrCorrupt, fmt.Sprintf("%s at byte %d, offset %d", file(dir, 0, ".log"), batch*batchSize, batch))
		requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), batch, batch+1)
	}
}

// requireOnlyLost checks a filled log in which the offsets [from, to) are damaged.
func requireOnlyLost(t *testing.T, p *partition.Partition, from, to int64) {
	t.Helper()
	records, err := collect(p, 0)
	require.Equal(t, from, requireAs[*partition.CorruptError](t, err).Offset)
	requireValues(t, records, 0, from)
	for offset := range p.EndOffset() {
		r, err := p.Get(t.Context(), offset)
		if from <= offset && offset < to {
			require.ErrorIs(t, err, partition.ErrCorrupt, "offset %d", offset)
		} else {
			require.NoError(t, err, "offset %d", offset)
			requireValues(t, []Record{r}, offset, offset+1)
		}
	}
	records, err = collect(p, to)
	require.NoError(t, err)
	requireValues(t, records, to, p.EndOffset())
}

func TestDamageInASealedSegmentIsNoSilentHole(t *testing.T) {
	length := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	for name, c := range map[string]struct {
		at   int64
		data []byte
	}{
		"payload": {80, []byte("x")}, "base offset": {7, []byte{0xff}}, "whole header": {0, make([]byte, 61)},
		"length zero": {8, length(0)}, "length maximum": {8, length(1<<31 - 1)}, "length negative": {8, length(1 << 31)},
		"length noise": {8, length(0x0badf00d)}, "length of two batches": {8, length(2*batchSize - 12)},
	} {
		for victim := int64(10); victim < 20; victim += int64(sweep.Size(3, 1)) {
			for _, lost := range [][]string{nil, {".index"}, {".seal"}} {
				t.Run(fmt.Sprint(name, victim, lost), func(t *testing.T) {
					dir := filled(t, sim.New().Use(t).Path("log"), 25)
					overwrite(t, file(dir, 10, ".log"), (victim-10)*batchSize+c.at, c.data)
					for _, suffix := range lost {
						remove(t, file(dir, 10, suffix))
					}
					requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), victim, victim+1)
					p := open(t, dir, Options{})
					requireOnlyLost(t, p, victim, victim+1)
					require.Empty(t, retain(t, p).Dropped, "retention does not hide it")
				})
			}
		}
	}
}

func TestMissingSegment(t *testing.T) {
	for base, end := range map[int64]int64{0: 10, 10: 20, 20: 25} {
		for _, suffixes := range [][]string{{".log"}, {".log", ".index", ".timeindex", ".seal"}} {
			dir := filled(t, sim.New().Use(t).Path("log"), 25)
			for _, suffix := range suffixes {
				if base < 20 || suffix != ".seal" {
					remove(t, file(dir, base, suffix))
				}
			}
			requireRefused(t, dir, partition.ErrCorrupt, file(dir, base, ".log"))
			requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), base, end)
			requireRepaired(t, dir, 25, partition.Range{From: base, To: end})
		}
	}
}

func TestPayloadThatLooksLikeALog(t *testing.T) {
	// The inner batches have just the offsets that come after the outer one's first.
	inner := slices.Concat(encode(t, 4, Record{Value: []byte("inner")}), encode(t, 5, Record{Value: []byte("inner")}))
	outer := encode(t, 3, Record{Value: inner}, Record{}, Record{}, Record{}, Record{})
	innerAt := bytes.Index(outer, inner)
	for name, damage := range map[string]func([]byte){
		"payload":             func(b []byte) { b[len(b)-1] ^= 1 },
		"length":              func(b []byte) { binary.BigEndian.PutUint32(b[8:], uint32(innerAt-12)) },
		"header":              func(b []byte) { clear(b[:61]) },
		"length and its span": func(b []byte) { binary.BigEndian.PutUint32(b[8:], uint32(innerAt-12)); b[26] = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			damaged := bytes.Clone(outer)
			damage(damaged)
			_, dir := crashedAfter(t, 3)
			overwrite(t, file(dir, 0, ".log"), 3*batchSize, damaged)
			requireFilled(t, open(t, dir, Options{}), 0, 3)

			disk, dir := crashedAfter(t, 3)
			overwrite(t, file(dir, 0, ".log"), 3*batchSize, outer)
			fill(t, open(t, dir, Options{}), 2)
			_, dir = crash(t, disk)
			require.NoError(t, open(t, dir, Options{}).Close())
			overwrite(t, file(dir, 0, ".log"), 3*batchSize, damaged)
			requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), 3, 8)
			requireRepaired(t, dir, 10, partition.Range{From: 3, To: 8})
		})
	}
}

func TestIndexesAndSealsAreNotTakenAsTruth(t *testing.T) {
	var c clock
	base := sim.New().Use(t)
	opts := Options{SegmentBytes: 10 * batchSize, Clock: c.Now, Properties: map[string]string{"index.interval.bytes": "150"}}
	p := open(t, base.Path("log"), opts)
	for range 35 {
		c.Add(5 * time.Hour)
		fill(t, p, 1)
	}
	m := &model{records: readAll(t, p), end: 35, batchEnds: []int64{35}}
	c.Add(3 * day)
	plan, err := p.RetainDryRun(t.Context())
	require.NoError(t, errors.Join(err, p.Close()))
	require.Len(t, plan.Dropped, 1)

	for name, damage := range map[string]func(path string){
		"delete":  func(path string) { remove(t, path) },
		"zero":    func(path string) { replace(t, path, make([]byte, len(contents(t, path)))) },
		"shorten": func(path string) { replace(t, path, contents(t, path)[:8]) },
		"swap":    func(path string) { replace(t, path, contents(t, file(base.Path("log"), 20, filepath.Ext(path)))) },
	} {
		for _, target := range []string{"00.index", "00.timeindex", "00.seal", "10.timeindex", "10.seal", "30.index", "30.timeindex"} {
			_, dir := crash(t, base)
			damage(filepath.Join(dir, strings.Repeat("0", 18)+target))
			for _, opts.ReadOnly = range []bool{true, false} {
				p := open(t, dir, opts)
				for _, r := range m.records {
					require.NoError(t, m.checkLookups(p, r.Offset, r.Time), "%s %s", name, target)
				}
				again, err := p.RetainDryRun(t.Context())
				require.NoError(t, errors.Join(err, p.Close()))
				require.Equal(t, plan, again, "%s %s", name, target)
			}
			_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
			require.NoError(t, err, "%s %s: the writer rebuilds the damaged files that it read", name, target)
		}
	}
}

func TestOlderCheckpointBesideANewerLog(t *testing.T) {
	dir := filled(t, sim.New().Use(t).Path("log"), 5)
	path := filepath.Join(dir, "seglog.checkpoint")
	old := contents(t, path)
	filled(t, dir, 30)
	replace(t, path, old)
	p := open(t, dir, Options{})
	fill(t, p, 1)
	requireFilled(t, p, 0, 36)
}

func TestLostSideFilesAreCorruptNotForgotten(t *testing.T) {
	for _, name := range []string{"seglog.checkpoint", "seglog.settings"} {
		for _, damage := range []func(string){
			func(path string) { remove(t, path) },
			func(path string) { replace(t, path, nil) },
		} {
			dir := filled(t, sim.New().Use(t).Path("log"), 5)
			damage(filepath.Join(dir, name))
			requireRefused(t, dir, partition.ErrCorrupt, name)
			requireRepaired(t, dir, 5)
		}
	}
}

func TestFormatFromTheFutureIsRefusedUntouched(t *testing.T) {
	base := sim.New().Use(t)
	p := open(t, filled(t, base.Path("log"), 15), Options{})
	require.NoError(t, errors.Join(p.CommitCursor("c", 1), p.Close()))
	for _, suffix := range []string{".checkpoint", ".settings", ".cursor", ".seal"} {
		_, dir := crash(t, base)
		path := filepath.Join(dir, names(t, dir, suffix)[0])
		envelope := contents(t, path)
		envelope = envelope[:12+binary.BigEndian.Uint32(envelope[8:])]
		envelope[7] = sidefile.Format2 + 1
		overwrite(t, path, 0, binary.BigEndian.AppendUint64(envelope, xxhash.Sum64(envelope)))
		requireRefused(t, dir, errors.ErrUnsupported, "newer seglog")
		before := readFiles(t, dir)
		_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.Equal(t, before, readFiles(t, dir))
	}
}
