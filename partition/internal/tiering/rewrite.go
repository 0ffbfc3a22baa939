package tiering

import (
	"context"
	"fmt"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/segment"
)

// These methods let compaction and erasure rewrite segments that are in the store. A rewritten
// segment is uploaded under a new name, and its old objects become garbage.

// asRun calls f in place of a retention run, so that no upload overlaps a garbage collection.
func (t *Tierer) asRun(caller context.Context, f func(context.Context) error) error {
	ctx, cancel := t.reads.Bind(caller)
	defer cancel()
	if err := t.runMu.Lock(ctx); err != nil {
		return t.unlessClosed(err)
	}
	defer t.runMu.Unlock()
	return t.unlessClosed(f(ctx))
}

// UploadSealed uploads and publishes the sealed segments.
func (t *Tierer) UploadSealed(ctx context.Context) error {
	return t.asRun(ctx, func(ctx context.Context) error {
		if _, _, err := t.uploadBacklog(ctx); err != nil {
			return err
		}
		return t.Publish(ctx)
	})
}

// Replace uploads seg if the segments that it replaces are in the store, and then calls commit
// with its entry, or with nil.
func (t *Tierer) Replace(ctx context.Context, seg *segment.Segment, commit func(*cold.Entry) error) error {
	return t.asRun(ctx, func(ctx context.Context) error {
		s := t.snapshot()
		if seg.Base() >= s.Uploaded.End(0) {
			return commit(nil)
		}
		if err := t.ValidateOnce(ctx); err != nil {
			return err
		}
		image, err := seg.Image(ctx)
		if err != nil {
			return err
		}
		t.needsGC.Store(true)
		t.mustList.Store(true)
		entry, err := t.opts.Store.Upload(ctx, s.Prefix, s.Epoch.Number, image, false)
		if err != nil {
			return err
		}
		return commit(&entry)
	})
}

// DeleteUnused publishes, and deletes every object of this log's that it no longer needs.
func (t *Tierer) DeleteUnused(ctx context.Context) error {
	return t.asRun(ctx, func(ctx context.Context) error {
		t.needsGC.Store(true)
		t.mustList.Store(true)
		before := t.listings
		_, err := t.deleteGarbage(ctx) // the rewrite has reported any missing object
		if err == nil && t.listings == before {
			return fmt.Errorf("%w: the store's manifest changed before the unused objects were deleted", errs.ErrUnavailable)
		}
		return err
	})
}
