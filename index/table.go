package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/vfs"
)

// ErrMismatch means that a file is missing or is not what its digest describes.
var ErrMismatch = errors.New("the index does not match its digest")

// Digest is the count and checksum of the first entries of an index file. The zero Digest
// describes no entries.
type Digest struct {
	Entries int64
	Sum     uint64 // xxhash64
}

var be = binary.BigEndian

// column is a field of an entry. Entries are in ascending order of every column.
type column struct{ at, size int }

func (c column) of(entry []byte) int64 {
	if c.size == 8 {
		return int64(be.Uint64(entry[c.at:]))
	}
	return int64(be.Uint32(entry[c.at:]))
}

// row is a copy of an entry, which stays valid after the file is unmapped.
type row [TimeEntrySize]byte

// table is what the two indexes share.
type table struct {
	path   vfs.Path
	base   int64
	width  int
	offset column
	count  atomic.Int64
	hash   xxhash.Digest // of the stored entries

	mu      sync.RWMutex
	stored  int         // entries in the file
	mapping vfs.Mapping // of the stored entries; if nil, file reads them
	file    vfs.File
	tail    []byte // entries not yet in the file
	ends    *ends  // if not nil, it spares each search of the file two reads or more
}

// Len is the number of entries.
func (t *table) Len() int64 { return t.count.Load() }

