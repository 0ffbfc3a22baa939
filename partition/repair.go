package partition

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// RepairOptions configure Repair.
type RepairOptions struct {
	_ [0]func() // not comparable, so that a field of any type can join

	// Tier is the log's store. Nothing that it has whole is lost: a damaged segment
	// is evicted, and a lost manifest or checkpoint gets its cold segments back. Where
	// Repair needs the store and has none, it stops with ErrUnavailable.
	Tier tier.Store
	// Cold extends the repair to the evicted segments that hold any of these offsets,
	// such as the Lost of a report from Verify. Each is downloaded and, if its object
	// is damaged or missing, uploaded again with what is readable. The next Retain
	// deletes the old object, unless it was inherited.
	Cold []Range
	// TrustTier says that Tier is all that is left of the log's store, so Repair does not
	// refuse it for being empty or an old copy. Given with the wrong store, or one that is
	// not mounted, it gives up records that the real one has whole.
	TrustTier bool
}

// Repair gives up what is damaged in dir, so that the rest can be used. Every
// readable record stays at its own offset, and lost offsets become a gap and are
// not given out again. The damaged bytes move to files that end in ".damaged",
// and the report says exactly what was lost. Repair needs the writer's lock, and
// room for a copy of one segment. If it is interrupted, run it again.
//
// A side file that cannot be read is made anew: see docs/operating.md for what
// each one forgets.
func Repair(ctx context.Context, dir string, opts RepairOptions) (Report, error) {
	var report Report
	p, err := newPartition(dir, Options{MustExist: true, Guest: true, Tier: opts.Tier})
	if err == nil {
		defer p.cold.source.Close()
		p.cold.repairing, p.cold.trusted = true, opts.TrustTier
		err = p.claim()
	}
	if err != nil {
		return report, opError("repair", dir, err)
	}
	if err := errors.Join(p.repair(ctx, opts.Cold, &report), p.release(p.lock.release)); err != nil {
		return report, opError("repair", dir, err)
	}
	// Opening syncs the directory, and builds the indexes and seals of the segments that changed.
	if p, err = Open(dir, Options{MustExist: true, Guest: true}); err == nil {
		err = p.Close()
	}
	return report, err
}

