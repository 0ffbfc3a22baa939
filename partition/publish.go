package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/tier"
)

// archiveVersion changes whenever a Restore would come out differently, but for
// the cursors, which move too often to be worth a request.
type archiveVersion struct {
	start, end, serial int64
	settings, note     string
}

// audit looks at the store before the first write to it.
func (p *Partition) audit(ctx context.Context) error {
	if err := p.cold.talk.enter(ctx); err != nil {
		return err
	}
	defer p.cold.talk.leave()
	if p.cold.audited {
		return nil
	}
	listing, _, err := p.inspect(ctx)
	if err == nil {
		err = p.recallNote(ctx, listing)
	}
	p.cold.audited = err == nil
	return err
}

// recallNote lets a topic's partition that is opened by itself go on saying whose it
// is. It needs cold.talk.
func (p *Partition) recallNote(ctx context.Context, listing []tier.Object) error {
	last, found := cold.LatestManifests(listing)[p.view.Load().home]
	if _, inTopic := p.opts.Tier.(cold.TopicStore); inTopic || !found {
		return nil
	}
	a, err := p.cold.store.Fetch(ctx, last)
	if err == nil {
		p.cold.note = a.TopicMetadata
	} else if errors.Is(err, ErrCorrupt) {
		return nil // an archive without the note is better than one that cannot be read
	}
	return err
}

// inspect lists the partition's objects, and compares them with the manifest. What
// is missing is uploaded again if it is still local, and otherwise is damage. An
// error means that the store must be left alone. It needs cold.talk, and no upload
// under way.
func (p *Partition) inspect(ctx context.Context) (listing []tier.Object, damage, err error) {
	home := p.view.Load().home
	if listing, err = p.cold.store.List(ctx, home.String()+"/"); err != nil {
		return nil, nil, err
	}
	edition := cold.LatestManifests(listing)[home].Number
	if edition == 0 && !p.cold.trusted {
		if err := p.checkInheritance(ctx); err != nil {
			return nil, nil, err
		}
	}
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	if err := p.writable(); err != nil {
		return nil, nil, err
	}
	v, marks := p.view.Load(), p.coldMarks()
	own := slices.DeleteFunc(slices.Clone(v.uploaded), func(e cold.Entry) bool { return e.Owner != home.ID })
	lacking, local := cold.Entries(own.Lacking(home.Label, listing)), v.segments[0].Base()
	switch {
	case edition > marks.Version:
		err = fmt.Errorf("the store has a later state of %v than this directory, which must be a copy of its files or an old snapshot; "+
			"use Restore for the later state, or Backup for a partition that goes on from this one", home)
	case p.cold.trusted:
	case len(own) > 0 && len(lacking) == len(own) && !own.AnyListed(home.Label, listing) && own[0].Base < marks.Published && (edition == 0 || own[0].Base < local):
		err = p.errOtherStore(own[0].Name(home.Label), own[0].Base)
	}
	if p.cold.disowned.Store(err != nil); err != nil {
		return nil, nil, err
	}
	if a := p.cold.published; a != nil && edition < a.Version {
		p.cold.published = nil
	}
	if again := lacking.From(local); len(again) > 0 {
		p.opts.Logger.Warn("the store has lost a segment, which will be uploaded again", "dir", p.dir.Path, "object", again[0].Name(home.Label))
		if err := p.rewindLocked(again[0].Base); err != nil {
			return nil, nil, err
		}
	}
	if lost := lacking.Below(local); len(lost) > 0 {
		damage = &CorruptError{
			Path: lost[0].Name(home.Label), Offset: lost[0].Base,
			Reason: fmt.Sprintf("the object is missing or of the wrong size (%d in all); put them back, or give them up with DeleteBefore or RepairOptions.Cold (repair --cold)", len(lost)),
		}
	}
	return listing, damage, nil
}

// checkInheritance keeps a backup or a restored copy from starting out in a store
// that knows nothing of the log it came from.
func (p *Partition) checkInheritance(ctx context.Context) error {
	v := p.view.Load()
	for _, e := range slices.Backward(v.uploaded) {
		if e.Owner == v.home.ID {
			continue
		}
		listing, err := p.cold.store.List(ctx, cold.Prefix{Label: v.home.Label, ID: e.Owner}.String()+"/")
		if err == nil && len(listing) == 0 {
			return p.errOtherStore(e.Name(v.home.Label), e.Base)
		}
		return err
	}
	return nil
}

func (p *Partition) errOtherStore(object string, offset int64) error {
	reason := "the store has none of this log's segments; check that this is the log's store, and that it is mounted"
	if p.cold.repairing {
		reason += "; if it really has lost them all, repair with RepairOptions.TrustTier (repair --trust-tier)"
	}
	return &CorruptError{Path: object, Offset: offset, Reason: reason}
}

