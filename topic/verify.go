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
	s, err := surveyTopic(path, name)
	if err != nil {
		return Report{}, opError("verify topic", name, err)
	}
	defer s.catalog.close()
	report := s.report(s.known.Partitions)
	for i := range report.Partitions {
		p := &report.Partitions[i]
		if ctx.Err() != nil {
			report.Partitions = report.Partitions[:i]
			return report, ctx.Err()
		}
		p.Report, p.Err = partition.Verify(ctx, s.catalog.partitionPath(name, p.Partition), opts.VerifyOptions)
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

// survey is what the files of a data directory say about one topic.
type survey struct {
	catalog catalog
	name    string
	// known is the latest metadata in any file. It is zero if no file has any, or if the files
	// describe different topics.
	known  metadata
	sound  bool  // the .topic file holds known, so the topic does not need a new one
	onDisk []int // unless sound, the partitions whose directories hold a log
	damage []partition.Damage
}

// surveyTopic opens the data directory. The caller closes the survey's catalog.
func surveyTopic(path, name string) (*survey, error) {
	c, err := openCatalog(path, true)
	if err != nil {
		return nil, err
	}
	s := &survey{catalog: c, name: name}
	if err := s.run(); err != nil {
		c.close()
		return nil, err
	}
	return s, nil
}

func (s *survey) run() error {
	c := s.catalog
	md, cause := c.read(s.name)
	switch {
	case cause != nil && !errors.Is(cause, partition.ErrCorrupt):
		return cause
	case cause == nil && md.Partitions == 0:
		return c.errNoTopic()
	}
	s.note(cause)
	copies := s.decodeCopies()
	if cause == nil && md.stored {
		s.known, s.sound = md, true
		return s.checkSlots()
	}
	if old, err := c.readStored(s.name); err == nil {
		copies = append(copies, old)
	}
	s.known = latestOf(copies)
	return s.findPartitions()
}

// note adds err to the damage, if it describes any.
func (s *survey) note(err error) {
	if e, ok := errors.AsType[*partition.CorruptError](err); ok {
		s.damage = append(s.damage, partition.Damage{Path: e.Path, Reason: e.Reason})
	}
}

func (s *survey) decodeCopies() (valid []metadata) {
	for _, m := range s.catalog.readCopies(s.name) {
		md, err := m.decode()
		s.note(err)
		if err == nil {
			valid = append(valid, md)
		}
	}
	return valid
}

// checkSlots finds damage to one slot of the .topic file. It takes two reads to tell that from a
// write that is under way.
func (s *survey) checkSlots() error {
	path := s.catalog.metadataPath(s.name)
	state, err := metadataKind.ReadSlots(path)
	if err == nil && state.Damage != nil {
		state, err = metadataKind.ReadSlots(path)
	}
	s.note(state.Damage)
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

func (s *survey) findPartitions() error {
	numbers, err := s.catalog.partitionNumbers(s.name)
	s.onDisk = slices.DeleteFunc(numbers, func(n int) bool { return !holdsLog(s.catalog.partitionDir(s.name, n)) })
	return err
}

// report begins a Report with the first count partitions, and any others that hold a log.
func (s *survey) report(count int) Report {
	r := Report{Damage: s.damage, Inferred: count == 0 && len(s.damage) == 0}
	numbers := slices.Clone(s.onDisk)
	for n := range count {
		numbers = append(numbers, n)
	}
	slices.Sort(numbers)
	for _, n := range slices.Compact(numbers) {
		r.Partitions = append(r.Partitions, PartitionReport{Partition: n, Path: s.catalog.partitionDir(s.name, n).String()})
	}
	return r
}
