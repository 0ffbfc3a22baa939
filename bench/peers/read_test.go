package peers

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

var storeDir = flag.String("store", "", "keep the logs that are only read in this `directory`, for later runs to use")

// storedDir returns the directory of that name in the store. If there is none yet, write fills it.
func storedDir(b *testing.B, name string, write func(dir string)) string {
	dir := filepath.Join(*storeDir, name)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		part := dir + ".part"
		require.NoError(b, errors.Join(os.RemoveAll(part), os.MkdirAll(part, 0o700)))
		write(part)
		require.NoError(b, os.Rename(part, dir))
	}
	return dir
}

// stored returns a closed log that holds the workload.
func stored(b *testing.B, log adapter, w workload) config {
	return w.config(storedDir(b, fmt.Sprintf("%s-%d-%d-%d", log.name, w.valueBytes, w.batch, w.records), func(dir string) {
		out := create(b, log, w.config(dir))
		require.NoError(b, errors.Join(w.appendTo(out)(), out.finish(), out.Close()))
	}))
}

// BenchmarkReplay reads a whole log, after one pass that is not counted. Each pass opens
// the log afresh, untimed, so that none gains from what it cached or mapped in the last.
func BenchmarkReplay(b *testing.B) {
	for _, w := range workloads() {
		for _, records := range []string{"reused", "owned"} {
			row, owned := w.String()+"/records="+records, records == "owned"
			each(b, row, replayedLogs, func(b *testing.B, log adapter) { replayPasses(b, log, w, owned) })
			if w.valueBytes == valueBytes {
				b.Run(row+"/log=kafka", func(b *testing.B) { kafkaReplay(b, w, owned) })
			}
		}
		// The collector runs each time that the heap has doubled, which in a benchmark is every few megabytes.
		b.Run(w.String()+"/records=owned/log=seglog-64MiB-heap", func(b *testing.B) {
			live := make([]byte, 64<<20)
			replayPasses(b, seglog, w, true)
			runtime.KeepAlive(live)
		})
	}
}

func replayPasses(b *testing.B, log adapter, w workload, owned bool) {
	c := stored(b, log, w)
	replayAll(b, log, c, owned, new(meter))
	var m meter
	for b.Loop() {
		replayAll(b, log, c, owned, &m)
	}
	m.report(b, b.N*w.records)
}

// replayAll fails unless the log holds c.Records values of c.ValueBytes.
func replayAll(b *testing.B, log adapter, c config, owned bool, m *meter) {
	in, err := log.openReplay(c)
	require.NoError(b, err)
	total := 0
	m.run(b, func() error { return in.replay(owned, func(value []byte) { total += len(value) }) })
	require.NoError(b, in.Close())
	require.Equal(b, c.Records*c.ValueBytes, total)
}

// BenchmarkGet reads singly appended records at random, from a log that is open and warm.
func BenchmarkGet(b *testing.B) {
	w := singles()
	each(b, w.String(), randomLogs, func(b *testing.B, log adapter) {
		in, err := log.openGet(stored(b, log, w))
		require.NoError(b, err)
		get := func() {
			if value, err := in.get(rand.Int64N(int64(w.records))); err != nil || len(value) != w.valueBytes {
				b.Fatalf("got %d bytes and the error %v", len(value), err)
			}
		}
		for range w.records / 10 {
			get()
		}
		for b.Loop() {
			get()
		}
		reportRate(b, "records/s", b.N, b.Elapsed())
		require.NoError(b, in.Close())
	})
}
