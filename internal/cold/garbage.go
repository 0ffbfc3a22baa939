package cold

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/tier"
)

// Garbage returns the objects under m's prefix that m does not need: older remote manifests,
// and segments that m does not list. The caller must know that no upload is under way, and
// that none has finished since m was made.
func (m *RemoteManifest) Garbage(listing []tier.Object) (names []string) {
	live := make(map[string]bool, len(m.Entries))
	for i := range m.Entries {
		live[m.Entries[i].Name(m.Prefix.Label)] = true
	}
	for _, o := range listing {
		_, version, isManifest := parseManifestName(o.Name)
		oldManifest := isManifest && version < m.Version
		unlistedSegment := strings.HasSuffix(o.Name, segmentSuffix) && !live[o.Name]
		if path.Dir(o.Name) == m.Prefix.String() && (oldManifest || unlistedSegment) {
			names = append(names, o.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Superseded returns the objects that were needed by the remote manifest before m, and are
// not by m. uploads is the number of segments uploaded between the two. complete is false
// unless previous is known, and the log has only grown by those and lost its oldest segments.
func (m *RemoteManifest) Superseded(previous *RemoteManifest, uploads int64) (names []string, complete bool) {
	if previous == nil || previous.Epoch != m.Epoch {
		return nil, false
	}
	dropped := previous.Entries.Below(m.Start)
	if len(m.Entries) != len(previous.Entries)-len(dropped)+int(uploads) {
		return nil, false
	}
	for i := range dropped {
		if dropped[i].Owner == m.Prefix.ID {
			names = append(names, dropped[i].Name(m.Prefix.Label))
		}
	}
	return append(names, previous.name()), true
}

// Unchanged reports, without a listing, whether the store looks as a partition left it: it has
// the oldest and the latest of the partition's remote manifests, no next one, and the objects that
// the partition uploaded for entries, at their right sizes. Another copy of the partition
// would have added a later remote manifest, or deleted the oldest.
func (s Store) Unchanged(ctx context.Context, oldest, latest *RemoteManifest, entries Entries) (bool, error) {
	const absent = -1
	// A check reads two bytes of an object from byte at, and expects to get want of them.
	type check struct {
		name string
		at   int64
		want int
	}
	next := RemoteManifest{Prefix: latest.Prefix, RemoteHeader: RemoteHeader{Version: latest.Version + 1}}
	checks := []check{{oldest.name(), 0, 2}, {next.name(), 0, absent}}
	if latest.Version != oldest.Version {
		checks = append(checks, check{latest.name(), 0, 2})
	}
	for i := range entries {
		if e := &entries[i]; e.Owner == latest.Prefix.ID {
			checks = append(checks, check{e.Name(latest.Prefix.Label), max(e.Bytes()-1, 0), int(min(e.Bytes(), 1))})
		}
	}
	for _, c := range checks {
		n, err := s.ReadAt(ctx, c.name, -1, make([]byte, 2), c.at)
		if errors.Is(err, log.ErrCorrupt) {
			n, err = absent, nil
		}
		if err != nil || n != c.want {
			return false, err
		}
	}
	return true, nil
}

// MissingFrom returns the entries whose objects a listing lacks, or has with the wrong size.
func (es Entries) MissingFrom(label string, listing []tier.Object) (missing Entries) {
	sizes := make(map[string]int64, len(listing))
	for _, o := range listing {
		if !o.Unfinished {
			sizes[o.Name] = o.Size
		}
	}
	for _, e := range es {
		if size, ok := sizes[e.Name(label)]; !ok || size != e.Bytes() {
			missing = append(missing, e)
		}
	}
	return missing
}

// AnyListed reports whether a listing has the object of any entry, of whatever size.
func (es Entries) AnyListed(label string, listing []tier.Object) bool {
	names := make(map[string]bool, len(es))
	for i := range es {
		names[es[i].Name(label)] = true
	}
	return slices.ContainsFunc(listing, func(o tier.Object) bool { return names[o.Name] && !o.Unfinished })
}

// Purge deletes every object under a prefix. The remote manifests go first, oldest first,
// so that after an interruption a restore gives either the latest state or nothing. Purge
// calls beforeLast when one object is left, and so never for a prefix that is empty.
func (s Store) Purge(ctx context.Context, prefix Prefix, beforeLast func() error) error {
	listing, err := s.List(ctx, prefix.String()+"/")
	slices.SortFunc(listing, func(a, b tier.Object) int { return strings.Compare(a.Name, b.Name) })
	var names []string
	for _, suffix := range []string{manifestSuffix, segmentSuffix} {
		for _, o := range listing {
			if strings.HasSuffix(o.Name, suffix) {
				names = append(names, o.Name)
			}
		}
	}
	names = slices.Compact(names)
	for i, name := range names {
		if err == nil && i == len(names)-1 {
			err = beforeLast()
		}
		if err == nil {
			err = s.Delete(ctx, name)
		}
	}
	return err
}
