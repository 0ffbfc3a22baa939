package repair

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// repairManifest makes the manifest, the checkpoint's start and its cold state agree with the
// local files and the store.
func (r *offline) repairManifest(ctx context.Context) error {
	c, path := &r.checkpoint, meta.ManifestPath(r.dir)
	_, _, cause := meta.ReadManifest(r.dir, c)
	if cause != nil && !errors.Is(cause, log.ErrCorrupt) {
		return cause
	}
	local, serial := cold.Recorded(path, c.ID)
	if serial > c.Cold.Serial {
		r.trust = min(r.trust, behind)
	}
	tiered := c.Cold.HasManifest() || r.files.Has(cold.ManifestName)
	firstExpected := r.files.LogCovering(c.Start)
	hasEvicted := c.Cold.LocalStart > c.Start
	if hasEvicted {
		firstExpected = c.Cold.LocalStart
	}
	mayHaveEvictedMore := r.trust == behind && !r.files.HasFile(firstExpected, segment.Log)
	needsStore := tiered && (r.trust == lost || mayHaveEvictedMore || cause != nil && hasEvicted)

	store, err := r.listStore(ctx)
	if err != nil && (needsStore || cause != nil && !errors.Is(err, cold.ErrNoStore)) {
		return errors.Join(cause, err)
	}
	storeIsLater := store.version.Number > c.Cold.Version
	if cause == nil && !needsStore && !storeIsLater && r.trust != lost {
		return nil
	}
	if err := r.fetchRemoteManifest(ctx, store); err != nil {
		return err
	}
	if storeIsLater && r.trust != lost {
		// The store may be ahead because another directory, of which this one is a copy, goes on
		// writing to it. Taking its objects over would then destroy that log.
		isOlderCheckpoint := r.trust == behind || cause != nil || !c.Cold.HasManifest()
		r.trust = behind
		if !isOlderCheckpoint || !r.hasAllOf(store.remote) {
			if cause == nil && !needsStore {
				return nil
			}
			return fmt.Errorf("%w: %w", log.ErrCorrupt, cold.ErrLaterState(store.prefix))
		}
	}
	if cause != nil {
		if err := r.quarantineFile(path, cause, ""); err != nil {
			return err
		}
	}
	return r.rebuildManifest(ctx, store, local, tiered)
}

// hasAllOf reports whether this directory could have published a remote manifest.
func (r *offline) hasAllOf(m *cold.RemoteManifest) bool {
	return m == nil || m.End() <= r.checkpoint.Synced.Offset && len(r.beforeContradiction(m.Entries)) == len(m.Entries)
}

// rebuildManifest finds the uploaded segments again. recorded is what the old manifest still shows.
func (r *offline) rebuildManifest(ctx context.Context, store *storeContents, recorded cold.Entries, tiered bool) error {
	c := &r.checkpoint
	localStart := r.files.LogAfter(-1, c.Synced.Segment)
	if r.trust == current {
		localStart = c.Cold.LocalStart
	} else if r.remoteKnowsStart(store, localStart) {
		c.Start = store.remote.Start
	}
	entries, err := r.chooseEntries(ctx, store, recorded, localStart)
	if err != nil {
		return err
	}
	if r.trust != current {
		if err := r.refuseStoreWithout(entries, store, recorded, localStart, tiered); err != nil {
			return err
		}
		first := localStart
		if len(entries) > 0 {
			first = min(first, entries[0].Base)
		}
		// Between a start that a file gives and the first segment, records are lost. But a
		// manifest cannot express that, and without such a file they may have been deleted.
		if noStartKnown := r.trust == lost && store.remote == nil; first > c.Start && (noStartKnown || len(entries) > 0) {
			r.startIsUnknown(c.Start, first)
			c.Start = first
		}
		if end := entries.End(c.Start); end > c.Synced.Offset || len(entries) > 0 && end > c.Synced.Segment {
			start := c.Start
			r.moveEnd(meta.SegmentStart(end))
			c.Start = start
		}
		localStart = entries.Below(localStart).End(0)
	}
	if !tiered && len(store.objects) == 0 && store.version.Number == 0 {
		return nil
	}

	for _, e := range slices.Concat(entries, recorded) {
		if r.trust != current {
			c.Epoch = max(c.Epoch, e.Epoch)
		}
	}
	if store.remote != nil && r.trust != current {
		c.Epoch = max(c.Epoch, store.remote.Epoch)
	}
	end := entries.End(localStart)
	c.GapFreeFrom = max(c.GapFreeFrom, entries.GapFreeFrom())
	// The serial number leaves a gap, so that the old checkpoint cannot be read with the new manifest.
	c.Cold = meta.ColdState{
		LocalStart: localStart, Published: end, Uploaded: end,
		Serial: c.Cold.Serial + int64(len(entries)) + 1, Version: max(c.Cold.Version, store.version.Number),
	}
	if len(entries) > 0 && !store.lists(entries[len(entries)-1]) {
		c.Cold.Published = localStart
	}
	if err := r.saveJournal(); err != nil {
		return err
	}
	if _, err := cold.WriteManifest(meta.ManifestPath(r.dir), store.prefix, c.Cold.Serial, entries); err != nil {
		return err
	}
	return r.lock.Sync()
}

