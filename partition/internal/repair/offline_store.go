package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// findRemoteManifest returns the remote manifest of the partition with an identity, or nil.
// It lists the whole store, because the label may have been lost with the manifest.
func (r offline) findRemoteManifest(ctx context.Context, id [16]byte) (*cold.RemoteManifest, error) {
	listing, err := r.opts.Store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for prefix, version := range cold.LatestManifests(listing) {
		if prefix.ID == id {
			return r.opts.Store.Fetch(ctx, version)
		}
	}
	return nil, nil
}

// repairManifest rebuilds a lost manifest from the remote one. stored is the checkpoint in its
// file, and c the one in force, which differs while a truncation is pending.
func (r offline) repairManifest(ctx context.Context, stored, c meta.Checkpoint) error {
	_, _, cause := meta.ReadManifest(r.dir, &c)
	if !errors.Is(cause, log.ErrCorrupt) {
		return cause
	}
	prefix, entries := cold.NewPrefix(meta.Root(r.dir).String(), c.ID), cold.Entries(nil)
	if hasEvicted := c.Cold.LocalStart > c.Start; hasEvicted || r.opts.Store.Tier != nil {
		remote, err := r.findRemoteManifest(ctx, c.ID)
		if err != nil {
			return errors.Join(cause, err)
		}
		if remote != nil {
			valid := r.validEntries(remote, c.Cold.LocalStart, c.UnchangedBelow(remote.Epoch))
			prefix, entries = remote.Prefix, valid.Below(c.Cold.Uploaded).From(c.Start)
		}
		if !entries.Below(c.Cold.LocalStart).Cover(c.Start, c.Cold.LocalStart) {
			return fmt.Errorf("%w, and this store has no copy of it; give the log's own store, or make the backup or the restore again", cause)
		}
	}
	path := meta.ManifestPath(r.dir)
	if err := r.removeIfDamaged(path, cause); err != nil {
		return err
	}
	stored.Cold.ForgetFrom(entries.End(c.Cold.LocalStart))
	if err := r.lock.CreateCheckpoint(stored); err != nil {
		return err
	}
	_, err := cold.WriteManifest(path, prefix, c.Cold.Serial, entries)
	return err
}

// validEntries returns the entries of a remote manifest that no later truncation has made
// wrong. Those below localStart are valid. From there on, an entry is valid if it matches its
// segment's seal or, where there is no seal, if it lies below unchangedBelow.
func (r offline) validEntries(remote *cold.RemoteManifest, localStart, unchangedBelow int64) cold.Entries {
	dir, end := segment.Dir{Path: r.dir.Path, ID: remote.Prefix.ID}, localStart
	for _, e := range remote.Entries.From(localStart) {
		seg, err := dir.Sealed(e.Base)
		if err == nil && seg.Info() != e.Info {
			break
		}
		if err == nil || e.Next <= unchangedBelow {
			end = e.Next
		}
	}
	return remote.Entries.Below(end)
}

// recoverFromStore adds the uploaded segments to a checkpoint that was inferred from the local
// files, and writes a manifest to match.
func (r offline) recoverFromStore(ctx context.Context, l meta.Listing, c *meta.Checkpoint) error {
	path, hasManifest := meta.ManifestPath(r.dir), l.Has(cold.ManifestName)
	if !hasManifest && r.opts.Store.Tier == nil {
		return nil
	}
	if m, err := cold.OpenManifest(path); err == nil {
		c.ID = m.Prefix.ID
	} else if errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	remote, err := r.findRemoteManifest(ctx, c.ID)
	if err != nil {
		return err
	}
	localStart := l.Bases(segment.Log)[0]
	if remote == nil && hasManifest && localStart > 0 {
		return fmt.Errorf("the checkpoint is lost, and this store knows nothing of the log; give the log's own store, "+
			"make the backup or the restore again, or remove %s to discard the evicted segments: %w", path, log.ErrCorrupt)
	} else if remote == nil {
		return nil
	}
	// The segment before the first local one was published before it was evicted. If the remote
	// manifest does not know it, the store is an old copy.
	if below := cold.Recorded(path).Below(localStart); len(below) > 0 && !r.opts.TrustStore {
		last := below[len(below)-1]
		wasEvicted := last.Next == localStart && localStart > remote.Start
		if wasEvicted && !references(remote, last) {
			return errOldCopy(last, remote.Prefix.Label, "no remote manifest with this object")
		}
	}

	entries := r.validEntries(remote, localStart, 0)
	c.Epoch = remote.Epoch + 1
	c.Cold = meta.ColdState{Published: entries.End(0), Uploaded: entries.End(0), Serial: int64(len(entries)), Version: remote.Version}
	c.Start = max(c.Start, min(remote.Start, c.Synced.Offset))
	c.NoTransactionsFrom = min(c.NoTransactionsFrom, remote.NoTransactionsFrom)
	if evicted := entries.Below(localStart); len(evicted) > 0 {
		c.Start, c.Cold.LocalStart = remote.Start, evicted.End(0)
		c.GapFreeFrom = max(c.GapFreeFrom, evicted.GapFreeFrom())
	}
	if _, err := cold.WriteManifest(path, remote.Prefix, c.Cold.Serial, entries); err != nil {
		return err
	}
	return r.lock.Sync()
}