func (p *Partition) repair(ctx context.Context, coldOffsets []Range, report *Report) error {
	if err := p.repairSideFiles(ctx, report); err != nil {
		return err
	}
	if err := p.fillMissingTail(report); err != nil {
		return err
	}
	err := p.openWriter(func(s *survey) error {
		for _, err := range s.badSeals {
			_ = report.note(err) // which is damage
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Every segment is judged first, as damage in one can condemn batches in an earlier one.
	segments := p.view.Load().segments
	findings := make([]segment.Findings, len(segments))
	for i, seg := range segments {
		if findings[i], err = seg.Verify(ctx); err == nil && len(findings[i].Damage) > 0 {
			err = p.fallBackOnCold(ctx, seg)
		}
		if err != nil {
			return err
		}
	}
	// The objects come after that, so that those just evicted are among them.
	open := &openTransactions{batches: map[int64][]undecided{}, ownFrom: p.ownFrom()}
	objects, err := p.judgeObjects(ctx, coldOffsets, open)
	if err != nil {
		return err
	}
	for i, seg := range segments {
		if seg.Base() >= p.view.Load().segments[0].Base() {
			open.follow(seg, &findings[i])
		} else if slices.ContainsFunc(objects, func(o *object) bool { return o.entry.Base == seg.Base() }) {
			report.Segments, findings[i].Batches, findings[i].Records = report.Segments-1, 0, 0 // its object is counted
		}
	}
	if err := open.check(); err != nil {
		return err
	}
	if err := p.repairObjects(ctx, objects, report); err != nil {
		return err
	}
	for i, seg := range segments {
		if err := p.repairSegment(seg, findings[i], report); err != nil {
			return err
		}
	}
	if err := p.acceptStore(ctx); err != nil {
		return err
	}
	return p.finishLocked()
}

func (p *Partition) repairSegment(seg *segment.Segment, found segment.Findings, report *Report) (err error) {
	v := p.view.Load()
	reported := report.add(found, v.start)
	if len(reported) == 0 {
		return nil
	}
	if seg.Base() < v.segments[0].Base() { // evicted, so nothing is lost
		for i := range reported {
			reported[i].Offsets = Range{}
		}
		return nil
	}
	if err := p.forgetUploads(seg); err != nil {
		return err
	}
	// Only a finished segment can change its length without the checkpoint knowing.
	if !seg.Finished() {
		if err := p.Roll(); err != nil {
			return err
		}
	}
	// The files set aside come first, as the lasting record of what was given up.
	for i, d := range found.Damage {
		if reported[i].SavedAs, err = p.setDamageAside(d); err != nil {
			return err
		}
	}
	install, err := seg.Excise(found.Damage)
	if err != nil {
		return err
	}
	if err := p.syncer.dir.Sync(); err != nil {
		return err
	}
	c := p.syncer.file.checkpoint
	c.DenseFrom = max(c.DenseFrom, found.Damage[len(found.Damage)-1].To.Offset)
	if err := p.commitRepair(c); err != nil {
		return err
	}
	if err := install(); err != nil {
		return err
	}
	c.nextGeneration(Latest) // no offset changed its record, but other processes must look again
	return p.commitRepair(c)
}

func (p *Partition) commitRepair(c checkpoint) error {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	return p.syncer.file.commit(c)
}

func (p *Partition) setDamageAside(d segment.Damage) (string, error) {
	if d.From.Byte == d.To.Byte { // and the file may be missing
		return p.setAside(d.From.Offset, damagedKind, bytes.NewReader(nil))
	}
	file, err := vfs.Open(d.Cause.Path, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return p.setAside(d.From.Offset, damagedKind, io.NewSectionReader(file, d.From.Byte, d.To.Byte-d.From.Byte))
}

// fillMissingTail gives the mark's segment an empty .log if it has none, since recovery
// writes there. It then ends before the mark, which is damage, unless the mark is at its start.
func (p *Partition) fillMissingTail(report *Report) error {
	s, err := p.readSideFiles()
	if err != nil || s.foreign { // whose mark is in its last .log
		return err
	}
	if err := p.readSettings(false); err != nil {
		return err
	}
	p.identify(s)
	if err = p.surveySegments(s, nil); err == nil && s.lacks(s.tail[0]) {
		if s.end() == s.tail[0].Base() { // records above the mark may have gone with it
			_ = report.note(s.tail[0].Damage()) // which is damage
		}
		err = p.createLog(s.tail[0].Base())
	}
	return errors.Join(err, closeSegments(s.segments(), nil))
}

// repairSideFiles leaves every side file readable.
func (p *Partition) repairSideFiles(ctx context.Context, report *Report) error {
	l, err := list(p.dir.Path)
	if err != nil || !l.isOurs() {
		return err
	}
	p.tallyAsides(l)
	for _, name := range l.cursors() {
		_, _, err := readCursor(p.path(name))
		if err := p.giveUp(name, err, report); err != nil {
			return err
		}
	}
	if err := p.repairCheckpoint(ctx, l, report); err != nil {
		return err
	}
	c, _, err := readCheckpoint(p.path(checkpointName))
	if err != nil {
		return err
	}
	s := survey{stored: c}
	if err := p.giveUp(intentName, s.readIntent(p.path(intentName)), report); err != nil {
		return err
	}
	if !s.cutting {
		s.checkpoint = c
	}
	if err := p.repairManifest(ctx, &s, report); err != nil {
		return err
	}
	cause := p.readSettings(c.HasSettings)
	if err := p.giveUp(settingsName, cause, report); err != nil {
		return err
	}
	if cause == nil {
		return nil
	}
	// The owner's limits are forgotten, so no guest may run retention until it is back.
	return settingsKind.CreateSlots(p.path(settingsName), storedSettings{policy: true}.encode())
}

// giveUp sets a side file aside, if cause is damage to it. Any other error it returns.
func (p *Partition) giveUp(name string, cause error, report *Report) error {
	if err := report.note(cause); cause == nil || err != nil {
		return err
	}
	data, err := vfs.ReadFile(p.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if report.Damage[len(report.Damage)-1].SavedAs, err = p.setAside(0, segment.FileKind("."+name)+damagedKind, bytes.NewReader(data)); err != nil {
		return err
	}
	if name == checkpointName || name == settingsName {
		return nil // it is replaced in one step, as its absence might pass for a new directory
	}
	return vfs.Remove(p.path(name))
}

// repairCheckpoint makes a lost checkpoint again from the segments.
func (p *Partition) repairCheckpoint(ctx context.Context, l listing, report *Report) error {
	path := p.path(checkpointName)
	_, _, cause := readCheckpoint(path)
	if errors.Is(cause, fs.ErrNotExist) {
		cause = sidefile.Corrupt(path, "it is missing")
	}
	if err := p.giveUp(checkpointName, cause, report); cause == nil || err != nil {
		return err
	}
	if len(l.logs()) == 0 {
		return errors.Join(cause, errors.New("there is no .log to repair it from; restore the directory, or empty it"))
	}
	c, err := p.foreignCheckpoint(l)
	if err != nil {
		return err
	}
	// The seals know who the partition is, and whether it had gaps. Without any, it may have.
	seals := l.segments[segment.Seal]
	if i := slices.IndexFunc(seals, func(base int64) bool { return p.dir.Identify(base) == nil }); i >= 0 {
		c.ID, c.DenseFrom = p.dir.ID, 0
		for _, base := range seals[i:] {
			if seg, err := p.dir.Sealed(base); err == nil && seg.Info().Gaps {
				c.DenseFrom = c.Mark.Offset
			}
		}
	}
	if err := p.recallCold(ctx, l, &c); err != nil {
		return err
	}
	c.DenseFrom = min(c.DenseFrom, c.Mark.Offset)
	return p.createCheckpoint(c)
}
