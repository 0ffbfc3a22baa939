package topic

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// GrowOptions configure Grow.
type GrowOptions struct {
	_ [0]func() // not comparable, so that a field of any type can be added

	// MoveKeys accepts that some keys go to another partition from now on, where
	// their new records can be read before their old ones. See Description.KeysMoved.
	MoveKeys bool
}

// Grow raises the number of partitions to n, while writers and readers run. Old records
// stay where they are, and every group starts the new partitions at their first record.
// After a crash the topic has all of the new partitions or none. After an error it has none,
// unless the error is partition.ErrUnknownOutcome.
//
// Grow returns the fraction of keys, from 0 to 1, that now go to another partition. If
// the topic may hold keyed records (see Description.Keyed) and opts.MoveKeys is not
// set, Grow changes nothing and returns a *KeysMoveError. If the topic is compacted or has
// key.index, it does so even with MoveKeys.
func (t *Topic) Grow(n int, opts GrowOptions) (moved float64, err error) {
	if err := errors.Join(t.writable(), checkCount(n)); err != nil {
		return 0, opError("grow topic", t.name, err)
	}
	prepare := func(md *metadata) error {
		s := t.state.Load()
		switch {
		case !md.continues(&s.metadata):
			return t.errReplaced()
		case n <= md.Partitions:
			return fmt.Errorf("it has %d partitions, and they can only be added; ask for more than %[1]d", md.Partitions)
		case !md.Keyed:
			return nil
		}
		moved = shareMoved(md.Partitioner, md.Partitions, n)
		move := &KeysMoveError{From: md.Partitions, To: n, Share: moved}
		if err := s.checkKeysMayMove(md, move); err != nil || opts.MoveKeys {
			return err
		}
		return move
	}
	options := t.dir.opts.configure(t.name, len(t.state.Load().partitions), n)
	err = t.withCursors(func() error {
		groups, err := t.Groups()
		if err != nil {
			return err
		}
		return t.change(func() error {
			return t.extendLocked(n, prepare, options, func(i int) error { return t.addPartition(i, options.of(i), groups) })
		})
	})
	return moved, opError("grow topic", t.name, t.dir.unlessClosed(err))
}

// addPartition creates partition n with a cursor at offset 0 for each group. Without
// the cursor, auto.offset.reset could make a group skip the partition's first records,
// and retention.Consumed could delete them unread.
func (t *Topic) addPartition(n int, opts partition.Options, groups []string) error {
	d := t.dir
	path := d.catalog.partitionPath(t.name, n)
	err := d.createPartition(t.name, n, opts, nil)
	if err == nil && d.opts.Defaults.Guest {
		err = inheritSettings(d.catalog.partitionPath(t.name, 0), path)
	}
	if err != nil || len(groups) == 0 {
		return err
	}
	p, err := partition.Open(path, opts)
	if err != nil {
		return err
	}
	for _, group := range groups {
		err = errors.Join(err, p.CommitCursor(group, 0))
	}
	return errors.Join(err, p.Close())
}

// inheritSettings copies the settings that the owner stored in one partition to a
// partition that a guest has just created. Without them, a guest would run retention on
// the new partition with the built-in defaults.
func inheritSettings(from, to string) error {
	data, err := vfs.At(from).Join(sidefile.SettingsName).ReadFile()
	if err == nil {
		err = vfs.At(to).Join(sidefile.SettingsName).ReplaceFile(bytes.NewReader(data))
	}
	if err != nil {
		return err
	}
	return vfs.At(to).SyncDir()
}
