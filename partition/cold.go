package partition

import (
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// A sealed segment goes cold in four steps, each durable before the next begins:
//
//	upload   its image is put in the store, and read back        (upload.go)
//	record   the manifest gets its entry, and End moves past it
//	publish  the store gets an archive, and Published moves      (publish.go)
//	evict    LocalStart moves, and then its files are unlinked   (evict.go)
//
// It leaves the log as any segment does, when the start moves or a truncation
// commits. Its object is deleted only after an archive without it is published.

const manifestName = cold.ManifestName

// coldMarks is the checkpoint's part in this. The offsets are bases of segments, in
// ascending order, and mean nothing at or below the start.
type coldMarks struct {
	LocalStart, Published, End int64
	// Serial numbers the manifest's last entry, and Version the last archive begun.
	Serial, Version int64
}

// used reports whether there must be a manifest.
func (m *coldMarks) used() bool { return m.Serial > 0 || m.Version > 0 }

// lower forgets the uploads from a segment on.
func (m *coldMarks) lower(base int64) {
	m.LocalStart, m.Published, m.End = min(m.LocalStart, base), min(m.Published, base), min(m.End, base)
}

// coldTier is the state of tiering. Its locks come before all the partition's, and
// are the only ones held during a request: appends, reads and Close need none.
type coldTier struct {
	store  cold.Store
	source *cold.Source
	// repairing means that any object may be the only whole copy of its segment.
	repairing bool
	trusted   bool // RepairOptions.TrustTier
	current   bool // a repair has found that the store is no old copy

	cutting sync.Mutex // held for a whole TruncateFrom
	pass    gate       // held for a whole Retain

	talk      gate                 // held to audit and to publish; guards the next four
	audited   bool                 // the store was found to be this partition's
	published *cold.RemoteManifest // the last, if it is known to be in the store
	version   archiveVersion
	note      []byte // of the archive that the audit found

	untidy   atomic.Bool // the store may hold garbage
	behind   atomic.Bool // the last publish failed
	disowned atomic.Bool // the store is another log's, or another copy's, so nothing may be evicted

	manifest cold.Manifest // guarded by upkeep.mu
}

func (c *coldTier) init(store tier.Store) {
	c.store = cold.Store{Tier: store}
	c.source, c.pass, c.talk = cold.NewSource(c.store), make(gate, 1), make(gate, 1)
	c.untidy.Store(true)
}

// coldOnly returns the segments that come before v.segments.
func (v *view) coldOnly() cold.Entries { return v.uploaded.Below(v.segments[0].Base()) }

// coldFrom returns the cold segment that an offset must be read from and those
// after it, or none if the offset is local.
func (v *view) coldFrom(offset int64) cold.Entries {
	if offset >= v.segments[0].Base() {
		return nil
	}
	return v.coldOnly().From(offset)
}

// newObject reports whether an offset is cold, and in an object that an older view lacks.
func (v *view) newObject(old *view, offset int64) bool {
	is, was := v.coldFrom(offset), old.uploaded.From(offset)
	return len(is) > 0 && (len(was) == 0 || is[0] != was[0])
}

// infos yields the segments of both tiers, oldest first.
func (v *view) infos(yield func(segment.Info) bool) {
	for _, e := range v.coldOnly() {
		if !yield(e.Info) {
			return
		}
	}
	for _, s := range v.segments {
		if !yield(s.Info()) {
			return
		}
	}
}

// firstBase is the base of the oldest segment in either tier.
func (v *view) firstBase() int64 {
	if only := v.coldOnly(); len(only) > 0 {
		return only[0].Base
	}
	return v.segments[0].Base()
}

// localStart is the lowest offset that can be read without the store.
func (v *view) localStart() int64 { return max(v.start, v.segments[0].Base()) }

// uploadedEnd is the lowest offset of the log that the store lacks.
func (v *view) uploadedEnd() int64 {
	if n := len(v.uploaded); n > 0 {
		return v.uploaded[n-1].Next
	}
	return v.start
}

// tiered reports whether the partition has a store, or has ever used one.
func (p *Partition) tiered(v *view) bool { return p.opts.Tier != nil || v.hasManifest }

// needStore refuses, without the store, a change that would forget what it holds from an offset on.
func (p *Partition) needStore(v *view, offset int64) error {
	if p.opts.Tier == nil && offset < v.uploadedEnd() {
		return cold.ErrNoStore
	}
	return nil
}

// readManifest adds the cold segments to a survey.
func (p *Partition) readManifest(s *survey) (err error) {
	c := &s.checkpoint
	if !c.Cold.used() {
		s.manifest.Prefix = cold.NewPrefix(p.dir.Path, c.ID)
		return nil
	}
	s.manifest, s.uploaded, err = cold.ReadManifest(p.path(manifestName), c.ID, c.Cold.Serial, c.Start, c.Cold.End)
	return err
}

// openManifest ends a writer's open. An owner makes a manifest ahead of need, as the
// disk may be full by the time of the first upload.
func (p *Partition) openManifest(s *survey) {
	m := s.manifest
	if found, err := cold.OpenManifest(p.path(manifestName)); m.Size == 0 && err == nil && found.Prefix == m.Prefix {
		m = found
	}
	p.setManifestLocked(m)
	if p.opts.Tier != nil && !p.opts.Guest {
		p.warn("the manifest will be written later", p.growManifestLocked())
	}
}

func (p *Partition) setManifestLocked(m cold.Manifest) {
	p.cold.manifest = m
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	p.budget.manifest = 3 * m.Size // with the longer one that will replace it
	p.budget.forget()
}

// growManifestLocked makes sure that the manifest can take an entry. It needs upkeep.mu.
func (p *Partition) growManifestLocked() error {
	serial := p.coldMarks().Serial
	some, low := p.cold.manifest.Room(serial)
	if !low {
		return nil
	}
	m, err := cold.WriteManifest(p.path(manifestName), p.cold.manifest.Prefix, serial, p.view.Load().uploaded)
	if err != nil && some {
		return nil // which is what the spare room is for
	} else if err != nil {
		return err
	}
	p.setManifestLocked(m)
	return p.syncDir()
}

func (p *Partition) coldMarks() coldMarks {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	return p.syncer.file.checkpoint.Cold
}

// commitColdLocked changes the marks durably, and then the view. It needs upkeep.mu.
func (p *Partition) commitColdLocked(marks coldMarks, change func(*view)) error {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	c := p.syncer.file.checkpoint
	if err := p.writable(); err != nil || c.Cold == marks {
		return err
	}
	c.Cold = marks
	if err := p.syncer.file.commit(c); err != nil {
		return p.fail(err)
	}
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	p.updateViewLocked(func(v *view) {
		if v.hasManifest = true; change != nil {
			change(v)
		}
	})
	return nil
}

// rewindLocked answers the loss of a local segment's object. A repair leaves that to
// the next pass, as it may need the objects after that one.
func (p *Partition) rewindLocked(base int64) error {
	if p.cold.repairing {
		return nil
	}
	return p.forgetUploadsLocked(base)
}

// forgetUploadsLocked forgets the uploads from a local segment on, so that they are made again.
func (p *Partition) forgetUploadsLocked(base int64) error {
	marks := p.coldMarks()
	marks.lower(base)
	return p.commitColdLocked(marks, func(v *view) { v.uploaded = v.uploaded.Below(base) })
}
