package peers

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// meter sums the time and the allocations of what it runs. A benchmark's own timer only
// decides how many iterations there are.
type meter struct {
	elapsed time.Duration
	allocs  uint64
}

func (m *meter) run(b *testing.B, work func() error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	began := time.Now()
	err := work()
	m.elapsed += time.Since(began)
	runtime.ReadMemStats(&after)
	m.allocs += after.Mallocs - before.Mallocs
	require.NoError(b, err)
}

// report gives the rate, and the allocations of the whole process: a log's rolls and
// background work count too.
func (m *meter) report(b *testing.B, records int) {
	reportRate(b, "records/s", records, m.elapsed)
	b.ReportMetric(float64(m.allocs)/float64(records), "allocs/record")
}

func reportRate(b *testing.B, unit string, records int, elapsed time.Duration) {
	report(b, unit, float64(records)/elapsed.Seconds())
}

// report also hides ns/op, as an iteration includes work that is not measured.
func report(b *testing.B, unit string, value float64) {
	b.ReportMetric(value, unit)
	b.ReportMetric(0, "ns/op")
}

// timeEach makes len(times) calls, and stores the duration of each. It reads the clock
// once for each call.
func timeEach(b *testing.B, times []time.Duration, call func() error) {
	began, last := time.Now(), time.Duration(0)
	for i := range times {
		if err := call(); err != nil {
			b.Fatal(err)
		}
		now := time.Since(began)
		times[i], last = now-last, now
	}
}

func reportPercentiles(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	for unit, thousandths := range map[string]int{"p50-ns": 500, "p99-ns": 990, "p99.9-ns": 999, "max-ns": 1000} {
		report(b, unit, float64(times[(len(times)-1)*thousandths/1000]))
	}
}

// bursts calls burst for each iteration, in an empty directory that is then deleted, and
// returns what the calls accumulated. An uncounted warm-up comes first: in a virtual
// machine, faulting in a page that was not used recently can take longer than filling it.
func bursts[Sum any](b *testing.B, burst func(dir string, sum *Sum)) (counted Sum) {
	inEmptyDir(b, func(dir string) { burst(dir, new(Sum)) })
	for b.Loop() {
		inEmptyDir(b, func(dir string) { burst(dir, &counted) })
	}
	return counted
}

func inEmptyDir(b *testing.B, run func(dir string)) {
	dir := b.TempDir()
	runtime.GC()
	run(dir)
	require.NoError(b, os.RemoveAll(dir))
}

// touchMemory is the warm-up of bursts for a run of unknown length: it fills pages of the
// page cache and frees them. Without it, the page faults would slow every log except
// those that overwrite an existing file.
func touchMemory(b *testing.B) {
	f, err := os.Create(filepath.Join(b.TempDir(), "pages"))
	require.NoError(b, err)
	for block, left := make([]byte, 1<<20), scaled(256); left > 0 && err == nil; left-- {
		_, err = f.Write(block)
	}
	require.NoError(b, errors.Join(err, f.Close(), os.Remove(f.Name())))
}

// together runs each job in a goroutine of its own.
func together(jobs []func() error) error {
	var group sync.WaitGroup
	errs := make([]error, len(jobs))
	for i, job := range jobs {
		group.Go(func() { errs[i] = job() })
	}
	group.Wait()
	return errors.Join(errs...)
}

func create(t testing.TB, log adapter, c config) writer {
	t.Helper()
	w, err := log.create(c)
	require.NoError(t, err)
	return w
}
