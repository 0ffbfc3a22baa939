package peers

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble's record package is driven in three ways. Each writes one file and never
// rolls, which in Pebble is the database's job. Synced, the file is set up as Pebble
// sets up its WAL: a segment's worth is preallocated, and a sync is an fdatasync.
// The one reader checks CRCs and copies into the caller's buffer. It cannot read at random.
var (
	// pebble is record.LogWriter, with its group commit. WriteRecord alone returns while
	// the record is still in the process. So an append that survives a kill waits in
	// SyncRecord for the flushing goroutine, on a file that has no Sync method.
	pebble = adapter{name: "pebble", create: createLogWriter, openReplay: openPebble}

	// pebbleRecycled writes over an old file, as a database that has run for a while does,
	// so that a sync has no metadata to write. Making that file is not timed.
	pebbleRecycled = adapter{name: "pebble-recycled", create: recycleLogWriter, openReplay: openPebble}

	// pebbleWriter is record.Writer, which Pebble uses for its manifest and not its WAL. It
	// writes from the caller's goroutine, which suits a lone writer. Several take turns.
	pebbleWriter = adapter{name: "pebble-writer", create: createPlainWriter, openReplay: openPebble}
)

const pebbleLogNumber = 1

func pebblePath(c config) string { return filepath.Join(c.Dir, "000001.log") }

func pebbleFile(c config) (vfs.File, error) {
	f, err := vfs.Default.OpenReadWrite(pebblePath(c), vfs.WriteCategoryUnspecified)
	if err != nil || !c.Synced {
		return f, err
	}
	return vfs.NewSyncingFile(f, vfs.SyncingFileOptions{PreallocateSize: c.SegmentBytes}), nil
}

type logWriter struct {
	file vfs.File
	mu   sync.Mutex // as in Pebble's commit pipeline, not held while waiting
	*record.LogWriter
}

func createLogWriter(c config) (writer, error) {
	f, err := pebbleFile(c)
	if err != nil {
		return nil, err
	}
	var out io.WriteCloser = f
	if !c.Synced {
		out = struct{ io.WriteCloser }{f}
	}
	opts := record.LogWriterConfig{WriteWALSyncOffsets: func() bool { return false }}
	return &logWriter{file: f, LogWriter: record.NewLogWriter(out, pebbleLogNumber, opts)}, nil
}

func recycleLogWriter(c config) (writer, error) {
	old, err := os.Create(pebblePath(c))
	block := make([]byte, 32<<10)
	for left := c.Records * (c.ValueBytes + 16); left > 0 && err == nil; left -= len(block) {
		_, err = old.Write(block)
	}
	if err := errors.Join(err, old.Sync(), old.Close()); err != nil {
		return nil, err
	}
	return createLogWriter(c)
}

func (w *logWriter) appender(values [][]byte) func() error {
	var flushed sync.WaitGroup
	var flushErr error
	queue := func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, value := range values[:len(values)-1] {
			if _, err := w.WriteRecord(value); err != nil {
				return err
			}
		}
		flushed.Add(1)
		_, err := w.SyncRecord(values[len(values)-1], &flushed, &flushErr)
		return err
	}
	return func() error {
		if err := queue(); err != nil {
			return err
		}
		flushed.Wait()
		return flushErr
	}
}

func (w *logWriter) finish() error { return w.file.SyncData() }

type plainWriter struct {
	vfs.File
	synced  bool
	mu      sync.Mutex
	records *record.Writer
}

func createPlainWriter(c config) (writer, error) {
	f, err := pebbleFile(c)
	return &plainWriter{File: f, synced: c.Synced, records: record.NewWriter(f)}, err
}

func (w *plainWriter) appender(values [][]byte) func() error {
	return func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, value := range values {
			next, err := w.records.Next() // WriteRecord would make a write call for each
			if err != nil {
				return err
			}
			if _, err := next.Write(value); err != nil {
				return err
			}
		}
		if err := w.records.Flush(); err != nil || !w.synced {
			return err
		}
		return w.Sync()
	}
}

func (w *plainWriter) finish() error { return w.SyncData() }

type pebbleReader struct {
	*os.File
	valueBytes int
}

func openPebble(c config) (replayer, error) {
	f, err := os.Open(pebblePath(c))
	return pebbleReader{f, c.ValueBytes}, err
}

// replay knows the size of a value, which spares a read to find the record's end.
func (r pebbleReader) replay(owned bool, visit func([]byte)) error {
	records, value := record.NewReader(r.File, pebbleLogNumber), make([]byte, r.valueBytes)
	for {
		next, err := records.Next()
		if err != nil {
			if errors.Is(err, io.EOF) || record.IsInvalidRecord(err) { // a recycled file's tail
				return nil
			}
			return err
		}
		if owned {
			value = make([]byte, r.valueBytes)
		}
		if _, err := io.ReadFull(next, value); err != nil {
			return err
		}
		visit(value)
	}
}
