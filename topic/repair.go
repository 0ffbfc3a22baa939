package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/partition"
)

// RepairOptions configure Repair.
type RepairOptions struct {
	// RepairOptions are those for each partition.
	partition.RepairOptions
	// Partitions and Partitioner, which is a Partitioner's Name, say what the topic had. Repair
	// asks for them if no file shows that, and fails with ErrMismatch if a file contradicts them.
	Partitions  int
	Partitioner string
}

// Repair makes a damaged topic in the data directory at path usable again. Afterwards every
// acknowledged record is at its own partition and offset with its own bytes, or lies in a range that
// its partition's report calls lost or unknown, and each key goes to the partition that it did.
//
// Each partition is repaired as by partition.Repair. One that is missing comes back with what the
// store has of it, or else empty. A .topic file that is lost, damaged or old is rebuilt from its
// copies. If they do not settle the partition count and the partitioner, Repair changes nothing and
// fails with partition.ErrCorrupt, until opts gives those.
//
// Repair needs the data directory's writer lock. If it is interrupted, run it again: the report
// then covers both runs.
func Repair(ctx context.Context, path, name string, opts RepairOptions) (Report, error) {
	f, err := readTopicFiles(path, name)
	if err != nil {
		return Report{}, opError("repair topic", name, err)
	}
	defer f.catalog.close()
	if report := f.report(cmp.Or(f.known.Partitions, opts.Partitions)); report.Inferred && opts.Partitioner == "" {
		// This may be a broker's directory, so it gets no file of this package's.
		for i := range report.Partitions {
			p := &report.Partitions[i]
			p.Report, p.Err = partition.Repair(ctx, f.catalog.partitionPath(name, p.Partition), opts.RepairOptions)
		}
		return report, report.partitionErrors()
	}
	held, err := f.catalog.lockWriter()
	if err != nil {
		return Report{}, opError("repair topic", name, err)
	}
	// A writer may have changed the topic before it released the lock.
	r := &repair{topicFiles: &topicFiles{catalog: f.catalog, name: name}, opts: opts}
	err = errors.Join(r.run(ctx), held.Close())
	return r.found, errors.Join(opError("repair topic", name, err), r.found.partitionErrors())
}

// repair is one run of Repair. It writes the .topic file last, so that a topic which needs a new one
// does not open before its partitions are ready.
type repair struct {
	*topicFiles
	opts    RepairOptions
	target  metadata // what the topic is to have
	journal *journal
	found   Report
}

// run leaves the error of a partition in its report.
func (r *repair) run(ctx context.Context) error {
	if err := r.read(); err != nil {
		return err
	}
	r.found.Damage = r.damage
	if err := r.chooseMetadata(); err != nil {
		return err
	}
	r.found = r.report(r.target.Partitions)
	var err error
	r.journal, err = r.catalog.readJournal(r.name, r.target.ID)
	if err != nil {
		return err
	}
	if err := r.repairPartitions(ctx); err != nil {
		return err
	}
	if r.found.partitionErrors() != nil {
		return nil
	}
	if err := r.storeMetadata(); err != nil {
		return err
	}
	return r.journal.remove()
}

// chooseMetadata sets the target from the files and the options, and never from the directories:
// the last of those may be gone.
func (r *repair) chooseMetadata() error {
	md, count, partitioner := r.known, r.opts.Partitions, r.opts.Partitioner
	least := md.Partitions
	if len(r.onDisk) > 0 {
		least = max(least, slices.Max(r.onDisk)+1)
	}
	isKnown := md.Partitions > 0
	switch {
	case !isKnown && (count == 0 || partitioner == ""):
		return fmt.Errorf("%w: no file settles its partition count, which is at least %d, and its partitioner, which is %s by default; "+
			"give both in RepairOptions (--partitions, --partitioner)", partition.ErrCorrupt, max(least, 1), murmur2Name)
	case count == 0 && least > md.Partitions:
		return fmt.Errorf("%w: its metadata has a partition count of %d, but %s holds a log; move that away, or give the count in RepairOptions (--partitions)",
			partition.ErrCorrupt, md.Partitions, r.catalog.partitionDir(r.name, least-1))
	case count != 0 && (count < least || r.sound && count != least):
		return fmt.Errorf("a partition count of %d is %w: its files show %d", count, ErrMismatch, least)
	case partitioner != "" && md.Partitioner != "" && partitioner != md.Partitioner:
		return fmt.Errorf("the partitioner %q is %w: its keys are placed by %q", partitioner, ErrMismatch, md.Partitioner)
	case len(partitioner) > maxName:
		return errors.New("the partitioner's name is too long")
	}
	if !r.sound {
		grewSinceCopy := isKnown && cmp.Or(count, least) > md.Partitions
		md.KeysMoved = md.KeysMoved || md.Keyed && grewSinceCopy
		md.Partitions, md.Partitioner = cmp.Or(count, least), cmp.Or(md.Partitioner, partitioner)
		md.Extent, md.stored = md.Partitions, false
		md.Keyed = true // the first keyed record may have come after the copy was written
	}
	r.target = md
	return checkCount(md.Partitions)
}

