package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// Archive is a partition as a store has it.
type Archive struct {
	// Name is "label/identity", and the prefix of the partition's objects. The label
	// is the name that its directory had when it was first given a store.
	Name                   string
	StartOffset, EndOffset int64
	Segments               int
	Bytes                  int64
	// Time is the partition's clock when it last told the store of a change.
	Time time.Time
}

func describeArchive(a *cold.RemoteManifest) Archive {
	d := Archive{Name: a.Prefix.String(), StartOffset: a.Start, EndOffset: a.End(), Segments: len(a.Entries), Time: log.Time(a.Time)}
	for i := range a.Entries {
		d.Bytes += a.Entries[i].Size
	}
	return d
}

// ArchiveName is the Name under which a store has, or would have, this partition.
func (p *Partition) ArchiveName() string { return p.latestView().home.String() }

// Archives lists the partitions in a store that have a label or a whole Name or, if
// name is empty, all of them.
func Archives(ctx context.Context, store tier.Store, name string) ([]Archive, error) {
	found, err := fetchArchives(ctx, store, name)
	var list []Archive
	for _, a := range found {
		list = append(list, describeArchive(a))
	}
	return list, opError("list", "archives", err)
}

var errNilStore = errors.New("the store is nil")

// fetchArchives returns those that it can read, also with an error.
func fetchArchives(ctx context.Context, store tier.Store, name string) ([]*cold.RemoteManifest, error) {
	if store == nil {
		return nil, errNilStore
	}
	if name = strings.TrimSuffix(name, "/"); name != "" {
		name += "/"
	}
	return cold.Store{Tier: store}.RemoteManifests(ctx, name, func(string) bool { return true })
}

// Restore makes a partition in dir, which must be empty or absent, from a store
// alone. It downloads no segment: open dir with the same store to read them.
//
// name is an Archive's Name, or its label if no other has that; empty stands for the
// name of dir. If there is no such archive, the error is ErrNotFound.
//
// The partition ends after the last segment that was uploaded, so later offsets are
// given out again. It has the settings and the cursors of that time, and an identity
// of its own: it never deletes the objects that it inherits, and Verify reports those
// that are gone. Records whose removal the store never heard of come back.
func Restore(ctx context.Context, store tier.Store, name, dir string) (Archive, error) {
	a, err := restore(ctx, store, name, dir)
	if err != nil {
		return Archive{}, opError("restore", dir, err)
	}
	return describeArchive(a), nil
}

func restore(ctx context.Context, store tier.Store, name, dir string) (a *cold.RemoteManifest, err error) {
	if dir, err = copyPath(dir); err != nil {
		return nil, err
	}
	if name == "" {
		name = cold.NewPrefix(dir, [16]byte{}).Label
	}
	found, err := fetchArchives(ctx, store, name)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, fmt.Errorf("the store has no partition named %q: %w", name, ErrNotFound)
	case len(found) > 1:
		var choices strings.Builder
		for _, a := range found {
			fmt.Fprintf(&choices, "\n  %v has offsets [%d, %d) as of %s", a.Prefix, a.Start, a.End(), log.Time(a.Time).UTC().Format(time.RFC3339))
		}
		return nil, fmt.Errorf("the store has %d partitions named %q; give the whole name of one:%s", len(found), name, &choices)
	}
	a = found[0]
	stored, err := decodeSettings(a.Prefix.String(), a.Settings)
	if err != nil {
		return nil, err
	}
	c := checkpoint{
		Start: a.Start, Mark: mark{a.End(), log.Position{Offset: a.End()}},
		FirstAppend: log.NoTime, LastWrite: a.LastWrite, DenseFrom: denseFrom(a.Entries), OwnFrom: min(a.OwnFrom, a.End()),
	}
	return a, makeCopy(dir, stored, func(to *segment.Dir) (copied, error) {
		active, err := to.Create(a.End(), 0)
		if err == nil {
			err = active.Close()
		}
		return copied{checkpoint: c, cursors: a.Cursors, label: a.Prefix.Label, inherited: a.Entries}, err
	})
}

// denseFrom returns an offset above which no gap in the entries ends.
func denseFrom(entries cold.Entries) (offset int64) {
	for i := range entries {
		if entries[i].Gaps {
			offset = entries[i].Next
		}
	}
	return offset
}

// Purge deletes from a store all that a partition uploaded, given its whole Name.
// Use it once the partition is closed for good, and no backup or restored copy needs
// the objects any more. If it is interrupted, run it again. If the store has nothing
// of that name, the error is ErrNotFound.
func Purge(ctx context.Context, store tier.Store, name string) error {
	home, ok := cold.ParsePrefix(name)
	switch {
	case store == nil:
		return opError("purge", name, errNilStore)
	case !ok:
		return opError("purge", name, fmt.Errorf("give the whole name of an archive, label/identity: %w", fs.ErrInvalid))
	}
	found := false
	err := cold.Store{Tier: store}.Purge(ctx, home, func() error { found = true; return nil })
	if err == nil && !found {
		err = fmt.Errorf("the store has nothing of that name: %w", ErrNotFound)
	}
	return opError("purge", name, err)
}
