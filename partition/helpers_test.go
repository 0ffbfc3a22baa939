package partition_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

type (
	Options = partition.Options
	Record  = partition.Record
)

func TestMain(m *testing.M) {
	if role := os.Getenv(childRole); role != "" {
		os.Exit(runChild(role, os.Args[1:]))
	}
	debug.SetGCPercent(1000)      // the crash tests make garbage much faster than they keep it
	debug.SetMemoryLimit(1 << 30) // at that setting, one large test would exhaust a 32-bit address space
	_ = flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const day = 24 * time.Hour

// clock is a fake one that starts at epoch.
type clock struct{ elapsed atomic.Int64 }

func (c *clock) Now() time.Time      { return epoch.Add(time.Duration(c.elapsed.Load())) }
func (c *clock) Add(d time.Duration) { c.elapsed.Add(int64(d)) }

var modes = map[string]Options{
	"synced": {},
	"mapped": {SyncInterval: time.Hour},
	"pwrite": {SyncInterval: time.Hour, NoMappedWrites: true},
}

func inEachMode(t *testing.T, test func(t *testing.T, opts Options)) {
	for name, opts := range modes {
		t.Run(name, func(t *testing.T) { test(t, opts) })
	}
}

// open closes the partition at the end of the test, unless the test has.
func open(t testing.TB, dir string, opts Options) *partition.Partition {
	t.Helper()
	p, err := partition.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func reopen(t testing.TB, p *partition.Partition, dir string, opts Options) *partition.Partition {
	t.Helper()
	require.NoError(t, p.Close())
	return open(t, dir, opts)
}

// value is what fill stores at an offset. A batch of one takes batchSize bytes.
func value(offset int64) []byte { return fmt.Appendf(nil, "record %024d.", offset) }

const batchSize = 100

// fill appends n records, each in a batch of its own.
func fill(t testing.TB, p *partition.Partition, n int) {
	t.Helper()
	for range n {
		next := p.EndOffset()
		require.NoError(t, p.AppendAt(next, Record{Value: value(next)}))
	}
}

// filled returns the closed directory of a log of n records, ten to a segment.
func filled(t testing.TB, dir string, n int) string {
	t.Helper()
	p := open(t, dir, Options{SegmentBytes: 10 * batchSize, Properties: map[string]string{"index.interval.bytes": "250"}})
	fill(t, p, n)
	require.NoError(t, p.Close())
	return dir
}

func collect(p *partition.Partition, from int64) (records []Record, err error) {
	for r, err := range p.Records(context.Background(), from) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

// collectBackward returns what Backward yields, oldest first.
func collectBackward(p *partition.Partition, from int64) (records []Record, err error) {
	for r, readErr := range p.Backward(context.Background(), from) {
		if err = readErr; err == nil {
			records = append(records, r)
		}
	}
	slices.Reverse(records)
	return records, err
}

func readAll(t testing.TB, p *partition.Partition) []Record {
	t.Helper()
	records, err := collect(p, partition.Earliest)
	require.NoError(t, err)
	return records
}

// requireFilled checks that the log holds just what fill stores from one offset up to another.
func requireFilled(t testing.TB, p *partition.Partition, from, to int64) {
	t.Helper()
	require.Equal(t, [2]int64{from, to}, [2]int64{p.StartOffset(), p.EndOffset()}, "start and end")
	requireValues(t, readAll(t, p), from, to)
}

func requireValues(t testing.TB, records []Record, from, to int64) {
	t.Helper()
	require.Len(t, records, int(to-from))
	for i, r := range records {
		if offset := from + int64(i); r.Offset != offset || !bytes.Equal(r.Value, value(offset)) {
			t.Fatalf("want offset %d, got %d with %q", offset, r.Offset, r.Value)
		}
	}
}

func bases(p *partition.Partition) (list []int64) {
	for _, s := range p.Segments() {
		list = append(list, s.BaseOffset)
	}
	return list
}

func sameRecord(a, b Record) bool {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return a.Offset == b.Offset && a.Time.Equal(b.Time) && same(a.Key, b.Key) && same(a.Value, b.Value) &&
		slices.EqualFunc(a.Headers, b.Headers, func(a, b partition.Header) bool { return a.Key == b.Key && same(a.Value, b.Value) })
}

// file returns the path of a segment's file. A relative one has slashes, as in a sim.Op.
func file(dir string, base int64, suffix string) string {
	path := filepath.Join(dir, fmt.Sprintf("%020d%s", base, suffix))
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.ToSlash(path)
}

// The helpers for files work on a simulated disk too.

func contents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := vfs.At(path).ReadFile()
	require.NoError(t, err)
	return data
}

func overwrite(t testing.TB, path string, at int64, data []byte) {
	t.Helper()
	f, err := vfs.At(path).Open(os.O_RDWR | os.O_CREATE)
	require.NoError(t, err)
	_, err = f.WriteAt(data, at)
	require.NoError(t, err)
	require.NoError(t, f.Close())
}

func replace(t testing.TB, path string, data []byte) {
	t.Helper()
	require.NoError(t, vfs.At(path).WriteFile(bytes.NewReader(data)))
}

func flip(t testing.TB, path string, at int64) {
	t.Helper()
	overwrite(t, path, at, []byte{contents(t, path)[at] ^ 0x10})
}

func remove(t testing.TB, paths ...string) {
	t.Helper()
	for _, path := range paths {
		require.NoError(t, vfs.At(path).Remove())
	}
}

// readFiles returns every file of dir but the lock, whose text names the last process.
func readFiles(t testing.TB, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, name := range names(t, dir, "") {
		files[name] = ""
		if name != "seglog.lock" {
			files[name] = string(contents(t, filepath.Join(dir, name)))
		}
	}
	return files
}

func names(t testing.TB, dir, suffix string) []string {
	t.Helper()
	all, err := vfs.At(dir).List()
	require.NoError(t, err)
	return slices.DeleteFunc(all, func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

// encode returns records as a batch at an offset.
func encode(t testing.TB, offset int64, records ...Record) log.Batch {
	t.Helper()
	encoding := log.Encoding{MaxSize: log.MaxBatchSize, Now: epoch.UnixMilli(), Latest: partition.Latest}
	batch, err := encoding.Encode(nil, records)
	require.NoError(t, err)
	batch.SetBaseOffset(offset)
	return batch
}

func requireAs[E error](t testing.TB, err error) E {
	t.Helper()
	var target E
	require.ErrorAs(t, err, &target)
	return target
}