// repairPartitions repairs those that exist, and then rebuilds the others.
func (r *repair) repairPartitions(ctx context.Context) error {
	var present []int
	var missing []*PartitionReport
	for n := range r.found.Partitions {
		p := &r.found.Partitions[n]
		if !r.journal.Rebuilding[n] {
			p.Err = r.repairPartition(ctx, p)
		}
		if r.journal.Rebuilding[n] || errors.Is(p.Err, fs.ErrNotExist) && isBlank(r.catalog.partitionDir(r.name, n)) {
			p.Err, missing = nil, append(missing, p)
		} else {
			present = append(present, n)
		}
		if errors.Is(p.Err, partition.ErrCorrupt) && r.opts.Tier != nil {
			p.Err = fmt.Errorf("%w; or, to keep only what the store has of the partition, move its directory away and repair again", p.Err)
		}
	}
	// A failure may mean that the store is the wrong one, which would leave a partition empty.
	blocked := r.found.partitionErrors() != nil
	for _, p := range missing {
		p.Err = fmt.Errorf("%w: %s is missing, and was not rebuilt", partition.ErrCorrupt, p.Path)
	}
	if blocked || len(missing) == 0 {
		return nil
	}
	b, err := r.newRebuilder(ctx, present)
	if err != nil {
		return err
	}
	for _, p := range missing {
		p.Err = opError("rebuild", p.Path, b.rebuild(ctx, p))
	}
	return nil
}

// repairPartition adds what earlier runs found to the report.
func (r *repair) repairPartition(ctx context.Context, p *PartitionReport) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	p.Report, err = partition.Repair(ctx, r.catalog.partitionPath(r.name, p.Partition), r.opts.RepairOptions)
	repairedAny := err == nil && len(p.Damage) > 0
	p.Damage = slices.Concat(r.journal.Damage[p.Partition], p.Damage)
	if repairedAny {
		r.journal.Damage[p.Partition] = p.Damage
		_ = r.journal.save() // the partition is repaired, and a full disk must not stop the next
	}
	return err
}

// storeMetadata rewrites what is damaged of the .topic file and its copies.
func (r *repair) storeMetadata() error {
	c := r.catalog
	if r.sound {
		if len(r.damage) == 0 && r.known.durable {
			return nil
		}
		if _, err := c.edit(r.name, func(*metadata) error { return nil }); err != nil {
			return err
		}
		return c.renewCopies(r.name)
	}
	outcome := fmt.Sprintf("it was rebuilt from a copy, with a partition count of %d and keys placed by %s", r.target.Partitions, cmp.Or(r.target.Partitioner, murmur2Name))
	if r.known.Partitions == 0 {
		outcome = "it was rebuilt as you gave it; the topic's overrides are unknown, so the partitions keep their own, and new ones get none"
	}
	err := c.withEditLock(func() error {
		if err := c.write(r.name, &r.target); err != nil {
			return err
		}
		return c.saveCopies(r.name, &r.target)
	})
	if err == nil {
		r.found.Damage = append(r.found.Damage, partition.Damage{Path: c.metadataPath(r.name).String(), Reason: outcome})
	}
	return err
}
