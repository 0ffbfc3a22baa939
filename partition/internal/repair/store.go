package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/tier"
)

// storeContents is what the store has of one log.
type storeContents struct {
	prefix  cold.Prefix
	version cold.Version         // of the latest remote manifest, or zero
	remote  *cold.RemoteManifest // nil unless it was fetched, and is intact
	// objects has the log's own segments by base offset, the highest epoch first.
	objects map[int64][]storedSegment
	names   map[string]bool // of every segment, also those of the logs that this one was copied from
}

type storedSegment struct {
	tier.Object
	epoch uint64
}

// listStore returns empty contents with an error. If the manifest is lost, so is the label, and
// it lists the whole store.
func (r *offline) listStore(ctx context.Context) (*storeContents, error) {
	id, under := r.checkpoint.ID, ""
	s := &storeContents{prefix: cold.NewPrefix(meta.Root(r.dir).String(), id), objects: map[int64][]storedSegment{}, names: map[string]bool{}}
	if m, err := cold.OpenManifest(meta.ManifestPath(r.dir)); err == nil && m.Prefix.ID == id {
		s.prefix, under = m.Prefix, m.Prefix.Label+"/"
	}
	listing, err := r.opts.Store.List(ctx, under)
	if err != nil {
		return s, err
	}
	for _, o := range listing {
		e, prefix, ok := cold.ParseSegmentName(o.Name)
		if !ok || o.Unfinished {
			continue
		}
		s.names[o.Name] = true
		if prefix.ID == id {
			s.prefix = prefix
			s.objects[e.Base] = append(s.objects[e.Base], storedSegment{o, e.Epoch})
			slices.SortStableFunc(s.objects[e.Base], func(a, b storedSegment) int { return cmp.Compare(b.epoch, a.epoch) })
		}
	}
	for prefix, version := range cold.LatestManifests(listing) {
		if prefix.ID == id {
			s.prefix, s.version = prefix, version
		} else if prefix.Label == s.prefix.Label {
			r.startHint = fmt.Sprintf("; the store has %v, which may be this log, and which Restore (seglog restore) can read", prefix)
		}
	}
	return s, nil
}

func (r *offline) fetchRemoteManifest(ctx context.Context, s *storeContents) error {
	if s.version.Number == 0 {
		return nil
	}
	m, err := r.opts.Store.Fetch(ctx, s.version)
	if err != nil {
		return r.report.Note(err)
	}
	s.remote, r.remote = m, m
	return nil
}

func (s *storeContents) has(e cold.Entry) bool { return s.names[e.Name(s.prefix.Label)] }

func (s *storeContents) hasAll(entries cold.Entries) bool {
	return !slices.ContainsFunc(entries, func(e cold.Entry) bool { return !s.has(e) })
}

// lists reports whether the remote manifest has e.
func (s *storeContents) lists(e cold.Entry) bool {
	return s.remote != nil && slices.Contains(s.remote.Entries, e)
}

// fromFirstListed leaves out the oldest entries if their objects have been deleted.
func (s *storeContents) fromFirstListed(entries cold.Entries) cold.Entries {
	for len(entries) > 0 && !s.has(entries[0]) {
		entries = entries[1:]
	}
	return entries
}

// beforeReplaced returns the entries before the first that was uploaded again in a later epoch.
func (s *storeContents) beforeReplaced(entries cold.Entries) cold.Entries {
	for i, e := range entries {
		if same := s.objects[e.Base]; len(same) > 0 && same[0].epoch > e.Epoch && e.Owner == s.prefix.ID {
			return entries[:i]
		}
	}
	return entries
}

// describeObjects downloads the log's objects below end, and works out their entries. complete
// means that none is missing. An entry with no object stands in for each one that is.
func (r *offline) describeObjects(ctx context.Context, s *storeContents, end int64) (entries cold.Entries, complete bool, err error) {
	c := &r.checkpoint
	bases := slices.DeleteFunc(slices.Sorted(maps.Keys(s.objects)), func(base int64) bool { return base >= end })
	for len(bases) > 1 && bases[1] <= c.Start {
		bases = bases[1:]
	}
	complete = true
	fillUpTo := func(base int64) {
		from := entries.End(c.Start)
		if from >= base || len(entries) == 0 && r.trust != current {
			return
		}
		missing := cold.Entry{Owner: c.ID}
		missing.Base, missing.Next, missing.WrittenAt = from, base, c.LastWrite
		entries, complete = append(entries, missing), false
		r.opts.Cold = append(r.opts.Cold, snapshot.Range{From: from, To: base})
	}
	for _, base := range bases {
		if base < entries.End(0) { // a truncation left it behind
			continue
		}
		e, intact, err := r.opts.Store.Describe(ctx, s.objects[base][0].Object)
		if errors.Is(err, log.ErrCorrupt) || err == nil && (e.Next <= max(base, c.Start) || e.Next > end) {
			continue
		} else if err != nil {
			return nil, false, err
		}
		if !intact {
			r.opts.Cold = append(r.opts.Cold, snapshot.Range{From: e.Base, To: e.Next})
		}
		fillUpTo(base)
		e.WrittenAt = c.LastWrite // too late, which can only make retention keep it longer
		entries = append(entries, e)
	}
	fillUpTo(end)
	return entries, complete && len(entries) > 0, nil
}