// remoteKnowsStart reports whether the remote manifest has a later start than the checkpoint. One
// that lies beyond the first local segment may date from before a reset to a lower offset.
func (r *offline) remoteKnowsStart(store *storeContents, localStart int64) bool {
	c := &r.checkpoint
	if store.remote == nil {
		return false
	}
	hidesASegment := r.files.HasFile(localStart, segment.Log) && store.remote.Start >= r.files.LogAfter(localStart, c.Synced.Offset+1)
	return !hidesASegment && (store.version.Number > c.Cold.Version || store.remote.Start > c.Start)
}

// chooseEntries returns the uploaded segments from the best of three sources: the remote
// manifest, what is left of the local one, and the objects themselves.
func (r *offline) chooseEntries(ctx context.Context, store *storeContents, recorded cold.Entries, localStart int64) (cold.Entries, error) {
	start := r.checkpoint.Start
	reaches := func(entries cold.Entries) bool {
		fromStart := r.trust != current || len(entries) > 0 && entries[0].Base <= start
		return start >= localStart || fromStart && entries.End(0) >= localStart
	}
	var remote cold.Entries
	if store.remote != nil {
		remote = r.beforeContradiction(store.beforeReplaced(store.remote.Entries.From(start)))
	}
	recorded = r.beforeContradiction(store.beforeReplaced(store.fromFirstListed(recorded.From(start))))
	sources := []cold.Entries{remote, recorded}
	if store.remote == nil {
		sources = sources[1:]
	}
	for _, entries := range sources {
		if reaches(entries) && store.hasAll(entries.Below(localStart)) {
			return r.confirmed(entries, localStart), nil
		}
	}
	described, complete, err := r.describeObjects(ctx, store, localStart)
	if err != nil {
		return nil, err
	}
	if !complete { // a list with missing objects is then as good, and says what is lost
		if i := slices.IndexFunc(sources, reaches); i >= 0 {
			return r.confirmed(sources[i], localStart), nil
		}
	}
	if complete || r.trust == current && r.opts.TrustStore {
		return r.confirmed(described, localStart), nil
	} else if r.trust == current {
		return nil, sidefile.Corrupt(meta.ManifestPath(r.dir).String(), "this store has no copy of it, and lacks evicted segments; "+ownStoreOrTrust)
	}
	longest := slices.MaxFunc(sources, func(a, b cold.Entries) int { return len(a) - len(b) })
	if described.End(0) > longest.End(0) && len(store.objects) > 0 {
		longest = described
	}
	return r.confirmed(longest, localStart), nil
}

