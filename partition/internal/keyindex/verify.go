package keyindex

import (
	"context"
	"errors"
	"io/fs"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// Verify reads every file of the index in dir, and returns an error for each that is damaged. A
// writer may run meanwhile. A file that is merely out of date is not damaged: it is never used.
func Verify(ctx context.Context, dir *segment.Dir) (damage []error, err error) {
	return verifyAll(ctx, dir, func(vfs.Path) error { return nil })
}

// RemoveDamaged is Verify that also removes the damaged files. The caller holds the writer's lock.
func RemoveDamaged(ctx context.Context, dir *segment.Dir) (damage []error, err error) {
	return verifyAll(ctx, dir, vfs.Path.Remove)
}

// RemoveAll removes the index. The caller holds the writer's lock, and syncs the directory.
func RemoveAll(dir *segment.Dir) error {
	names, err := listRuns(dir)
	for _, name := range names {
		err = errors.Join(err, meta.Root(dir).Join(name).Remove())
	}
	return err
}

func verifyAll(ctx context.Context, dir *segment.Dir, onDamage func(vfs.Path) error) (damage []error, err error) {
	names, err := listRuns(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		path := meta.Root(dir).Join(name)
		err := verifyRun(ctx, path)
		if errors.Is(err, log.ErrCorrupt) {
			damage, err = append(damage, err), onDamage(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return damage, err
		}
	}
	return damage, nil
}

func verifyRun(ctx context.Context, path vfs.Path) error {
	r, err := openRun(path, false) // no other goroutine has it, so it stays open
	if err != nil {
		return err
	}
	defer r.close()
	check := func(at, size, count int64) error {
		const perRead = 1024
		for ; count > 0; at, count = at+perRead*size, count-perRead {
			if _, err := r.readChecked(at, size, min(count, perRead)); err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
		}
		return nil
	}
	if err := check(r.bucketAt(0), bucketSize, r.Buckets); err != nil {
		return err
	}
	return check(r.blockAt(0), blockSize, r.blocks())
}
