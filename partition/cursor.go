package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

// A cursor has a file of its own, named for the hash of its name, so that any
// name is safe on any file system. The payload is the offset and then the name.
const (
	cursorPrefix, cursorSuffix               = "seglog.", ".cursor"
	cursorKind                 sidefile.Kind = "CURS"
	maxCursorName                            = 255
)

// Cursor is a consumer's stored place in the log.
type Cursor struct {
	Name string
	// Offset is the next to consume. It is below StartOffset if retention overtook it.
	Offset int64
	// Lag is how many offsets of the log lie at or past Offset.
	Lag int64
}

// CommitCursor stores offset, the next to consume, under a name of up to 255
// bytes of text. It is atomic, and durable when it returns. It first syncs the
// log up to the offset, so that a cursor never runs ahead of the records.
//
// The offset may move back, and must not be past EndOffset. Only a name's first
// commit needs free space.
func (p *Partition) CommitCursor(name string, offset int64) error {
	return p.commitCursor(name, offset, func() error { return nil })
}

// commitCursor commits if check, which runs while no truncation can, allows.
func (p *Partition) commitCursor(name string, offset int64, check func() error) error {
	try := func() error {
		p.cursors.mu.Lock()
		defer p.cursors.mu.Unlock()
		if err := check(); err != nil {
			return err
		}
		return p.commitCursorLocked(name, offset)
	}
	err := try()
	if errors.Is(err, errNoRoomForCursor) {
		// Unlike an append, a cursor cannot use the active segment's reserved space.
		_, _ = p.retain(context.Background(), sidefile.SlotsSize+p.reservedSpace()) // the second try says what came of it
		err = try()
	}
	return p.opError("commit a cursor of", err)
}

var errNoRoomForCursor = fmt.Errorf("%w: a new cursor would pass disk.budget.bytes; delete records or a cursor, or raise the budget", ErrFull)

// Cursor returns the offset last committed under name, or ErrNotFound.
func (p *Partition) Cursor(name string) (int64, error) {
	offsets, err := p.cursorOffsets()
	offset, ok := offsets[name]
	if err == nil && !ok {
		err = errNoCursor(name)
	}
	return offset, p.opError("read a cursor of", err)
}

// Cursors returns every cursor, in the order of their names.
func (p *Partition) Cursors() ([]Cursor, error) {
	offsets, err := p.cursorOffsets()
	v := p.view.Load()
	var list []Cursor
	for _, name := range slices.Sorted(maps.Keys(offsets)) {
		list = append(list, Cursor{Name: name, Offset: offsets[name], Lag: max(0, v.end()-max(offsets[name], v.start))})
	}
	return list, p.opError("list the cursors of", err)
}

// DeleteCursor durably removes a cursor, or returns ErrNotFound.
func (p *Partition) DeleteCursor(name string) error {
	p.cursors.mu.Lock()
	defer p.cursors.mu.Unlock()
	return p.opError("delete a cursor of", p.deleteCursorLocked(name))
}

func errNoCursor(name string) error { return fmt.Errorf("cursor %q: %w", name, ErrNotFound) }

type cursorStore struct {
	mu      sync.Mutex                       // held to change a cursor, syncs included
	offsets atomic.Pointer[map[string]int64] // replaced, never changed
	rewinds atomic.Int64                     // commits that made a cursor or moved one back

	unsettled []string // names whose two slots differed at Open
}

func (c *cursorStore) all() map[string]int64 {
	if offsets := c.offsets.Load(); offsets != nil {
		return *offsets
	}
	return nil
}

func (c *cursorStore) update(change func(map[string]int64)) {
	offsets := make(map[string]int64, len(c.all())+1)
	maps.Copy(offsets, c.all())
	change(offsets)
	c.offsets.Store(&offsets)
}

func cursorFile(name string) string {
	return fmt.Sprintf("%s%016x%s", cursorPrefix, xxhash.Sum64String(name), cursorSuffix)
}

func cursorPayload(name string, offset int64) []byte {
	return append(sidefile.Encode(nil, &offset), name...)
}

