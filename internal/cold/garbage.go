package cold

import (
	"context"
	"path"
	"slices"
	"strings"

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
