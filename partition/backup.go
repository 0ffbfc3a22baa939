package partition

import (
	"context"
	"errors"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/backup"
)

// Backup makes a durable copy of the partition in dir, which must be absent, or
// empty apart from system files such as lost+found. The copy has the settings, the
// cursors, and every record appended before the call; from a read-only partition, every
// record that was synced. It is a partition in its own right, with its own identity.
//
// Writers and retention go on meanwhile. Sealed segments are hard links where the
// file system allows, so only a backup on another disk protects against damaged bytes.
// A truncation of what is being copied is ErrTruncated, and a compaction or an erasure makes
// the backup start again. A backup that fails is
// removed, and one that a crash interrupts does not open.
//
// Evicted segments are not copied. The backup reads the original's objects and never
// deletes them. Once the original deletes an object, by retention, compaction or erasure, the
// backup cannot read it either.
func (p *Partition) Backup(ctx context.Context, dir string) error {
	if p.compactor != nil {
		defer p.compactor.NoteBackup()()
	}
	path, err := copyPath(dir)
	if err == nil {
		err = backup.Backup(ctx, p.source, path)
	}
	return p.opError("back up", err)
}

func copyPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty; name a directory for the copy")
	}
	abs, err := vfs.Abs(path)
	return abs.Ref(), err
}