// refuseStoreWithout refuses a store that lacks the segment before the first local one, if that
// segment was evicted. It was then published first, so this is another store, or an old copy.
func (r *offline) refuseStoreWithout(entries cold.Entries, store *storeContents, recorded cold.Entries, localStart int64, tiered bool) error {
	unknownToStore := store.remote == nil && len(store.objects) == 0
	wasEvicted := recorded.Below(localStart).End(-1) == localStart
	endsEarly := entries.End(r.checkpoint.Start) < localStart && r.files.AllBases()[0] >= localStart
	neverHad := slices.ContainsFunc(entries.Below(localStart), func(e cold.Entry) bool { return !store.has(e) && !store.lists(e) })
	switch {
	case r.opts.TrustStore || r.checkpoint.Start >= localStart:
		return nil
	case unknownToStore && tiered:
		return sidefile.Corrupt(meta.CheckpointFile(r.dir).Path.String(), "this store knows nothing of the log; "+ownStoreOrTrust)
	case !unknownToStore && (neverHad || endsEarly || wasEvicted && entries.End(0) < localStart):
		return sidefile.Corrupt(store.prefix.String(), fmt.Sprintf("the store lacks segments below offset %d, so it may be an old copy; %s", localStart, ownStoreOrTrust))
	}
	return nil
}

// beforeContradiction returns the entries before the first that a truncation is known to have removed.
func (r *offline) beforeContradiction(entries cold.Entries) cold.Entries {
	c := &r.checkpoint
	for i, e := range entries {
		seal, isSealed := r.seals[e.Base]
		resealed := isSealed && seal != e.Info && seal.WrittenAt >= e.WrittenAt && (r.trust != current || e.Base >= c.Cold.LocalStart)
		remembered := r.trust == current && c.Epoch-e.Epoch <= uint64(len(c.TruncationPoints))
		truncated := remembered && e.Next > c.UnchangedBelow(e.Epoch)
		isActive := e.Next > c.Synced.Segment && (r.trust == current || r.files.HasFile(c.Synced.Segment, segment.Log))
		wasReset := r.trust == lost && r.overlapsLaterSegment(e)
		if resealed || truncated || isActive || wasReset {
			return entries[:i]
		}
	}
	return entries
}

// overlapsLaterSegment reports whether a sealed local segment with another base, written since, has
// some of e's offsets. That is how a reset that the store never learned of shows.
func (r *offline) overlapsLaterSegment(e cold.Entry) bool {
	for _, offset := range []int64{e.Base, e.Next - 1} {
		seal, isSealed := r.seals[r.files.LogCovering(offset)]
		if isSealed && seal.Base != e.Base && offset < seal.Next && seal.WrittenAt >= e.WrittenAt {
			return true
		}
	}
	return false
}

// confirmed returns the entries to keep. One is right if it or a later one matches its seal, since
// a truncation would have replaced that seal. The others may predate a truncation of which the
// store never learned. They are dropped where the local .log can be uploaded again, and are
// otherwise kept and reported.
func (r *offline) confirmed(entries cold.Entries, localStart int64) cold.Entries {
	c := &r.checkpoint
	firstFile := int64(math.MaxInt64)
	if bases := r.files.AllBases(); len(bases) > 0 {
		firstFile = bases[0]
	}
	keep, sure := 0, 0
	for i, e := range entries {
		wasEvicted := e.Base < localStart && (r.trust == current || e.Base < firstFile)
		neverTruncated := r.trust == current && e.Next <= c.UnchangedBelow(e.Epoch)
		if wasEvicted || neverTruncated || r.seals[e.Base] == e.Info {
			keep, sure = i+1, i+1
		} else if !r.files.HasFile(e.Base, segment.Log) {
			keep = i + 1
		}
	}
	if sure < keep {
		offsets := snapshot.Range{From: max(entries[sure].Base, c.Start), To: entries[keep-1].Next}
		r.report.unknown(meta.ManifestPath(r.dir).String(), offsets, "the store's records are used, but whether a truncation had removed them is unknown")
	}
	return entries[:keep]
}