// Load fills an empty index with the entries of the file that digest describes, or returns
// ErrMismatch. If mapped is false, searches read the file with system calls.
func (t *table) Load(digest Digest, mapped bool) error {
	if digest.Entries == 0 {
		return nil
	} else if digest.Entries < 0 || digest.Entries > math.MaxInt32/int64(t.width) {
		return ErrMismatch
	}
	file, err := t.path.Open(os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMismatch
	} else if err != nil {
		return err
	}
	size := digest.Entries * int64(t.width)
	t.hash.Reset()
	n, err := io.Copy(&t.hash, io.LimitReader(io.NewSectionReader(file, 0, size), size))
	if err == nil && (n != size || t.hash.Sum64() != digest.Sum) {
		err = ErrMismatch
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	t.count.Store(digest.Entries)
	return t.useFile(file, int(digest.Entries), 0, mapped)
}

// useFile switches searches to file, which holds stored entries, and drops the first flushed
// bytes of the tail, which are now in the file. It takes ownership of file, and closes the
// previous one.
func (t *table) useFile(file vfs.File, stored, flushed int, mapped bool) (err error) {
	var mapping vfs.Mapping
	if mapped {
		mapping, _ = file.Map(stored*t.width, false) // on failure, fall back to reading the file
		if mapping != nil {
			file, err = nil, file.Close()
		}
	}
	known := readEnds(file, stored, t.width)
	t.mu.Lock()
	t.ends = known
	mapping, t.mapping = t.mapping, mapping
	file, t.file = t.file, file
	t.stored = stored
	t.tail = bytes.Clone(t.tail[flushed:])
	t.mu.Unlock()
	if mapping != nil {
		err = errors.Join(err, mapping.Close())
	}
	if file != nil {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (t *table) add(entry []byte) {
	t.mu.Lock()
	t.tail = append(t.tail, entry...)
	t.mu.Unlock()
	t.count.Add(1)
}

// search finds the first entry whose column is at least target. It returns the
// number of entries before it, the last of those, and the entry if there is one.
func (t *table) search(c column, target int64) (i int, before, at row, found bool, err error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	defer vfs.Guard(debug.SetPanicOnFault(true), &err)
	var mapped []byte
	var read *window
	if t.mapping != nil {
		mapped = t.mapping.Bytes()
	} else if t.stored > 0 {
		read = newWindow()
		defer windows.Put(read)
	}
	entry := func(i int) []byte {
		switch {
		case i >= t.stored:
			return t.tail[(i-t.stored)*t.width:][:t.width]
		case mapped != nil:
			return mapped[i*t.width:][:t.width]
		}
		stored, readErr := read.entry(t, i)
		if readErr != nil {
			err = readErr
		}
		return stored
	}
	count := t.stored + len(t.tail)/t.width
	i = firstAtLeast(target, count, func(i int) int64 { return c.of(entry(i)) })
	if i > 0 {
		copy(before[:], entry(i-1))
	}
	if i < count {
		copy(at[:], entry(i))
	}
	return i, before, at, i < count, err
}

// Flush makes the file hold exactly the entries for offsets below end, synced,
// and returns their digest. The caller syncs the directory.
func (t *table) Flush(end int64) (Digest, error) {
	count, _, _, _, err := t.search(t.offset, end-t.base)
	if err != nil {
		return Digest{}, err
	}
	t.mu.RLock()
	fresh := t.tail[:max(count-t.stored, 0)*t.width]
	t.mu.RUnlock()
	if len(fresh) == 0 && t.mapping != nil {
		return t.digest(), nil
	}
	file, err := t.extend(fresh)
	if err != nil {
		return Digest{}, err
	}
	if t.stored == 0 {
		t.hash.Reset()
	}
	_, _ = t.hash.Write(fresh) // cannot fail
	if stored := t.stored + len(fresh)/t.width; stored > 0 {
		err = t.useFile(file, stored, len(fresh), true)
	} else {
		err = file.Close()
	}
	return t.digest(), err
}

// extend writes fresh after the stored entries, in place of whatever is there.
func (t *table) extend(fresh []byte) (vfs.File, error) {
	if t.stored == 0 {
		// An existing file that was not loaded may be hard-linked into a backup, or open in
		// a reader. Unlink it, so that they keep the old contents.
		if info, err := t.path.Stat(); err == nil && info.Size > 0 {
			if err := t.path.Remove(); err != nil {
				return nil, err
			}
		}
	}
	file, err := t.path.Open(os.O_RDWR | os.O_CREATE)
	if err != nil {
		return nil, err
	}
	at := int64(t.stored * t.width)
	size, err := file.Size()
	if err == nil && size > at && t.mapping == nil {
		err = file.Truncate(at)
	}
	if err == nil && len(fresh) > 0 {
		if _, err = file.WriteAt(fresh, at); err == nil {
			err = file.Sync()
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (t *table) digest() Digest {
	if t.stored == 0 {
		return Digest{}
	}
	return Digest{Entries: int64(t.stored), Sum: t.hash.Sum64()}
}

// Prefix returns the digest of the entries for offsets below end. It writes nothing.
func (t *table) Prefix(end int64) (Digest, error) {
	count, _, _, _, err := t.search(t.offset, end-t.base)
	if err != nil || count == 0 {
		return Digest{}, err
	}
	entries, err := t.Entries()
	if err != nil {
		return Digest{}, err
	}
	return Digest{Entries: int64(count), Sum: xxhash.Sum64(entries[:count*t.width])}, nil
}

// Detach moves the stored entries into memory, so that Flush makes a new file
// and leaves the old one as it is.
func (t *table) Detach() error {
	entries, err := t.Entries()
	if err != nil {
		return err
	}
	t.mu.Lock()
	t.stored, t.tail = 0, entries
	t.mu.Unlock()
	return t.useFile(nil, 0, 0, false)
}

// Hold fills an empty index with encoded entries, as Entries returns them. The index keeps
// the slice, but never modifies it.
func (t *table) Hold(entries []byte) {
	t.tail = entries[:len(entries):len(entries)]
	t.count.Store(int64(len(entries) / t.width))
}

// Entries returns a copy of every entry, as the file would hold them.
func (t *table) Entries() (entries []byte, err error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	entries = make([]byte, t.stored*t.width, t.stored*t.width+len(t.tail))
	if t.mapping != nil {
		_, err = t.mapping.ReadAt(entries, 0)
	} else if t.file != nil {
		_, err = t.file.ReadAt(entries, 0)
	}
	return append(entries, t.tail...), err
}

// Close releases the file, and discards the entries that were not flushed.
func (t *table) Close() error { return t.useFile(nil, 0, len(t.tail), false) }
