package partition

import (
	"maps"
	"slices"

	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Cursor is a consumer's stored position in the log.
type Cursor struct {
	Name string
	// Offset is the next to consume. It is below StartOffset if retention has dropped
	// records that the consumer had not reached.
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
	return p.commitCursor(name, offset, nil)
}

func (p *Partition) commitCursor(name string, offset int64, check func(*snapshot.Snapshot) error) error {
	return p.write("commit a cursor of", func(e *engine.Engine) error {
		return e.CommitCursor(meta.Cursor{Name: name, Offset: offset}, check)
	})
}

// Cursor returns the offset last committed under name, or ErrNotFound.
func (p *Partition) Cursor(name string) (int64, error) {
	offset, err := p.source.Cursor(name)
	return offset, p.opError("read a cursor of", err)
}

// Cursors returns every cursor, in the order of their names.
func (p *Partition) Cursors() ([]Cursor, error) {
	offsets, err := p.source.Cursors()
	s := p.source.Current().Load()
	end := s.End()
	var list []Cursor
	for _, name := range slices.Sorted(maps.Keys(offsets)) {
		offset := min(offsets[name], end) // in case of a truncation since the cursors were read
		list = append(list, Cursor{Name: name, Offset: offset, Lag: end - max(offset, s.Start)})
	}
	return list, p.opError("list the cursors of", err)
}

// DeleteCursor durably removes a cursor, or returns ErrNotFound.
func (p *Partition) DeleteCursor(name string) error {
	return p.write("delete a cursor of", func(e *engine.Engine) error { return e.DeleteCursor(name) })
}
