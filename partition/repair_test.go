package partition_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// requireRepaired checks that Verify and Repair agree on what a filled log has lost.
func requireRepaired(t *testing.T, dir string, end int64, lost ...partition.Range) partition.Report {
	t.Helper()
	before := readFiles(t, dir)
	report, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.NotEmpty(t, report.Damage)
	require.Equal(t, lost, report.Lost())
	require.Equal(t, before, readFiles(t, dir))

	report, err = partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, report.Damage)
	require.Equal(t, lost, report.Lost())
	requireGaps(t, dir, end, lost...)
	return report
}

// requireGaps checks that a filled log is undamaged, lacks just the lost offsets, and continues at its old end.
func requireGaps(t *testing.T, dir string, end int64, lost ...partition.Range) {
	t.Helper()
	_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.NoError(t, err)
	p := open(t, dir, Options{})
	require.Equal(t, end, p.EndOffset())
	fill(t, p, 1)
	requireAllBut(t, p, end+1, lost)
	require.NoError(t, p.Close())
}

// requireAllBut checks that a log has what fill stores up to an end, but for some offsets.
func requireAllBut(t *testing.T, p *partition.Partition, end int64, lost ranges) {
	t.Helper()
	require.Equal(t, end, p.EndOffset())
	records := readAll(t, p)
	for offset := range end {
		r, err := p.Get(t.Context(), offset)
		if slices.ContainsFunc(lost, func(r partition.Range) bool { return r.From <= offset && offset < r.To }) {
			require.ErrorIs(t, err, partition.ErrNotFound)
			continue
		}
		require.NoError(t, err)
		requireValues(t, []Record{r}, offset, offset+1)
		requireValues(t, records[:1], offset, offset+1)
		records = records[1:]
	}
	require.Empty(t, records)
}

func TestRepairKeepsAllThatIsReadable(t *testing.T) {
	for _, derived := range []bool{true, false} {
		dir := filled(t, t.TempDir(), 45)
		overwrite(t, file(dir, 0, ".log"), 150, make([]byte, 200))
		overwrite(t, file(dir, 0, ".log"), 500, make([]byte, 70))
		overwrite(t, file(dir, 0, ".log"), 700, make([]byte, 70))
		replace(t, file(dir, 10, ".log"), contents(t, file(dir, 10, ".log"))[:750])
		overwrite(t, file(dir, 20, ".log"), 0, []byte("noise in a header"))
		replace(t, file(dir, 30, ".log"), contents(t, file(dir, 30, ".log"))[:900])
		flip(t, file(dir, 40, ".log"), 499)
		for _, name := range slices.Concat(names(t, dir, "index"), names(t, dir, ".seal")) {
			if !derived {
				remove(t, filepath.Join(dir, name))
			}
		}
		damaged := contents(t, file(dir, 0, ".log"))[100:400]
		report := requireRepaired(t, dir, 45, []partition.Range{
			{From: 1, To: 4}, {From: 5, To: 6}, {From: 7, To: 8}, {From: 17, To: 21}, {From: 39, To: 40}, {From: 44, To: 45},
		}...)
		first := report.Damage[0]
		require.Equal(t, []int64{100, 300, 34}, []int64{first.Position, first.Bytes, report.Records})
		require.Equal(t, file(dir, 0, ".log"), first.Path)
		require.Equal(t, damaged, contents(t, first.SavedAs))
	}
}

func TestRepairOfASoundLogLosesNothing(t *testing.T) {
	dir := filled(t, t.TempDir(), 25)
	report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.NoError(t, err)
	require.Equal(t, partition.Report{Segments: 3, Batches: 25, Records: 25}, report)
	requireFilled(t, open(t, dir, Options{}), 0, 25)
}

func TestRepairRemovesBytesAfterASeal(t *testing.T) {
	dir := filled(t, t.TempDir(), 25)
	overwrite(t, file(dir, 10, ".log"), 1000, []byte("appended by mistake"))
	requireRepaired(t, dir, 25)
	require.Len(t, contents(t, file(dir, 10, ".log")), 1000)
}

func TestRepairOfABatchThatIsMalformedUnderItsCRC(t *testing.T) {
	dir := filled(t, t.TempDir(), 25)
	batch := encode(t, 12, Record{Value: value(12)})
	batch[61]++
	overwrite(t, file(dir, 10, ".log"), 200, withCRC(batch))
	requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), 12, 13)
	requireRepaired(t, dir, 25, partition.Range{From: 12, To: 13})
}

