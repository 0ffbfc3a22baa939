package log

import (
	"errors"
	"io"

	"github.com/seglog/seglog/internal/vfs"
)

// Remote returns a File that reads the first size bytes of r, such as an object in a
// store. Errors use name as the path. The File need not be closed.
func Remote(name string, r io.ReaderAt, size int64) *File {
	return &File{path: vfs.At(name), file: remote{data: io.NewSectionReader(r, 0, size)}}
}

// remote implements the methods of vfs.File that a File calls. Only a Writer calls the others.
type remote struct {
	vfs.File
	data *io.SectionReader
}

func (r remote) ReadAt(p []byte, at int64) (int, error) { return r.data.ReadAt(p, at) }
func (r remote) Size() (int64, error)                   { return r.data.Size(), nil }
func (remote) Map(int, bool) (vfs.Mapping, error)       { return nil, errors.ErrUnsupported }
func (remote) Close() error                             { return nil }
