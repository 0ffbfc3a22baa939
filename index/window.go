package index

import (
	"sync"

	"github.com/seglog/seglog/internal/vfs"
)

// An index that is not mapped is searched with system calls. A search looks at both ends, and then
// mostly at entries near its first guess, so with this file it usually makes one, or for a small index none.

// maxWhole is the size up to which ends holds a whole file.
const maxWhole = 16 << 10

// ends has the first entries of a file, which are all or only one, and the last.
type ends struct {
	first []byte
	last  row
}

// readEnds returns nil if there is no file, or it cannot be read.
func readEnds(file vfs.File, stored, width int) *ends {
	if file == nil || stored == 0 {
		return nil
	}
	size := stored * width
	if size > maxWhole {
		size = width
	}
	e := &ends{first: make([]byte, size)}
	_, firstErr := file.ReadAt(e.first, 0)
	_, lastErr := file.ReadAt(e.last[:width], int64((stored-1)*width))
	if firstErr != nil || lastErr != nil {
		return nil
	}
	return e
}

const windowEntries = 32

// window holds the entries from one index up to another, as a search last read them.
type window struct {
	from, to int
	data     [windowEntries * TimeEntrySize]byte
}

var windows = sync.Pool{New: func() any { return new(window) }}

func newWindow() *window {
	w := windows.Get().(*window)
	w.from, w.to = 0, 0
	return w
}

// entry returns a stored entry of t, which is valid until the next call. The caller holds t.mu.
func (w *window) entry(t *table, i int) (entry []byte, err error) {
	switch {
	case t.ends != nil && i*t.width < len(t.ends.first):
		return t.ends.first[i*t.width:][:t.width], nil
	case t.ends != nil && i == t.stored-1:
		return t.ends.last[:t.width], nil
	case i < w.from || i >= w.to:
		w.from = max(i-windowEntries/2, 0)
		w.to = min(w.from+windowEntries, t.stored)
		_, err = t.file.ReadAt(w.data[:(w.to-w.from)*t.width], int64(w.from*t.width))
	}
	return w.data[(i-w.from)*t.width:][:t.width], err
}
