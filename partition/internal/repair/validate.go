package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
)

// A store that lacks an object may be the wrong store, or an old copy of the right one. These
// checks come before a repair counts the object as lost.

// confirmMissing looks in the store's listing for the objects that it did not serve. None of
// their bytes can be quarantined, and a later retention run would delete any that was there
// after all.
func (r *online) confirmMissing(ctx context.Context, objects ...*object) error {
	missing := slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return !o.missing() })
	if len(missing) == 0 {
		return nil
	}
	manifests, err := r.relatedManifests(ctx)
	if err != nil {
		return err
	}
	label := r.snapshot().Prefix.Label
	for _, o := range missing {
		if err := r.checkStoreOnceHad(o.entry, manifests); err != nil {
			return err
		}
		name := o.entry.Name(label)
		listing, err := r.opts.Store.List(ctx, name)
		if err != nil {
			return err
		}
		if (cold.Entries{o.entry}).AnyListed(label, listing) {
			return fmt.Errorf("%w: the cold store lists %s, but does not serve it; if that lasts, delete the object and repair again", errs.ErrUnavailable, name)
		}
	}
	return nil
}

// checkStoreOnceHad refuses a store that lacks a published object, unless one of its remote
// manifests shows that it once had the object.
func (r *online) checkStoreOnceHad(e cold.Entry, manifests []*cold.RemoteManifest) error {
	wasPublished := e.Base < r.engine.Checkpoint().Cold.Published
	referenced := slices.ContainsFunc(manifests, func(m *cold.RemoteManifest) bool { return references(m, e) })
	if r.opts.TrustStore || !wasPublished || referenced {
		return nil
	}
	return errOldCopy(e, r.snapshot().Prefix.Label, "neither this object nor a remote manifest with it")
}

// references reports whether a remote manifest lists an object, or is that of the object's
// owner, which has since dropped it.
func references(m *cold.RemoteManifest, e cold.Entry) bool {
	dropped := m.Prefix.ID == e.Owner && e.Next <= m.Start
	return dropped || slices.Contains(m.Entries, e)
}

const ownStoreOrTrust = "give the log's own store or, if this is all that is left of it, repair with RepairOptions.TrustTier (repair --trust-tier)"

func errOldCopy(e cold.Entry, label, has string) error {
	return &log.CorruptError{Path: e.Name(label), Offset: e.Base, Reason: "the store has " + has + ", so it may be an old copy; " + ownStoreOrTrust}
}

// refuseOldCopy comes before a repair's first write to the store. A remote manifest published
// in an old copy would list objects that the copy never had, and they would then count as lost.
func (r *online) refuseOldCopy(ctx context.Context) error {
	if r.storeIsCurrent {
		return nil
	}
	s := r.snapshot()
	listing, err := r.opts.Store.List(ctx, s.Prefix.Label+"/")
	if err != nil {
		return err
	}
	if missing := s.Uploaded.MissingFrom(s.Prefix.Label, listing); len(missing) > 0 {
		manifests, err := r.relatedManifests(ctx)
		if err != nil {
			return err
		}
		for _, e := range missing {
			err := r.checkStoreOnceHad(e, manifests)
			if err != nil && !(cold.Entries{e}).AnyListed(s.Prefix.Label, listing) { // if listed, it only has the wrong size
				return err
			}
		}
	}
	r.storeIsCurrent = true
	return nil
}

// relatedManifests returns the readable remote manifests of this partition, of those that it
// was copied from, and of its copies. It first validates the store again, in case its volume
// has been unmounted.
func (r *online) relatedManifests(ctx context.Context) ([]*cold.RemoteManifest, error) {
	if err := r.tierer.Validate(ctx); err != nil {
		return nil, err
	}
	manifests, err := r.opts.Store.Find(ctx, r.snapshot().Prefix.Label)
	if errors.Is(err, log.ErrCorrupt) && !errors.Is(err, errs.ErrUnavailable) {
		err = nil
	}
	return manifests, err
}
