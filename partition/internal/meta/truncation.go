package meta

import (
	"bytes"
	"errors"
	"io/fs"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

const (
	truncationName               = "seglog.truncate"
	truncationKind sidefile.Kind = "TRNC"
	// resetKind makes a release that cannot finish a reset refuse the log until that is done.
	resetKind sidefile.Kind = "RSET"
)

// Truncation is the record of a truncation that is under way. Once the record is durable
// the truncation has happened, and the next writer that finds it finishes the work.
type Truncation struct {
	// Checkpoint is the one that holds after the truncation.
	Checkpoint Checkpoint
	// Patch is what remains of the batch that the truncation point falls inside, if any.
	Patch []byte
	// Reset means that the log starts again, empty, at an offset that it may never have had.
	Reset bool
}

// TruncationPath is the path of the truncation record in dir.
func TruncationPath(dir *segment.Dir) vfs.Path { return Root(dir).Join(truncationName) }

func (t *Truncation) kind() sidefile.Kind {
	if t.Reset {
		return resetKind
	}
	return truncationKind
}

// Create writes the record atomically. The caller syncs the directory.
func (t *Truncation) Create(dir *segment.Dir) error {
	data := t.kind().Wrap(nil, append(t.Checkpoint.encodeFormat1(nil), t.Patch...))
	return TruncationPath(dir).ReplaceFile(bytes.NewReader(data))
}

// ReadTruncation returns the truncation record of dir, whose checkpoint is stored, or nil
// if there is no record.
func ReadTruncation(dir *segment.Dir, stored *Checkpoint) (*Truncation, error) {
	path := TruncationPath(dir)
	data, err := path.ReadFile()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	t := &Truncation{Reset: bytes.HasPrefix(data, []byte(resetKind))}
	payload, err := t.kind().Unwrap(path.String(), data)
	if err != nil {
		return nil, err
	}
	c := &t.Checkpoint
	if t.Patch, err = c.decode(path.String(), payload, sidefile.Format1); err != nil {
		return nil, err
	}
	c.Rewrites = stored.Rewrites // a truncation does not change them
	// Appends resume only after the record is durably removed, so one that they have passed is
	// an old copy. Acting on it would remove acknowledged records.
	isOld := c.Epoch < stored.Epoch || c.Epoch == stored.Epoch && c.Synced.Offset < stored.Synced.Offset
	if c.ID != stored.ID || isOld || int64(len(t.Patch)) > c.Synced.Byte {
		return nil, sidefile.Corrupt(path.String(), "it does not belong with the checkpoint")
	}
	return t, nil
}
