package tiering

import (
	"context"
	"errors"
	"time"

	"github.com/seglog/seglog/internal/cold"
)

// A listing finds every unused object and every missing one, but costs as much as the log is
// long. So a long log is listed only now and then, and after anything has gone wrong. In
// between, the Tierer deletes what it knows to be unused, and checks single objects.
const (
	// objectsPerRun is how many objects of a listing each run that changes something pays for.
	objectsPerRun = 64
	// listingInterval bounds the time between listings while runs change something.
	listingInterval = 24 * time.Hour
)

// sinceListing is what has happened in the store since garbage was last found by a listing.
type sinceListing struct {
	at          time.Time
	collections int
	// oldest is the oldest remote manifest in the store, and garbage what has become unused
	// since it was published. They hold unless Tierer.mustList is set.
	oldest  *cold.RemoteManifest
	garbage []string
}

// notePublishedLocked records what m makes unused. previous is the remote manifest before it,
// or nil if that is not known, and uploads the number of segments uploaded between the two.
func (t *Tierer) notePublishedLocked(m, previous *cold.RemoteManifest, uploads int64) {
	names, complete := m.Superseded(previous, uploads)
	if complete {
		t.unlisted.garbage = append(t.unlisted.garbage, names...)
	} else {
		t.mustList.Store(true)
	}
}

// canSkipListingLocked reports whether no listing is due, and single requests show that the
// store is as this Tierer left it and has the objects of entries.
func (t *Tierer) canSkipListingLocked(ctx context.Context, entries cold.Entries) (bool, error) {
	since, objects := &t.unlisted, len(t.snapshot().Uploaded)
	paidFor := max(since.collections+1, len(entries))*objectsPerRun >= objects
	overdue := t.engine.Now().Sub(since.at).Abs() >= listingInterval
	if t.mustList.Load() || t.published == nil || paidFor || overdue {
		return false, nil
	}
	unchanged, err := t.opts.Store.Unchanged(ctx, since.oldest, t.published, entries)
	if !unchanged {
		t.mustList.Store(true)
	}
	return unchanged, err
}

// collectGarbage publishes, and then deletes the objects that the remote manifest does not
// need. If it lists the store, it also reports evicted segments whose objects are missing.
// It needs runMu.
func (t *Tierer) collectGarbage(ctx context.Context) error {
	damage, err := t.deleteGarbage(ctx)
	if damage != nil {
		t.needsGC.Store(true)
		t.mustList.Store(true)
	}
	return errors.Join(err, damage)
}

func (t *Tierer) deleteGarbage(ctx context.Context) (damage, err error) {
	if err := t.Publish(ctx); err != nil {
		return nil, err
	}
	needed := t.needsGC.Swap(false)
	if !needed {
		return nil, nil
	}
	var garbage []string
	err = t.withStore(ctx, func() (err error) {
		garbage, damage, err = t.takeGarbageLocked(ctx)
		return err
	})
	for i := 0; err == nil && i < len(garbage); i++ {
		err = t.opts.Store.Delete(ctx, garbage[i])
	}
	if err != nil {
		t.needsGC.Store(true)
		t.mustList.Store(true)
	}
	return damage, err
}

// takeGarbageLocked returns the objects to delete. damage is as for compareLocked.
func (t *Tierer) takeGarbageLocked(ctx context.Context) (garbage []string, damage, err error) {
	skip, err := t.canSkipListingLocked(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	if since := t.unlisted; skip {
		t.unlisted = sinceListing{at: since.at, collections: since.collections + 1, oldest: t.published}
		return since.garbage, nil, nil
	}
	listing, damage, err := t.compareLocked(ctx)
	if err != nil || t.published == nil { // if it is nil, the next run publishes and collects
		return nil, damage, err
	}
	t.unlisted = sinceListing{at: t.engine.Now(), oldest: t.published}
	t.mustList.Store(false)
	t.listings++
	return t.published.Garbage(listing), damage, nil
}
