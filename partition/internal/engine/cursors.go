package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// cursorStore writes the cursors' files.
type cursorStore struct {
	*env
	syncer *syncer
	tail   *tail

	mu        chanmutex.Mutex   // held to change a cursor, including the syncs
	names     map[string]string // of the cursors, by the name of the file
	rewinds   atomic.Int64      // counts the commits that created a cursor or moved one back
	unsettled []string          // the cursors whose two slots differed at Open, sorted

	// A change to offsets needs both locks, so a look-up takes either and waits for no sync.
	offsetsMu sync.RWMutex
	offsets   map[string]int64
}

var errNoRoomForCursor = fmt.Errorf("%w: a new cursor would pass disk.budget.bytes; delete records or a cursor, or raise the budget", errs.ErrFull)

// CommitCursor durably stores a cursor. If check is not nil, the commit happens only if
// check accepts the snapshot, and no truncation can come between the two.
func (e *Engine) CommitCursor(cursor meta.Cursor, check func(*snapshot.Snapshot) error) error {
	err := e.cursorStore.commit(cursor, check)
	if !errors.Is(err, errNoRoomForCursor) {
		return err
	}
	// Unlike an append, a cursor cannot use the space that the active segment has preallocated.
	need := sidefile.SlotsSize + e.current.Load().Active().Preallocated()
	_, _ = e.retainer.run(context.Background(), need) // the second try reports whether that helped
	return e.cursorStore.commit(cursor, check)
}

// Cursor implements snapshot.Source.
func (c *cursorStore) Cursor(name string) (int64, error) {
	c.offsetsMu.RLock()
	offset, exists := c.offsets[name]
	c.offsetsMu.RUnlock()
	s, err := c.current.LoadOpen(context.Background())
	switch {
	case err != nil:
		return 0, err
	case !exists:
		return 0, errs.NoCursor(name)
	}
	return min(offset, s.End()), nil // as in Cursors
}

// Cursors implements snapshot.Source.
func (c *cursorStore) Cursors() (map[string]int64, error) {
	c.offsetsMu.RLock()
	offsets := maps.Clone(c.offsets)
	c.offsetsMu.RUnlock()
	s, err := c.current.LoadOpen(context.Background())
	if err != nil {
		return offsets, err
	}
	for name, offset := range offsets {
		offsets[name] = min(offset, s.End()) // a truncation moves the end back first, and then the cursors
	}
	return offsets, nil
}

// DeleteCursor durably removes a cursor.
func (c *cursorStore) DeleteCursor(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.writable(); err != nil {
		return err
	}
	if _, exists := c.offsets[name]; !exists {
		return errs.NoCursor(name)
	}
	if err := c.file(name).Path.Remove(); err != nil {
		return err
	}
	c.updateLocked(func(offsets map[string]int64) { delete(offsets, name) })
	delete(c.names, c.file(name).Path.Base())
	c.tail.account(c.count)
	return c.syncer.syncDir()
}

func (c *cursorStore) pause() (resume func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *cursorStore) file(name string) meta.File { return meta.CursorFile(c.dir, name) }

func (c *cursorStore) count(u *budget.Usage) { u.Cursors = len(c.offsets) }

func (c *cursorStore) updateLocked(change func(map[string]int64)) {
	c.offsetsMu.Lock()
	defer c.offsetsMu.Unlock()
	change(c.offsets)
}

func (c *cursorStore) load(l meta.Listing) (err error) {
	c.offsets, c.unsettled, err = meta.ReadCursors(l)
	slices.Sort(c.unsettled)
	c.names = make(map[string]string, len(c.offsets))
	for name := range c.offsets {
		c.names[c.file(name).Path.Base()] = name
	}
	c.tail.account(c.count)
	return err
}

func (c *cursorStore) commit(cursor meta.Cursor, check func(*snapshot.Snapshot) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.current.Load()
	if check != nil {
		if err := check(s); err != nil {
			return err
		}
	}
	if err := cmp.Or(c.writable(), meta.CheckCursorName(cursor.Name)); err != nil {
		return err
	}
	if cursor.Offset < 0 || cursor.Offset > s.End() {
		return s.OutOfRange(cursor.Offset)
	}
	if cursor.Offset > c.current.Synced() {
		if err := c.syncer.flush(syncData); err != nil {
			return err
		}
	}
	var err error
	old, exists := c.offsets[cursor.Name]
	if !exists {
		err = c.createLocked(cursor)
	} else if old != cursor.Offset {
		err = c.writeSlots(c.file(cursor.Name), func(slots *sidefile.Slots) error { return slots.Store(cursor.Encode()) })
	}
	if err != nil {
		return err
	}
	c.updateLocked(func(offsets map[string]int64) { offsets[cursor.Name] = cursor.Offset })
	if !exists {
		c.names[c.file(cursor.Name).Path.Base()] = cursor.Name
		c.tail.account(c.count)
	}
	if !exists || cursor.Offset < old {
		c.rewinds.Add(1)
	}
	return nil
}

func (c *cursorStore) createLocked(cursor meta.Cursor) error {
	file := c.file(cursor.Name)
	if other, taken := c.names[file.Path.Base()]; taken {
		return fmt.Errorf("the cursor names %q and %q have the same hash; choose another", cursor.Name, other)
	}
	if !c.tail.hasRoom(sidefile.SlotsSize) {
		return errNoRoomForCursor
	}
	if err := file.Create(cursor.Encode()); err != nil {
		return err
	}
	return c.syncer.syncDir()
}

// unlessRewound calls f while no cursor can change. If a cursor was created or moved back
// since c.rewinds had the given value, it returns ErrLogChanged instead.
func (c *cursorStore) unlessRewound(rewinds int64, f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rewinds.Load() != rewinds {
		return ErrLogChanged
	}
	return f()
}

// clampLocked moves back each cursor that is past end, and makes every cursor durable.
func (c *cursorStore) clampLocked(end int64) error {
	for _, name := range slices.Sorted(maps.Keys(c.offsets)) {
		offset := c.offsets[name]
		_, unsettled := slices.BinarySearch(c.unsettled, name)
		if offset <= end && !unsettled {
			continue
		}
		cursor := meta.Cursor{Name: name, Offset: min(offset, end)}
		if err := c.commitSlots(c.file(name), cursor.Encode()); err != nil {
			return err
		}
		c.updateLocked(func(offsets map[string]int64) { offsets[name] = cursor.Offset })
	}
	c.unsettled = nil
	return nil
}