// reinspect looks at the store again, so that no local copy is evicted on the word
// of an object that has gone. Damage is for collect to report.
func (p *Partition) reinspect(ctx context.Context) error {
	if p.evictable(p.clock(), 0) == 0 {
		return nil
	}
	return p.inspectNow(ctx)
}

// inspectNow is inspect for a caller that does not hold cold.talk.
func (p *Partition) inspectNow(ctx context.Context) error {
	if err := p.cold.talk.enter(ctx); err != nil {
		return err
	}
	defer p.cold.talk.leave()
	_, _, err := p.inspect(ctx)
	return err
}

// publish brings the store's archive up to date.
func (p *Partition) publish(ctx context.Context) (err error) {
	c := &p.cold
	defer func() {
		if err == nil || ctx.Err() == nil { // a caller that gave up says nothing of the store
			c.behind.Store(err != nil)
		}
	}()
	if err := p.audit(ctx); err != nil {
		return err
	}
	if err := c.talk.enter(ctx); err != nil {
		return err
	}
	defer c.talk.leave()
	a, version, err := p.nextArchive()
	if a == nil {
		return err
	}
	c.published = nil
	c.untidy.Store(true)
	if err := c.store.Publish(ctx, a); err != nil {
		return err
	}
	c.published, c.version = a, version

	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	marks, current := p.coldMarks(), p.view.Load().uploaded
	for _, e := range slices.Backward(a.Entries) {
		if same := current.From(e.Base); len(same) > 0 && same[0] == e { // the rest were truncated meanwhile
			marks.Published = e.Next
			break
		}
	}
	return p.commitColdLocked(marks, nil)
}

// nextArchive returns nil if the last is up to date.
func (p *Partition) nextArchive() (*cold.RemoteManifest, archiveVersion, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	v, marks := p.view.Load(), p.coldMarks()
	extras := cold.Extras{Settings: p.settings.current().stored.encode(), Cursors: p.cursors.all(), TopicMetadata: p.cold.note}
	if store, ok := p.opts.Tier.(cold.TopicStore); ok {
		extras.TopicMetadata = store.TopicMetadata()
	}
	version := archiveVersion{v.start, v.uploadedEnd(), marks.Serial, string(extras.Settings), string(extras.TopicMetadata)}
	if err := p.writable(); err != nil || p.cold.published != nil && version == p.cold.version {
		return nil, version, err
	}
	if p.cold.manifest.Size == 0 {
		if err := p.growManifestLocked(); err != nil {
			return nil, version, err
		}
	}
	marks.Version++
	if err := p.commitColdLocked(marks, nil); err != nil {
		return nil, version, err
	}
	a := &cold.RemoteManifest{Prefix: v.home, Entries: v.uploaded, Extras: extras}
	a.Facts = cold.Facts{Version: marks.Version, Start: v.start, Generation: v.history.generation, Time: p.now(), OwnFrom: p.ownFrom()}
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	a.LastWrite = p.tail.lastWrite
	return a, version, nil
}

// announceWithin bounds how long DeleteBefore and TruncateFrom wait for the store.
const announceWithin = 2 * time.Second

// announce tells the store at once that cold records were removed, so that a Restore
// cannot bring them back. If that fails, nobody waits again until Retain catches up.
func (p *Partition) announce() {
	if p.cold.behind.Load() {
		return
	}
	ctx, unbind := p.cold.source.Bind(context.Background())
	defer unbind()
	ctx, cancel := context.WithTimeout(ctx, announceWithin)
	defer cancel()
	if err := p.publish(ctx); err != nil {
		p.cold.behind.Store(true)
		p.warn("the store will hear of the removal in the next pass", err)
	}
}

// collect publishes, and then deletes the objects that the archive has no use for.
// It needs cold.pass.
func (p *Partition) collect(ctx context.Context) (err error) {
	c := &p.cold
	if err := p.publish(ctx); err != nil || !c.untidy.Swap(false) {
		return err
	}
	defer func() {
		if err != nil {
			c.untidy.Store(true)
		}
	}()
	if err := c.talk.enter(ctx); err != nil {
		return err
	}
	listing, damage, err := p.inspect(ctx)
	a := c.published
	c.talk.leave()
	if err != nil || a == nil { // without an archive, the next pass publishes and comes here again
		return errors.Join(err, damage)
	}
	for _, name := range a.Garbage(listing) {
		if err := c.store.Delete(ctx, name); err != nil {
			return errors.Join(err, damage)
		}
	}
	return damage
}
