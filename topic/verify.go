package topic

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/seglog/seglog/partition"
)

// Report is what Verify or Repair found in a topic.
type Report struct {
	// Damage is that to the .topic file and its copies.
	Damage []partition.Damage
	// Inferred means that no file describes the topic, as in a directory of Kafka's. Its partition
	// count and its partitioner are then unknown, and Partitions has the directories that exist.
	Inferred   bool
	Partitions []PartitionReport
}

// PartitionReport is what was found in one partition.
type PartitionReport struct {
	partition.Report
	Partition int
	Path      string
	// Err is the partition's part of the error that Verify or Repair returned.
	Err error
}

func (r *Report) partitionErrors() (err error) {
	for _, p := range r.Partitions {
		err = errors.Join(err, p.Err)
	}
	return err
}

// VerifyOptions configure Verify.
type VerifyOptions struct {
	// VerifyOptions are those for each partition.
	partition.VerifyOptions
}

// Verify checks a topic in the data directory at path: its metadata, and each partition as
// partition.Verify does. It writes nothing, and works beside a live writer. If it finds
// damage, the report lists it all and the error is partition.ErrCorrupt.
func Verify(ctx context.Context, path, name string, opts VerifyOptions) (Report, error) {
	f, err := readTopicFiles(path, name)
	if err != nil {
		return Report{}, opError("verify topic", name, err)
	}
	defer f.catalog.close()
	report := f.report(f.known.Partitions)
	for i := range report.Partitions {
		p := &report.Partitions[i]
		if ctx.Err() != nil {
			report.Partitions = report.Partitions[:i]
			return report, ctx.Err()
		}
		p.Report, p.Err = partition.Verify(ctx, f.catalog.partitionPath(name, p.Partition), opts.VerifyOptions)
		if errors.Is(p.Err, fs.ErrNotExist) && !report.Inferred {
			p.Damage = append(p.Damage, partition.Damage{Path: p.Path, Reason: "the partition is missing"})
			p.Err = fmt.Errorf("%w: %w", partition.ErrCorrupt, adviseRepair(p.Err))
		}
	}
	if len(report.Damage) > 0 {
		err = opError("verify topic", name, fmt.Errorf("%w: %v; %s", partition.ErrCorrupt, report.Damage[0], repairAdvice))
	}
	return report, errors.Join(err, report.partitionErrors())
}

// adviseRepair adds the ways out to the error for a partition that is missing or damaged.
func adviseRepair(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; if the partition is lost, put back a backup of it, or %s", err, repairAdvice)
	case errors.Is(err, partition.ErrCorrupt) && !strings.Contains(err.Error(), "Repair"):
		return fmt.Errorf("%w; %s", err, repairAdvice)
	}
	return err
}

// topicFiles is what the files of a data directory say about one topic.
type topicFiles struct {
	catalog catalog
	name    string
	// known is the latest metadata in any file. It is zero if no file has any, or if the files
	// describe different topics.
	known  metadata
	sound  bool  // the .topic file holds known, so the topic does not need a new one
	onDisk []int // unless sound, the partitions whose directories hold a log
	damage []partition.Damage
}

// readTopicFiles opens the data directory. The caller closes the result's catalog.
func readTopicFiles(path, name string) (*topicFiles, error) {
	c, err := openCatalog(path, true)
	if err != nil {
		return nil, err
	}
	f := &topicFiles{catalog: c, name: name}
	if err := f.read(); err != nil {
		c.close()
		return nil, err
	}
	return f, nil
}

func (f *topicFiles) read() error {
	c := f.catalog
	md, cause := c.read(f.name)
	switch {
	case cause != nil && !errors.Is(cause, partition.ErrCorrupt):
		return cause
	case cause == nil && md.Partitions == 0:
		return c.errNoTopic()
	}
	f.note(cause)
	copies := f.decodeCopies()
	if cause == nil && md.stored {
		f.known, f.sound = md, true
		return f.checkSlots()
	}
	if old, err := c.readStored(f.name); err == nil {
		copies = append(copies, old)
	}
	f.known = latestOf(copies)
	return f.findPartitions()
}

// note adds err to the damage, if it describes any.
func (f *topicFiles) note(err error) {
	if e, ok := errors.AsType[*partition.CorruptError](err); ok {
		f.damage = append(f.damage, partition.Damage{Path: e.Path, Reason: e.Reason})
	}
}

func (f *topicFiles) decodeCopies() (valid []metadata) {
	for _, m := range f.catalog.readCopies(f.name) {
		md, err := m.decode()
		f.note(err)
		if err == nil {
			valid = append(valid, md)
		}
	}
	return valid
}

// checkSlots finds damage to one slot of the .topic file. It takes two reads to tell that from a
// write that is under way.
func (f *topicFiles) checkSlots() error {
	path := f.catalog.metadataPath(f.name)
	state, err := metadataKind.ReadSlots(path)
	if err == nil && state.Damage != nil {
		state, err = metadataKind.ReadSlots(path)
	}
	f.note(state.Damage)
	return err
}

// latestOf returns the latest of the versions, or zero unless they are all of one topic.
func latestOf(versions []metadata) (latest metadata) {
	for _, md := range versions {
		if md.ID != versions[0].ID {
			return metadata{}
		} else if md.sequence > latest.sequence {
			latest = md
		}
	}
	return latest
}

func (f *topicFiles) findPartitions() error {
	numbers, err := f.catalog.partitionNumbers(f.name)
	f.onDisk = slices.DeleteFunc(numbers, func(n int) bool { return !holdsLog(f.catalog.partitionDir(f.name, n)) })
	return err
}

// report begins a Report with the first count partitions, and any others that hold a log.
func (f *topicFiles) report(count int) Report {
	r := Report{Damage: f.damage, Inferred: count == 0 && len(f.damage) == 0}
	numbers := slices.Clone(f.onDisk)
	for n := range count {
		numbers = append(numbers, n)
	}
	slices.Sort(numbers)
	for _, n := range slices.Compact(numbers) {
		r.Partitions = append(r.Partitions, PartitionReport{Partition: n, Path: f.catalog.partitionDir(f.name, n).String()})
	}
	return r
}
