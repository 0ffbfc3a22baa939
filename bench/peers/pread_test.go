package peers

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/seglog/seglog/internal/crc32c"
)

// pread is the baseline for a random read: one pread from seglog's own files into a reused
// buffer, and the CRC of that batch, by seglog's own code. Singly appended records make
// batches of one size, so it knows each one's position and needs no index.
var pread = adapter{name: "pread", create: seglog.create, openGet: openPread}

// Byte positions in a Kafka batch.
const (
	lengthAt, lengthEnd = 8, 12
	crcAt, crcEnd       = 17, 21
)

type preadLog struct {
	segments   []*os.File
	perSegment int64
	batch      []byte
	valueBytes int
}

func openPread(c config) (getter, error) {
	paths, err := filepath.Glob(filepath.Join(c.Dir, "*.log"))
	if err != nil {
		return nil, err
	}
	l := &preadLog{valueBytes: c.ValueBytes}
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return nil, errors.Join(err, l.Close())
		}
		l.segments = append(l.segments, f)
	}
	var head [lengthEnd]byte
	if _, err := l.segments[0].ReadAt(head[:], 0); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	l.batch = make([]byte, lengthEnd+binary.BigEndian.Uint32(head[lengthAt:]))
	l.perSegment = int64(c.SegmentBytes / len(l.batch))
	return l, nil
}

func (l *preadLog) get(n int64) ([]byte, error) {
	if _, err := l.segments[n/l.perSegment].ReadAt(l.batch, n%l.perSegment*int64(len(l.batch))); err != nil {
		return nil, err
	}
	if crc32c.Sum(l.batch[crcEnd:]) != binary.BigEndian.Uint32(l.batch[crcAt:]) {
		return nil, fmt.Errorf("the batch of record %d fails its CRC", n)
	}
	end := len(l.batch) - 1 // the count of headers follows the value
	return l.batch[end-l.valueBytes : end], nil
}

func (l *preadLog) Close() (err error) {
	for _, f := range l.segments {
		err = errors.Join(err, f.Close())
	}
	return err
}
