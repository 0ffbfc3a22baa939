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
	_, _, err := p.inspect(ctx)
	p.cold.audited = err == nil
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
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	if err := p.writable(); err != nil {
		return nil, nil, err
	}
	edition := cold.Editions(listing)[home].Number
	if edition > p.coldMarks().Edition {
		return nil, nil, fmt.Errorf("the store has a later state of %v than this directory, which must be a copy of its files or an old snapshot; "+
			"use Restore for the later state, or Backup for a partition that goes on from this one", home)
	}
	if a := p.cold.published; a != nil && edition < a.Edition {
		p.cold.published = nil
	}
	v := p.view.Load()
	lacking := slices.DeleteFunc(v.uploaded.Lacking(home.Label, listing), func(e cold.Entry) bool { return e.Owner != home.ID })
	if i := slices.IndexFunc(lacking, func(e cold.Entry) bool { return e.Base >= v.segments[0].Base() }); i >= 0 {
		p.opts.Logger.Warn("the store has lost a segment, which will be uploaded again", "dir", p.dir.Path, "object", lacking[i].Name(home.Label))
		if err := p.rewindLocked(lacking[i].Base); err != nil {
			return nil, nil, err
		}
		lacking = lacking[:i]
	}
	if len(lacking) == 0 {
		return listing, nil, nil
	}
	damage = &CorruptError{
		Path: lacking[0].Name(home.Label), Offset: lacking[0].Base,
		Reason: fmt.Sprintf("the object is missing or of the wrong size (%d in all); check that this is the log's store, or give them up with DeleteBefore", len(lacking)),
	}
	if len(listing) == 0 { // another store, most likely
		return nil, nil, damage
	}
	return listing, damage, nil
}

// publish brings the store's archive up to date.
func (p *Partition) publish(ctx context.Context) (err error) {
	c := &p.cold
	defer func() { c.behind.Store(err != nil) }()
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
func (p *Partition) nextArchive() (*cold.Archive, archiveVersion, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	v, marks := p.view.Load(), p.coldMarks()
	extras := cold.Extras{Settings: p.settings.current().stored.encode(), Cursors: p.cursors.all()}
	if store, ok := p.opts.Tier.(cold.Noted); ok {
		extras.Note = store.Note()
	}
	version := archiveVersion{v.start, v.uploadedEnd(), marks.Serial, string(extras.Settings), string(extras.Note)}
	if err := p.writable(); err != nil || p.cold.published != nil && version == p.cold.version {
		return nil, version, err
	}
	if p.cold.manifest.Size == 0 {
		if err := p.growManifestLocked(); err != nil {
			return nil, version, err
		}
	}
	marks.Edition++
	if err := p.commitColdLocked(marks, nil); err != nil {
		return nil, version, err
	}
	a := &cold.Archive{Home: v.home, Entries: v.uploaded, Extras: extras}
	a.Facts = cold.Facts{Edition: marks.Edition, Start: v.start, Generation: v.history.generation, Time: p.now()}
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
	p.warn("the store will hear of the removal in the next pass", p.publish(ctx))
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
