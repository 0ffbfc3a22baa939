package peers

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

const loneBatchBytes = 582 // of one value of valueBytes

// BenchmarkReopen opens a log whose writer was killed with a full active segment of 1 GiB,
// all but its last MiB synced. Beside that is one read of the segment from the page cache.
func BenchmarkReopen(b *testing.B) {
	b.Run("log=seglog", func(b *testing.B) {
		var opening, reading meter
		for b.Loop() {
			c := config{Dir: b.TempDir(), SegmentBytes: scaled(1 << 30)}
			c.Records = c.SegmentBytes / loneBatchBytes
			killAfter(b, childTask{Config: c})

			var log seglogLog
			opening.run(b, func() (err error) { log, err = openSeglog(c); return err })
			require.EqualValues(b, c.Records, log.EndOffset())
			require.Equal(b, 1, log.Stats().Segments)
			require.NoError(b, log.Close())

			read := func() error { return readThrough(filepath.Join(c.Dir, "00000000000000000000.log")) }
			require.NoError(b, read())
			reading.run(b, read)
			require.NoError(b, os.RemoveAll(c.Dir))
		}
		report(b, "open-ns", float64(opening.elapsed)/float64(b.N))
		report(b, "read-ns", float64(reading.elapsed)/float64(b.N))
	})
}

func fillSegment(task childTask) (writer, error) {
	opts := seglogOptions(task.Config)
	opts.SyncInterval = time.Hour
	p, err := partition.Open(task.Config.Dir, opts)
	if err != nil {
		return nil, err
	}
	log, tail := seglogLog{p}, workload{valueBytes, 1, (1 << 20) / loneBatchBytes}
	head := workload{valueBytes, 1, task.Config.Records - tail.records}
	return log, errors.Join(head.appendTo(log)(), log.Sync(), tail.appendTo(log)())
}

func readThrough(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// The wrappers hide the methods that would let the copy skip this buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, make([]byte, 256<<10))
	return err
}
