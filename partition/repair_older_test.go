package partition_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// rewritten is a log of four records to a segment. All have one size and none has another's value,
// so offsets that are written again get segments of the same names and sizes.
type rewritten struct {
	*partition.Partition
	t       *testing.T
	disk    *sim.Disk
	dir     string
	opts    Options
	clock   clock
	tick    time.Duration
	written int64
}

func newRewritten(t *testing.T, tiered bool) *rewritten {
	disk := sim.New().Use(t)
	l := &rewritten{t: t, disk: disk, dir: disk.Path("log-0"), tick: time.Second}
	l.opts = Options{SegmentBytes: 4 * batchSize, Clock: l.clock.Now, Properties: map[string]string{"retention.ms": "-1"}}
	if tiered {
		store, err := tier.Dir(disk.Path("cold"))
		require.NoError(t, err)
		l.opts.Tier, l.opts.Properties["local.retention.bytes"] = store, "0"
	}
	l.Partition = open(t, l.dir, l.opts)
	return l
}

func (l *rewritten) add(n int) {
	for range n {
		l.clock.Add(l.tick)
		l.written++
		_, err := l.Append(Record{Value: value(l.written)})
		require.NoError(l.t, err)
	}
}

// save copies files of the closed log, and returns a function that puts them back.
func (l *rewritten) save(paths ...string) (putBack func()) {
	require.NoError(l.t, l.Close())
	copies := map[string][]byte{}
	for _, path := range paths {
		copies[path] = contents(l.t, path)
	}
	l.Partition = open(l.t, l.dir, l.opts)
	return func() {
		for path, data := range copies {
			replace(l.t, path, data)
		}
	}
}

func (l *rewritten) checkpoint() string { return filepath.Join(l.dir, "seglog.checkpoint") }

// finish closes the log, and returns its records.
func (l *rewritten) finish() map[int64]string {
	values, err := valuesOf(l.Partition)
	require.NoError(l.t, err)
	require.NoError(l.t, l.Close())
	return values
}

// repair checks that each record is kept or reported, and returns those that the log then has.
func (l *rewritten) repair(want map[int64]string) map[int64]string {
	report, err := partition.Repair(l.t.Context(), l.dir, partition.RepairOptions{Tier: l.opts.Tier, Cold: everyOffset})
	require.NoError(l.t, err)
	l.Partition = open(l.t, l.dir, l.opts)
	got, err := valuesOf(l.Partition)
	require.NoError(l.t, err)
	for offset := range want {
		isReported := covers(report.Unknown(), offset) || got[offset] == "" && covers(report.Lost(), offset)
		require.True(l.t, got[offset] == want[offset] || isReported, "offset %d, with the report %v", offset, report.Damage)
	}
	return got
}

func TestAnOlderCheckpointUnlinksNoNewerSegment(t *testing.T) {
	for _, tiered := range []bool{false, true} {
		for _, end := range []int{3, 14} { // short of the older checkpoint's last segment, and within it
			t.Run(fmt.Sprintf("tiered=%v,end=%d", tiered, end), func(t *testing.T) {
				l := newRewritten(t, tiered)
				l.add(13)
				rewind := func() error { return l.ResetTo(0) }
				if tiered {
					runRetention(t, l.Partition)
					rewind = func() error { return l.TruncateFrom(1) }
				} else {
					require.NoError(t, l.DeleteBefore(8))
				}
				putBack := l.save(l.checkpoint())
				require.NoError(t, rewind())
				l.add(end - int(l.EndOffset()))
				want := l.finish()
				putBack()

				before := readFiles(t, l.dir)
				_, err := partition.Open(l.dir, l.opts)
				require.ErrorIs(t, err, partition.ErrCorrupt)
				require.Equal(t, before, readFiles(t, l.dir))
				_, err = partition.Verify(t.Context(), l.dir, partition.VerifyOptions{Tier: l.opts.Tier})
				require.ErrorIs(t, err, partition.ErrCorrupt)
				require.Equal(t, want, l.repair(want))
			})
		}
	}
}

