package keyindex

import (
	"bufio"
	"errors"
	"io"
	"os"

	"github.com/seglog/seglog/internal/vfs"
)

// runWriter lays sorted entries out as a run.
type runWriter struct {
	header                              // Entries counts those added so far
	bucketsOut, blocksOut *bufio.Writer // each keeps its first error for Flush

	bucket       [bucketSize]byte
	bucketNumber int64
	bucketFirst  int64 // the number of the bucket's first entry
	block        [blockSize]byte
}

// plan completes the header of a new run that will have at most the given number of entries.
func (h header) plan(entries int64) header {
	h.Magic, h.Salt, h.Entries, h.Buckets = magic, random(), entries, entries/entriesPerBucket+1
	return h
}

// writeRun creates a run in dir from the entries that fill adds. The file is synced before it
// gets its name, so that a power cut leaves nothing for Verify to report.
func writeRun(dir vfs.Path, planned header, fill func(*runWriter) error) (vfs.Path, error) {
	const bufferSize = 128 << 10
	path := dir.Join(planned.name())
	file, err := path.Temp().Open(os.O_RDWR | os.O_CREATE | os.O_EXCL)
	if err != nil {
		return path, err
	}
	size := int(min(planned.size(), bufferSize))
	w := &runWriter{
		header:     planned,
		bucketsOut: bufio.NewWriterSize(io.NewOffsetWriter(file, planned.bucketAt(0)), size),
		blocksOut:  bufio.NewWriterSize(io.NewOffsetWriter(file, planned.blockAt(0)), size),
	}
	w.Entries = 0
	if err = fill(w); err == nil {
		err = w.finish(file)
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = path.Temp().Rename(path)
	}
	if err != nil {
		_ = path.Temp().Remove() // the next Open tries again
	}
	return path, err
}

// add takes entries in order.
func (w *runWriter) add(e entry) {
	for bucket := bucketOf(e.hash, w.Buckets); w.bucketNumber < bucket; {
		w.endBucket()
	}
	addToFilter(w.bucket[:], e.hash)
	slot := w.block[w.Entries%entriesPerBlock*entrySize:]
	be.PutUint64(slot, e.hash)
	be.PutUint64(slot[8:], uint64(e.offset))
	w.Entries++
	if w.Entries%entriesPerBlock == 0 {
		w.endBlock()
	}
}

func (w *runWriter) endBucket() {
	be.PutUint32(w.bucket[:], uint32(w.bucketFirst))
	be.PutUint32(w.bucket[4:], uint32(w.Entries-w.bucketFirst))
	w.emit(w.bucketsOut, w.bucket[:], w.bucketAt(w.bucketNumber))
	w.bucketNumber, w.bucketFirst = w.bucketNumber+1, w.Entries
}

func (w *runWriter) endBlock() { w.emit(w.blocksOut, w.block[:], w.blockAt(w.blocks()-1)) }

func (w *runWriter) emit(out *bufio.Writer, data []byte, at int64) {
	be.PutUint32(data[len(data)-sumSize:], w.checksum(data, at))
	_, _ = out.Write(data)
	clear(data)
}

func (w *runWriter) finish(file vfs.File) error {
	for w.bucketNumber < w.Buckets {
		w.endBucket()
	}
	if w.Entries%entriesPerBlock != 0 {
		w.endBlock()
	}
	if err := errors.Join(w.bucketsOut.Flush(), w.blocksOut.Flush()); err != nil {
		return err
	}
	if _, err := file.WriteAt(w.encode(), 0); err != nil {
		return err
	}
	return file.Sync()
}
