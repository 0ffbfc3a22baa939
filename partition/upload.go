package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// retainTiered is a pass over a partition that has a store. Trouble with the store
// is reported, and stops nothing that can be done without it.
func (p *Partition) retainTiered(caller context.Context) (retention.Result, error) {
	ctx, cancel := p.cold.source.Bind(caller)
	defer cancel()
	if err := p.cold.pass.enter(ctx); err != nil {
		return retention.Result{}, p.unlessClosed(err)
	}
	defer p.cold.pass.leave()
	if err := p.mayRetain(caller); err != nil {
		return retention.Result{}, err
	}
	// So that this pass uploads it. If a full disk refuses the roll, retain tries
	// again once uploads have freed some, and reports it.
	_ = p.rollIfDue(p.clock())
	if err := p.flush(sealRolled); err != nil {
		return retention.Result{}, err
	}
	uploaded, evicted, storeErr := p.uploadBacklog(ctx)
	// One outage is waited for once, and reported once.
	ask := func(request func(context.Context) error) {
		if !errors.Is(storeErr, ErrUnavailable) {
			storeErr = cmp.Or(storeErr, request(ctx))
		}
	}
	// What was uploaded is published first, so that this pass can evict it.
	if marks := p.coldMarks(); marks.Published < marks.End && marks.End > p.view.Load().start {
		ask(p.publish)
	}
	ask(p.reinspect)
	if ctx.Err() != nil {
		caller = context.WithoutCancel(caller) // a store that hangs must not keep the disk from being freed
	}
	result, err := p.retain(caller, 0)
	result.Uploaded, result.Evicted = uploaded, result.Evicted+evicted
	ask(p.collect)
	return result, p.unlessClosed(errors.Join(storeErr, err))
}

// unlessClosed names the cause of a failure that Close brought about.
func (p *Partition) unlessClosed(err error) error {
	if err != nil && p.view.Load().closed {
		return ErrClosed
	}
	return err
}

// uploadBacklog uploads the segments that are sealed now, oldest first. It evicts
// as it goes, so that a long backlog frees the disk from the beginning.
func (p *Partition) uploadBacklog(ctx context.Context) (uploaded, evicted int, err error) {
	if err := p.audit(ctx); err != nil {
		return 0, 0, err
	}
	var unpublished int64
	for until := p.view.Load().active().Base(); ; {
		v := p.view.Load()
		seg := v.segments[v.find(v.uploadedEnd())]
		if seg.Base() >= until || !seg.Finished() {
			return uploaded, evicted, nil
		}
		if unpublished > 16*cold.RemoteManifestBytes(len(v.uploaded))+4<<20 { // so archives add little to the traffic
			if err := p.publish(ctx); err != nil {
				return uploaded, evicted, err
			}
			if err := p.reinspect(ctx); err != nil {
				return uploaded, evicted, err
			}
			n, err := p.evict(0)
			if evicted, unpublished = evicted+n, 0; err != nil {
				return uploaded, evicted, err
			}
			if p.view.Load().uploadedEnd() < v.uploadedEnd() {
				return uploaded, evicted, nil // the store lost a segment, and the next pass starts there
			}
		}
		switch err := p.upload(ctx, v, seg); {
		case err == nil:
			uploaded, unpublished = uploaded+1, unpublished+seg.End().Byte
		case p.view.Load().holds(seg):
			return uploaded, evicted, err
		}
	}
}

// holds reports whether a local segment is still part of the log.
func (v *view) holds(seg *segment.Segment) bool {
	return v.segments[v.find(seg.Base())] == seg && seg.End().Offset > v.start
}

func (p *Partition) upload(ctx context.Context, v *view, seg *segment.Segment) error {
	p.upkeep.mu.Lock()
	err := p.writable()
	if err == nil {
		err = p.growManifestLocked()
	}
	p.upkeep.mu.Unlock()
	if err != nil {
		return err
	}
	image, err := seg.Image(ctx)
	if errors.Is(err, ErrCorrupt) {
		return fmt.Errorf("%w; uploads wait until the segment is restored, repaired or expired", err)
	} else if err != nil {
		return err
	}
	p.cold.untidy.Store(true)
	entry, err := p.cold.store.Upload(ctx, v.home, v.history.generation, image)
	if err != nil {
		return err
	}
	return p.record(seg, entry)
}

var errSegmentGone = errors.New("the segment left the log while it was being uploaded")

func (p *Partition) record(seg *segment.Segment, entry cold.Entry) error {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	if err := p.writable(); err != nil {
		return err
	}
	if !p.view.Load().holds(seg) {
		return errSegmentGone
	}
	marks := p.coldMarks()
	if err := p.cold.manifest.Add(marks.Serial, &entry); err != nil {
		return err
	}
	marks.Serial, marks.End = marks.Serial+1, entry.Next
	return p.commitColdLocked(marks, func(v *view) { v.uploaded = append(v.uploaded, entry) })
}