func TestRepairDoubtsTheStartOfAnOlderCheckpoint(t *testing.T) {
	l := newRewritten(t, false)
	l.add(3)
	require.NoError(t, l.DeleteBefore(2))
	putBack := l.save(l.checkpoint())
	require.NoError(t, l.ResetTo(0))
	l.add(6)
	want := l.finish()
	putBack()
	l.repair(want)
}

func TestOpenRefusesACheckpointWhoseStartHidesNewerRecords(t *testing.T) {
	l := newRewritten(t, false)
	require.NoError(t, l.ResetTo(2))
	putBack := l.save(l.checkpoint())
	require.NoError(t, l.ResetTo(0))
	l.add(6)
	want := l.finish()
	putBack()
	_, err := partition.Open(l.dir, l.opts)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Equal(t, want, l.repair(want))
}

func TestUploadsGoOnBesideACheckpointFromBeforeTheManifest(t *testing.T) {
	l := newRewritten(t, true)
	l.add(2)
	putBack := l.save(l.checkpoint())
	want := l.finish()
	remove(t, l.checkpoint())
	l.repair(want) // which writes a manifest with later serial numbers
	l.add(8)
	want = l.finish()
	putBack()

	l.Partition = open(t, l.dir, l.opts)
	runRetention(t, l.Partition)
	l.Partition = reopen(t, l.Partition, l.dir, l.opts)
	require.Equal(t, "ccl", tiers(l.Partition))
	require.Equal(t, want, l.finish())
}

func TestRepairDoubtsTheEndAfterLosingTheLaterSlot(t *testing.T) {
	for slot := range int64(2) {
		l := newRewritten(t, false)
		l.tick = 0
		l.add(3)
		want, err := valuesOf(l.Partition)
		require.NoError(t, err)
		l.dir = l.disk.Kill().Use(t).Path("log-0")
		active := file(l.dir, 0, ".log")
		replace(t, active, make([]byte, len(contents(t, active))))
		flip(t, l.checkpoint(), slot*4096+30)
		l.repair(want)
	}
}

func TestRepairNamesAFileThatLostOneSlot(t *testing.T) {
	l := newRewritten(t, false)
	l.add(3)
	require.NoError(t, l.CommitCursor("reader", 2))
	l.finish()
	paths := []string{l.checkpoint(), filepath.Join(l.dir, "seglog.settings"), filepath.Join(l.dir, names(t, l.dir, ".cursor")[0])}
	for _, path := range paths {
		flip(t, path, 30)
		report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{})
		require.NoError(t, err)
		require.Len(t, report.Damage, 1)
		require.Equal(t, path, report.Damage[0].Path)
	}
}

func TestVerifyFindsAnOlderActiveSegment(t *testing.T) {
	l := newRewritten(t, false)
	l.add(2)
	putBack := l.save(file(l.dir, 0, ".log"))
	require.NoError(t, l.TruncateFrom(1))
	l.add(1)
	want := l.finish()
	putBack()
	_, err := partition.Verify(t.Context(), l.dir, partition.VerifyOptions{})
	require.ErrorIs(t, err, partition.ErrCorrupt)
	l.repair(want)
}

func TestRepairDoubtsOlderSegmentsUnderAStillClock(t *testing.T) {
	l := newRewritten(t, false)
	l.tick = 0
	l.add(2)
	require.NoError(t, l.Roll())
	l.add(2)
	putBack := l.save(file(l.dir, 0, ".log"), file(l.dir, 2, ".log"))
	require.NoError(t, l.TruncateFrom(1))
	l.add(5)
	want := l.finish()
	putBack()
	l.repair(want)
}

func TestRepairDoubtsSegmentsThatOverlap(t *testing.T) {
	l := newRewritten(t, false)
	l.add(1)
	require.NoError(t, l.Roll())
	l.add(1)
	putBack := l.save(l.checkpoint(), file(l.dir, 1, ".log"))
	require.NoError(t, l.TruncateFrom(0))
	l.add(4)
	want := l.finish()
	putBack()
	l.repair(want)
}
