package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/backup"
	"github.com/seglog/seglog/tier"
)

// Archive is what a store has of one partition: its uploaded segments, as the
// partition's latest manifest in the store lists them.
type Archive struct {
	// Name is "label/identity", and the prefix of the partition's objects. The label
	// is the name that its directory had when it was first given a store. In a name
	// with characters other than A-Z, a-z, 0-9, '.', '_' and '-', those become '_', and
	// a digest of the name is added.
	Name                   string
	StartOffset, EndOffset int64
	Segments               int
	Bytes                  int64
	// Time is the partition's clock when it uploaded that manifest.
	Time time.Time
}

func describeArchive(m *cold.RemoteManifest) Archive {
	a := Archive{Name: m.Prefix.String(), StartOffset: m.Start, EndOffset: m.End(), Segments: len(m.Entries), Time: log.Time(m.Time)}
	for i := range m.Entries {
		a.Bytes += m.Entries[i].Size
	}
	return a
}

// ArchiveName is the Name under which a store has, or would have, this partition.
func (p *Partition) ArchiveName() string { return p.latest().Prefix.String() }

// Archives lists the partitions in a store whose label, whole Name or first directory
// name is name or, if name is empty, all of them.
func Archives(ctx context.Context, store tier.Store, name string) ([]Archive, error) {
	found, err := findManifests(ctx, store, name, isLabelOrName(name))
	var list []Archive
	for _, m := range found {
		list = append(list, describeArchive(m))
	}
	return list, opError("list", "archives", err)
}

var errNilStore = errors.New("the store is nil")

// isLabelOrName reports whether name is written as the store writes labels and whole names.
var isLabelOrName = regexp.MustCompile(`^[\w.-]*(~[0-9a-f]{16})?(/.*)?$`).MatchString

// findManifests returns the remote manifests that it can read, also with an error. name is as
// in the store if asInStore is set, and otherwise that of a directory.
func findManifests(ctx context.Context, store tier.Store, name string, asInStore bool) ([]*cold.RemoteManifest, error) {
	switch store := store.(type) {
	case nil:
		return nil, errNilStore
	case cold.Prefetched:
		return []*cold.RemoteManifest{store.Manifest}, nil
	}
	if asInStore {
		return cold.Store{Tier: store}.Find(ctx, name)
	}
	return cold.Store{Tier: store}.FindNamed(ctx, name)
}

// Restore makes a partition in dir, which must be empty or absent, from a store
// alone. It downloads no segment: open dir with the same store to read them.
//
// name is an Archive's Name, or else its label or its directory's first name, if no other
// has that; empty stands for the name of dir. If there is no such archive, the
// error is ErrNotFound.
//
// The partition ends after the last segment that was uploaded, so the offsets after that
// are given out again. It has the settings and the cursors of that time, and an identity
// of its own: it never deletes the objects that it inherits, and Verify reports those
// that are gone. If the original removed records but could not update the store's
// manifest, the restored partition has those records.
func Restore(ctx context.Context, store tier.Store, name, dir string) (Archive, error) {
	m, err := restore(ctx, store, name, dir)
	if err != nil {
		return Archive{}, opError("restore", dir, err)
	}
	return describeArchive(m), nil
}

func restore(ctx context.Context, store tier.Store, name, dir string) (m *cold.RemoteManifest, err error) {
	if dir, err = copyPath(dir); err != nil {
		return nil, err
	}
	asInStore := name != "" && isLabelOrName(name)
	name = cmp.Or(name, vfs.At(dir).Base())
	found, err := findManifests(ctx, store, name, asInStore)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, fmt.Errorf("the store has no partition named %q: %w", name, ErrNotFound)
	case len(found) > 1:
		var choices strings.Builder
		for _, m := range found {
			fmt.Fprintf(&choices, "\n  %v has offsets [%d, %d) as of %s", m.Prefix, m.Start, m.End(), log.Time(m.Time).UTC().Format(time.RFC3339))
		}
		return nil, fmt.Errorf("the store has %d partitions named %q; give the whole name of one:%s", len(found), name, &choices)
	}
	return found[0], backup.Restore(found[0], dir)
}

// Purge deletes from a store all that a partition uploaded, given its whole Name.
// Use it once the partition is closed for good, and no backup or restored copy needs
// the objects any more. If it is interrupted, run it again. If the store has nothing
// of that name, the error is ErrNotFound.
func Purge(ctx context.Context, store tier.Store, name string) error {
	prefix, ok := cold.ParsePrefix(name)
	switch {
	case store == nil:
		return opError("purge", name, errNilStore)
	case !ok:
		return opError("purge", name, fmt.Errorf("give the whole name of an archive, label/identity: %w", fs.ErrInvalid))
	}
	found := false
	err := cold.Store{Tier: store}.Purge(ctx, prefix, func() error {
		found = true
		return nil
	})
	if err == nil && !found {
		err = fmt.Errorf("the store has nothing of that name: %w", ErrNotFound)
	}
	return opError("purge", name, err)
}