func (p *Partition) commitCursorLocked(name string, offset int64) error {
	if err := p.writable(); err != nil {
		return err
	}
	if name == "" || len(name) > maxCursorName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a cursor cannot be named %q; use 1 to %d bytes of text with no control characters", name, maxCursorName)
	}
	if v := p.view.Load(); offset < 0 || offset > v.end() {
		return v.outOfRange(offset)
	}
	if offset > p.synced.Load() {
		if err := p.flush(syncData); err != nil {
			return err
		}
	}
	var err error
	old, exists := p.cursors.all()[name]
	if !exists {
		err = p.createCursorLocked(name, offset)
	} else if old != offset {
		err = p.withSlots(cursorKind, cursorFile(name), func(slots *sidefile.Slots) error {
			return slots.Store(cursorPayload(name, offset))
		})
	}
	if err != nil {
		return err
	}
	p.cursors.update(func(offsets map[string]int64) { offsets[name] = offset })
	if !exists {
		p.tail.mu.Lock()
		p.budget.forget() // after the update, as the budget counts the cursors
		p.tail.mu.Unlock()
	}
	if !exists || offset < old {
		p.cursors.rewinds.Add(1)
	}
	return nil
}

func (p *Partition) createCursorLocked(name string, offset int64) error {
	for other := range p.cursors.all() {
		if cursorFile(other) == cursorFile(name) {
			return fmt.Errorf("the cursor names %q and %q have the same hash; choose another", name, other)
		}
	}
	p.tail.mu.Lock()
	room := p.hasRoomLocked(sidefile.SlotsSize)
	p.tail.mu.Unlock()
	if !room {
		return errNoRoomForCursor
	}
	if err := cursorKind.CreateSlots(p.path(cursorFile(name)), cursorPayload(name, offset)); err != nil {
		return err
	}
	return p.syncDir()
}

func (p *Partition) deleteCursorLocked(name string) error {
	if err := p.writable(); err != nil {
		return err
	}
	if _, exists := p.cursors.all()[name]; !exists {
		return errNoCursor(name)
	}
	if err := vfs.Remove(p.path(cursorFile(name))); err != nil {
		return err
	}
	p.cursors.update(func(offsets map[string]int64) { delete(offsets, name) })
	return p.syncDir()
}

// syncDir takes syncer.mu, since only one of two concurrent syncs hears of a failure.
func (p *Partition) syncDir() error {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	if err := p.syncer.dir.Sync(); err != nil {
		return p.fail(err)
	}
	return nil
}

// pullBackCursorsLocked makes every cursor durable, and none later than end.
func (p *Partition) pullBackCursorsLocked(end int64) error {
	for _, name := range slices.Sorted(maps.Keys(p.cursors.all())) {
		offset := p.cursors.all()[name]
		if offset <= end && !slices.Contains(p.cursors.unsettled, name) {
			continue
		}
		if err := p.commitSlots(cursorKind, cursorFile(name), cursorPayload(name, min(offset, end))); err != nil {
			return err
		}
		p.cursors.update(func(offsets map[string]int64) { offsets[name] = min(offset, end) })
	}
	p.cursors.unsettled = nil
	return nil
}

// cursorOffsets returns a map that the caller owns.
func (p *Partition) cursorOffsets() (map[string]int64, error) {
	if !p.opts.ReadOnly {
		_, err := p.readView(context.Background())
		return maps.Clone(p.cursors.all()), err
	}
	l, err := list(p.dir.Path)
	if err != nil {
		return nil, err
	}
	offsets, _, err := p.loadCursors(l)
	if err != nil {
		return nil, err
	}
	v, err := p.readView(context.Background())
	if err != nil {
		return nil, err
	}
	for name, offset := range offsets {
		offsets[name] = min(offset, v.end()) // a truncation may not have reached it yet
	}
	return offsets, nil
}

func (p *Partition) readCursors(l listing) error {
	offsets, unsettled, err := p.loadCursors(l)
	p.cursors.offsets.Store(&offsets)
	p.cursors.unsettled = unsettled
	return err
}

func (p *Partition) loadCursors(l listing) (offsets map[string]int64, unsettled []string, err error) {
	offsets = map[string]int64{}
	for _, file := range l.cursors() {
		cursor, state, err := readCursor(p.path(file))
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted by a live writer
		} else if err != nil {
			return nil, nil, err
		}
		if offsets[cursor.Name] = cursor.Offset; !state.Settled {
			unsettled = append(unsettled, cursor.Name)
		}
	}
	return offsets, unsettled, nil
}

func readCursor(path string) (c Cursor, state sidefile.State, err error) {
	if state, err = cursorKind.ReadSlots(path); err != nil {
		return c, state, err
	}
	name, err := sidefile.Decode(path, state.Payload, &c.Offset)
	if c.Name = string(name); err == nil && (c.Offset < 0 || !strings.HasSuffix(path, cursorFile(c.Name))) {
		err = sidefile.Corrupt(path, "it holds another cursor, or none")
	}
	return c, state, err
}
