package peers

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/seglog/seglog/internal/crc32c"
)

// bareFile is a baseline and not a log: the values alone, in one file that grows. An append
// is one write call, and then an fsync if synced. A replay reads 256 KiB at a time and
// takes its CRC as seglog does, though it has none to compare that with.
var bareFile = adapter{
	name:       "file",
	create:     func(c config) (writer, error) { return openFile(c) },
	openReplay: func(c config) (replayer, error) { return openFile(c) },
}

type fileLog struct {
	*os.File
	config
}

func openFile(c config) (fileLog, error) {
	f, err := os.OpenFile(filepath.Join(c.Dir, "values"), os.O_RDWR|os.O_CREATE, 0o600)
	return fileLog{f, c}, err
}

func (f fileLog) appender(values [][]byte) func() error {
	data := bytes.Join(values, nil)
	return func() error {
		if _, err := f.Write(data); err != nil || !f.Synced {
			return err
		}
		return f.Sync()
	}
}

func (f fileLog) finish() error { return f.Sync() }

func (f fileLog) replay(owned bool, visit func([]byte)) error {
	chunk := make([]byte, (256<<10)/f.ValueBytes*f.ValueBytes)
	for {
		n, err := f.Read(chunk)
		if err != nil {
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		crc32c.Sum(chunk[:n])
		for rest := chunk[:n]; len(rest) > 0; rest = rest[f.ValueBytes:] {
			visit(rest[:f.ValueBytes])
		}
		if owned {
			chunk = make([]byte, len(chunk))
		}
	}
}
