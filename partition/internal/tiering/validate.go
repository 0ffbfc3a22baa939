package tiering

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/tier"
)

// ValidateOnce is Validate, unless the store has been validated before. It comes before the
// first write to the store.
func (t *Tierer) ValidateOnce(ctx context.Context) error {
	return t.withStore(ctx, func() error {
		if t.validated {
			return nil
		}
		listing, _, err := t.compareLocked(ctx)
		if err == nil {
			err = t.loadTopicMetadataLocked(ctx, listing)
		}
		t.validated = err == nil
		return err
	})
}

// Validated reports whether ValidateOnce has succeeded. No other call may be under way.
func (t *Tierer) Validated() bool { return t.validated }

// Validate checks that the store is this partition's own, and forgets the uploads of local
// segments that it has lost. No upload may be under way.
func (t *Tierer) Validate(ctx context.Context) error {
	return t.withStore(ctx, func() error {
		_, _, err := t.compareLocked(ctx)
		return err
	})
}

// validateForEviction validates the store if an eviction is due, so that no local copy is
// evicted after its object has gone missing.
func (t *Tierer) validateForEviction(ctx context.Context) error {
	n := t.engine.Evictable()
	if n == 0 {
		return nil
	}
	return t.withStore(ctx, func() error {
		s := t.snapshot()
		local := s.Uploaded.From(s.LocalBase())
		skip, err := t.canSkipListingLocked(ctx, local[:min(n, len(local))])
		if !skip && err == nil {
			_, _, err = t.compareLocked(ctx)
		}
		if err != nil {
			t.mustList.Store(true)
		}
		return err
	})
}

// pauseEvictionIfReplaced keeps the local copies if another directory has taken the place of
// the store, whose objects may be gone. The next validation that succeeds ends the pause.
func (t *Tierer) pauseEvictionIfReplaced(storeErr error) {
	if errors.Is(storeErr, vfs.ErrReplaced) {
		t.mustList.Store(true)
		_ = t.engine.Edit(func(tx *engine.Tx) error { // a log that cannot be edited evicts nothing
			tx.PauseEviction(true)
			return nil
		})
	}
}

// loadTopicMetadataLocked serves a topic's partition that is opened by itself. Its remote
// manifests must go on naming the topic, or the topic could not be restored.
func (t *Tierer) loadTopicMetadataLocked(ctx context.Context, listing []tier.Object) error {
	version, found := cold.LatestManifests(listing)[t.snapshot().Prefix]
	if t.opts.TopicMetadata != nil || !found {
		return nil
	}
	m, err := t.opts.Store.Fetch(ctx, version)
	if err == nil {
		t.topicMetadata = m.TopicMetadata
	} else if errors.Is(err, log.ErrCorrupt) {
		return nil // a remote manifest without the metadata is better than one that cannot be read
	}
	return err
}

// compareLocked lists the partition's objects, and compares them with the manifest. A segment
// whose object is missing is uploaded again if it is still local. If it is evicted, that is
// returned as damage. After an error, the store must be left alone.
func (t *Tierer) compareLocked(ctx context.Context) (listing []tier.Object, damage, err error) {
	prefix := t.snapshot().Prefix
	if listing, err = t.opts.Store.List(ctx, prefix.String()+"/"); err != nil {
		return nil, nil, err
	}
	version := cold.LatestManifests(listing)[prefix].Number
	if version == 0 && !t.opts.TrustStore {
		if err := t.checkInherited(ctx); err != nil {
			return nil, nil, err
		}
	}
	var lost cold.Entries
	err = t.engine.Edit(func(tx *engine.Tx) error {
		s := tx.Snapshot()
		own := slices.DeleteFunc(slices.Clone(s.Uploaded), func(e cold.Entry) bool { return e.Owner != prefix.ID })
		mismatch := t.mismatch(tx, own, listing, version)
		tx.PauseEviction(mismatch != nil)
		if mismatch != nil {
			return mismatch
		}
		if t.published != nil && version < t.published.Version {
			t.published = nil
		}
		missing := own.MissingFrom(prefix.Label, listing)
		lost = missing.Below(s.LocalBase())
		stillLocal := missing.From(s.LocalBase())
		if len(stillLocal) == 0 {
			return nil
		}
		t.opts.Logger.Warn("the store has lost a segment, which will be uploaded again", "dir", meta.Root(t.opts.Dir).String(), "object", stillLocal[0].Name(prefix.Label))
		if t.opts.KeepLostUploads {
			return nil
		}
		return tx.ForgetUploadsFrom(stillLocal[0].Base)
	})
	if err != nil || len(lost) == 0 {
		return listing, nil, err
	}
	return listing, &log.CorruptError{
		Path: lost[0].Name(prefix.Label), Offset: lost[0].Base,
		Reason: fmt.Sprintf("the object is missing or of the wrong size (%d in all); put them back, "+
			"or discard them with DeleteBefore or RepairOptions.Cold (repair --cold)", len(lost)),
	}, nil
}

// mismatch returns an error if the store belongs to another log, or to another copy of this
// one. own is the objects that this partition uploaded, and version that of the latest remote
// manifest in the listing, or 0.
func (t *Tierer) mismatch(tx *engine.Tx, own cold.Entries, listing []tier.Object, version int64) error {
	s, state := tx.Snapshot(), tx.Cold()
	if version > state.Version {
		return cold.ErrLaterState(s.Prefix)
	}
	if t.opts.TrustStore || len(own) == 0 || own.AnyListed(s.Prefix.Label, listing) {
		return nil
	}
	// The store has none of the objects. If it has a remote manifest and every segment is
	// still local, they can be uploaded again.
	wasPublished := own[0].Base < state.Published
	canUploadAgain := version > 0 && own[0].Base >= s.LocalBase()
	if wasPublished && !canUploadAgain {
		return t.errOtherStore(own[0], s.Prefix.Label)
	}
	return nil
}

// checkInherited keeps a backup or a restored copy from starting out in a store that has
// nothing of the log that it came from.
func (t *Tierer) checkInherited(ctx context.Context) error {
	s := t.snapshot()
	for _, e := range slices.Backward(s.Uploaded) {
		if e.Owner == s.Prefix.ID {
			continue
		}
		listing, err := t.opts.Store.List(ctx, cold.Prefix{Label: s.Prefix.Label, ID: e.Owner}.String()+"/")
		if err == nil && len(listing) == 0 {
			return t.errOtherStore(e, s.Prefix.Label)
		}
		return err
	}
	return nil
}

func (t *Tierer) errOtherStore(e cold.Entry, label string) error {
	const reason = "the store has none of this log's segments; check that this is the log's store, and that it is mounted"
	return &log.CorruptError{Path: e.Name(label), Offset: e.Base, Reason: reason + t.opts.MismatchHint}
}
