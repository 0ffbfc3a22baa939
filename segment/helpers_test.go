package segment

import (
	"bytes"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
)

// The standard test segment has ten batches of two records each, at offsets 100 to 119.
// Every batch is batchSize bytes long, and every third one gets an index entry.
const (
	base       = 100
	next       = 120
	batchCount = 10
	batchSize  = 93
	logSize    = batchCount * batchSize
)

var (
	limits = &Limits{Bytes: 64 << 10, IndexBytes: 1 << 10, IndexInterval: 2 * batchSize}
	modes  = map[string]log.Mode{"plain": log.Plain, "synced": log.Synced, "mapped": log.Mapped, "unmapped": log.Unmapped}
)

// position returns where batch i of the standard segment starts.
func position(i int64) log.Position { return log.Position{Byte: i * batchSize, Offset: base + 2*i} }

// A record's value and timestamp follow from its offset, so that any read can be checked.
func valueOf(offset int64) string { return fmt.Sprintf("value %03d", offset) }
func timeOf(offset int64) int64   { return 10 * offset }

// span returns the offsets from first up to but not including end.
func span(first, end int64) (offsets []int64) {
	for offset := first; offset < end; offset++ {
		offsets = append(offsets, offset)
	}
	return offsets
}

// batches encodes the offsets from first up to end, two to a batch.
func batches(t *testing.T, first, end int64) []byte {
	t.Helper()
	encoding := log.Encoding{MaxSize: log.MaxBatchSize, Latest: math.MaxInt64}
	data := []byte{}
	for ; first < end; first += 2 {
		var records []log.Record
		for _, offset := range span(first, min(first+2, end)) {
			records = append(records, log.Record{Time: time.UnixMilli(timeOf(offset)), Value: []byte(valueOf(offset))})
		}
		b, err := encoding.Encode(nil, records)
		require.NoError(t, err)
		b.SetBaseOffset(first)
		data = append(data, b...)
	}
	return data
}

// testDir is a Dir on a simulated disk. The test fails if it leaves a file or a mapping open.
type testDir struct {
	*Dir
	t    *testing.T
	disk *sim.Disk
}

func newDir(t *testing.T) testDir { return dirOn(t, sim.New()) }

func dirOn(t *testing.T, disk *sim.Disk) testDir {
	return testDir{&Dir{Path: disk.Use(t).Path(), ID: [16]byte{1}, IndexInterval: limits.IndexInterval}, t, disk}
}

// afterPowerCut returns a copy of d that has lost every unsynced change.
func (d testDir) afterPowerCut() testDir { return dirOn(d.t, d.disk.Crash(nil)) }

// must takes the results of a call that opens a segment, and closes the segment when the test ends.
func (d testDir) must(s *Segment, err error) *Segment {
	d.t.Helper()
	require.NoError(d.t, err)
	d.t.Cleanup(func() { require.NoError(d.t, s.Close()) })
	return s
}

// active creates a segment with the offsets from first up to end. Only its name is durable.
func (d testDir) active(first, end int64) *Segment {
	d.t.Helper()
	s := d.must(d.Create(first, 0))
	d.sync()
	require.NoError(d.t, s.Append(batches(d.t, first, end), limits, math.MaxInt64))
	return s
}

// sealed is like active, but the segment is sealed and durable, and has no open files.
func (d testDir) sealed(first, end int64) *Segment {
	d.t.Helper()
	s := d.active(first, end)
	require.NoError(d.t, s.Finish())
	require.NoError(d.t, s.Save())
	d.sync()
	return s
}

func (d testDir) sync() {
	d.t.Helper()
	require.NoError(d.t, vfs.At(d.Path).SyncDir())
}

// read returns the contents of a file of the standard segment.
func (d testDir) read(kind FileKind) []byte {
	d.t.Helper()
	data, err := vfs.At(d.File(base, kind)).ReadFile()
	require.NoError(d.t, err)
	return data
}

// write durably replaces a file of the standard segment.
func (d testDir) write(kind FileKind, data []byte) {
	d.t.Helper()
	require.NoError(d.t, vfs.At(d.File(base, kind)).WriteFile(bytes.NewReader(data)))
	d.sync()
}

// flip flips one bit in a file of the standard segment.
func (d testDir) flip(kind FileKind, at int64) { d.disk.Rot(d.File(base, kind), at, 1) }

// kinds lists the suffixes of the files in d, sorted by file name.
func (d testDir) kinds() (kinds []FileKind) {
	d.t.Helper()
	names, err := vfs.At(d.Path).List()
	require.NoError(d.t, err)
	for _, name := range names {
		_, kind, _ := ParseName(name)
		kinds = append(kinds, kind)
	}
	return kinds
}

// failOn makes the disk return err for one kind of operation.
func (d testDir) failOn(kind sim.Kind, err error) {
	d.disk.SetHook(func(op sim.Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	})
}

// forbidWrites fails the test if anything changes the disk from now on.
func (d testDir) forbidWrites() {
	d.disk.SetHook(func(op sim.Op) error {
		require.False(d.t, op.Changes(), op)
		return nil
	})
}

// decode checks the value and timestamp of each record in data, and returns their offsets.
func decode(t *testing.T, data []byte) (offsets []int64) {
	t.Helper()
	var decoder log.Decoder
	for len(data) > 0 {
		var b log.Batch
		b, data = log.First(data)
		require.NoError(t, decoder.Reset(b))
		for decoder.More() {
			var r log.Record
			require.NoError(t, decoder.Next(&r))
			require.Equal(t, valueOf(r.Offset), string(r.Value))
			require.Equal(t, timeOf(r.Offset), r.Time.UnixMilli())
			offsets = append(offsets, r.Offset)
		}
	}
	return offsets
}

// readFrom reads s from the batch that holds offset, until the end or the first error.
func readFrom(t *testing.T, s *Segment, offset int64, bufferSize int) (offsets []int64, err error) {
	t.Helper()
	buf := make([]byte, bufferSize)
	for at := Seek; ; offset = at.Offset {
		var data []byte
		data, at, err = s.Read(buf, at, offset)
		if err != nil || len(data) == 0 {
			return offsets, err
		}
		offsets = append(offsets, decode(t, data)...)
	}
}

// requireOffsets checks that s holds exactly the records at want, by a sequential read and
// by a lookup of each.
func requireOffsets(t *testing.T, s *Segment, want []int64) {
	t.Helper()
	got, err := readFrom(t, s, s.Base(), 4*batchSize)
	require.NoError(t, err)
	require.Equal(t, want, got)
	for _, offset := range want {
		data, _, err := s.Get(nil, offset)
		require.NoError(t, err)
		require.Contains(t, decode(t, data), offset)
	}
}

// requireDamage checks that lookups in the standard segment fail for the offsets from first
// up to end, and for no others.
func requireDamage(t *testing.T, s *Segment, first, end int64) {
	t.Helper()
	for _, offset := range span(base, next) {
		data, _, err := s.Get(nil, offset)
		if first <= offset && offset < end {
			require.ErrorIs(t, err, log.ErrCorrupt, "offset %d", offset)
			continue
		}
		require.NoError(t, err, "offset %d", offset)
		require.Contains(t, decode(t, data), offset)
	}
}

// damagePosition returns the position that err, a *log.CorruptError, reports.
func damagePosition(t *testing.T, err error) log.Position {
	t.Helper()
	var damage *log.CorruptError
	require.ErrorAs(t, err, &damage)
	return log.Position{Byte: damage.Position, Offset: damage.Offset}
}
