package tiering

import (
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// uploadBacklog uploads the segments that are sealed now, oldest first. It evicts as it
// goes, so that a long backlog starts to free the disk early.
func (t *Tierer) uploadBacklog(ctx context.Context) (uploaded, evicted int, err error) {
	until := t.snapshot().Active().Base()
	if t.opts.BeforeUploads != nil {
		t.opts.BeforeUploads(ctx)
	}
	if err := t.ValidateOnce(ctx); err != nil {
		return 0, 0, err
	}
	if err := t.recheckDamaged(ctx); err != nil {
		return 0, 0, err
	}
	var unpublishedBytes int64
	for {
		s := t.snapshot()
		seg := s.Segments[s.Find(s.UploadedEnd())]
		if seg.Base() >= until || !seg.Finished() {
			return uploaded, evicted, nil
		}
		// Publishing only this often keeps remote manifests a small part of the traffic.
		if unpublishedBytes > 16*cold.RemoteManifestBytes(len(s.Uploaded))+4<<20 {
			n, err := t.publishAndEvict(ctx)
			evicted += n
			unpublishedBytes = 0
			storeLostSegment := t.snapshot().UploadedEnd() < s.UploadedEnd() // the next run starts there
			if err != nil || storeLostSegment {
				return uploaded, evicted, err
			}
		}
		err := t.upload(ctx, s, seg)
		if err == nil {
			uploaded++
			unpublishedBytes += seg.End().Byte
		} else if t.snapshot().Contains(seg) {
			return uploaded, evicted, err
		}
	}
}

func (t *Tierer) publishAndEvict(ctx context.Context) (evicted int, err error) {
	if err := t.Publish(ctx); err != nil {
		return 0, err
	}
	if err := t.validateForEviction(ctx); err != nil {
		return 0, err
	}
	return t.engine.Evict()
}

func (t *Tierer) upload(ctx context.Context, s *snapshot.Snapshot, seg *segment.Segment) error {
	if err := t.engine.Edit((*engine.Tx).ReserveManifestEntry); err != nil {
		return err
	}
	image, err := seg.Image(ctx)
	damage, isDamaged := errors.AsType[*log.CorruptError](err)
	if isDamaged {
		// Segments leave in order, so this one must not keep the sound ones after it on the disk.
		image, err = seg.DamagedImage()
	}
	if errors.Is(err, log.ErrCorrupt) {
		return fmt.Errorf("%w; uploads wait until the segment is restored, repaired or expired", err)
	} else if err != nil {
		return err
	}
	t.needsGC.Store(true)
	entry, err := t.opts.Store.Upload(ctx, s.Prefix, s.Epoch.Number, image, isDamaged)
	if err == nil {
		err = t.engine.Edit(func(tx *engine.Tx) error { return tx.AddUpload(seg, entry) })
	}
	if err != nil {
		t.mustList.Store(true)
	} else if isDamaged {
		t.noteDamage(damage)
	}
	return err
}

// recheckDamaged looks at the local segments that were uploaded with damage. If a good copy of
// one has been put back, it is uploaded again.
func (t *Tierer) recheckDamaged(ctx context.Context) error {
	s := t.snapshot()
	for _, e := range s.Uploaded.From(s.LocalBase()) {
		if !e.WasDamaged() {
			continue
		}
		_, err := s.Segments[s.Find(e.Base)].Image(ctx)
		if damage, ok := errors.AsType[*log.CorruptError](err); ok {
			t.noteDamage(damage)
			continue
		} else if err != nil {
			return err
		}
		return t.engine.Edit(func(tx *engine.Tx) error {
			if now := tx.Snapshot(); now.Epoch != s.Epoch || now.LocalBase() > e.Base {
				return nil
			}
			return tx.ForgetUploadsFrom(e.Base)
		})
	}
	return nil
}

func (t *Tierer) noteDamage(damage *log.CorruptError) {
	t.damage = fmt.Errorf("%w; the segment is uploaded as it is, so that later ones can leave the disk; "+
		"put back a good copy of it, or repair the log with its store (repair --cold)", damage)
}
