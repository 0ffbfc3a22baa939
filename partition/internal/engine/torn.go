package engine

import (
	"errors"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/segment"
)

// TornTail reaches users as partition.TornTail.
type TornTail struct {
	Path            string
	Position, Bytes int64
	Offset          int64
	SavedAs         string
}

// TornTails returns what recovery removed from the end of the log. The caller must not change it.
func (e *Engine) TornTails() []TornTail { return e.torn }

// quarantineTornTails copies the bytes that lie beyond the end of a scan, before recovery
// removes them.
func (tx *Tx) quarantineTornTails(r *scan.Result) (found []TornTail, err error) {
	var ends []meta.Position
	for _, seg := range r.Tail {
		ends = append(ends, meta.Position{Segment: seg.Base(), Position: seg.End()})
	}
	for _, base := range beyondEnd(r) {
		if r.Listing.HasFile(base, segment.Log) {
			ends = append(ends, meta.SegmentStart(base))
		}
	}
	for _, end := range ends {
		torn, err := tx.quarantineAfter(end)
		if err != nil {
			return nil, err
		}
		if torn.Bytes > 0 {
			found = append(found, torn)
		}
	}
	return found, nil
}

func (tx *Tx) quarantineAfter(end meta.Position) (TornTail, error) {
	path := tx.dir.File(end.Segment, segment.Log)
	file, err := log.Open(meta.SegmentFile(tx.dir, end.Segment, segment.Log).Ref())
	if err != nil {
		return TornTail{}, err
	}
	dataEnd, err := file.DataEnd(end.Byte)
	if err != nil || dataEnd <= end.Byte {
		return TornTail{}, errors.Join(err, file.Close())
	}
	torn := TornTail{Path: path, Position: end.Byte, Bytes: dataEnd - end.Byte, Offset: end.Offset}
	tx.tail.account(tx.countFiles)
	if tx.tail.hasRoom(torn.Bytes) {
		torn.SavedAs, err = tx.quarantine.Add(end.Offset, quarantine.Torn, vfs.Section(file, end.Byte, torn.Bytes))
		tx.Warn("a torn tail could not be kept", err)
	}
	tx.opts.Logger.Warn("cut a torn tail", "path", path, "position", end.Byte, "bytes", torn.Bytes, "offset", end.Offset, "saved_as", torn.SavedAs)
	return torn, file.Close()
}