func TestRepairOfKafkasDirectory(t *testing.T) {
	g := loadGolden(t, "gzip")
	flip(t, file(g.dir, 45, ".log"), 70)
	report, err := partition.Repair(t.Context(), g.dir, partition.RepairOptions{})
	require.NoError(t, err)
	lost := report.Lost()
	require.Len(t, lost, 1)
	require.EqualValues(t, 45, lost[0].From)
	want := slices.Delete(g.records, 45, int(lost[0].To))
	require.True(t, slices.EqualFunc(want, readAll(t, open(t, g.dir, Options{})), sameRecord))
}

func TestRepairDiscardsALostCursor(t *testing.T) {
	dir := filled(t, t.TempDir(), 5)
	p := open(t, dir, Options{})
	require.NoError(t, errors.Join(p.CommitCursor("c", 3), p.Close()))
	replace(t, filepath.Join(dir, names(t, dir, ".cursor")[0]), []byte("noise"))
	requireRefused(t, dir, partition.ErrCorrupt, ".cursor")
	report := requireRepaired(t, dir, 5)
	require.Equal(t, "noise", string(contents(t, report.Damage[0].SavedAs)))
	_, err := open(t, dir, Options{}).Cursor("c")
	require.ErrorIs(t, err, partition.ErrNotFound)
}

// TestEveryByteFlipped wants the right answer or ErrCorrupt from everything, after
// a flipped bit in any one byte of any file.
func TestEveryByteFlipped(t *testing.T) {
	t.Parallel()
	base := sim.New().Use(t)
	w := seededWorkload(base, 0)
	require.NoError(t, w.open())
	for _, do := range []func(*workload) error{(*workload).append, (*workload).append, (*workload).repair, (*workload).commit} {
		require.NoError(t, errors.Join(w.append(), do(w)))
	}
	w.model.overrides["compression.type"], w.model.start = "zstd", 1
	require.NoError(t, errors.Join(w.p.Alter(w.model.overrides), w.p.DeleteBefore(1), w.p.Roll(), w.append(), w.append(), w.append(), w.p.Close()))
	require.Less(t, len(w.model.records), int(w.model.end), "the log has a gap")

	flips, stride := 0, sweep.Size(13, 1) // an odd stride, so that each of the eight bits is flipped
	for name, data := range readFiles(t, w.dir) {
		for at := 0; at < len(data); at += stride {
			if strings.HasSuffix(name, ".damaged") || len(data) == 8192 && at%4096 > 400 && at%97 != 0 {
				continue // a sample of the padding of slots, all of which package sidefile flips
			}
			disk := base.Kill()
			unmount, dir := disk.Mount(), disk.Path("data", "log-0")
			disk.Rot(filepath.Join(dir, name), int64(at), 1<<(at%8))
			_, verifyErr := partition.Verify(context.Background(), dir, partition.VerifyOptions{})
			for _, w.opts.ReadOnly = range []bool{true, false} {
				err := w.model.checkAllReads(dir, w.opts)
				if err != nil {
					require.NoError(t, expect(err, partition.ErrCorrupt), "byte %d of %s", at, name)
					require.True(t, strings.HasSuffix(name, ".log"), "byte %d of %s: %v", at, name, err)
					require.ErrorIs(t, verifyErr, partition.ErrCorrupt, "byte %d of %s", at, name)
				}
			}
			unmount()
			flips++
		}
	}
	require.Greater(t, flips, 4000/stride)
}

// checkAllReads returns nil if every read agrees with the model, ErrCorrupt if the reads
// that do not all fail with that error, and otherwise the first wrong result.
func (m *model) checkAllReads(dir string, opts Options) error {
	p, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	got, readErr := collect(p, partition.Earliest)
	errs := []error{m.checkState(p, m.end)}
	if want := m.between(m.start, m.end); readErr != nil && !slices.EqualFunc(got, want[:min(len(got), len(want))], sameRecord) {
		errs = append(errs, errors.New("wrong records before the error"))
	}
	for offset := range m.end {
		errs = append(errs, m.checkLookups(p, offset, epoch.Add(time.Duration(offset-5)*time.Hour)))
	}
	errs = append(errs, p.Close())
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, partition.ErrCorrupt) }); i >= 0 {
		return fmt.Errorf("wrong answer: %w", errs[i])
	}
	return errors.Join(errs...)
}
