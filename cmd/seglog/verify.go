package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

func verifyCommand(a *app) *cobra.Command {
	return leaf("verify [PATH]", "Check every batch, index and side file of a partition, a topic or a data directory", 0, 1,
		func(ctx context.Context, args []string) error {
			e, err := a.newExaminer(args, "damaged")
			if err != nil {
				return err
			}
			var opts topic.VerifyOptions
			opts.Tier = e.store
			return e.run(ctx,
				func(name string) (topic.Report, error) { return topic.Verify(ctx, e.dataDir, name, opts) },
				func(dir string) (partition.Report, error) { return partition.Verify(ctx, dir, opts.VerifyOptions) })
		})
}

func repairCommand(a *app) *cobra.Command {
	var (
		opts       topic.RepairOptions
		cold       bool
		partitions option[int]
	)
	c := leaf("repair PATH", "Discard what is damaged, so that the rest can be used", 1, 1, func(ctx context.Context, args []string) error {
		if cold || opts.TrustTier {
			if _, err := a.existingStore(); err != nil {
				return err
			}
		}
		if cold {
			opts.Cold = []partition.Range{{From: partition.Earliest, To: partition.Latest}}
		}
		if builtIn, err := parsePartitioner(opts.Partitioner); err == nil {
			opts.Partitioner = builtIn.Name
		}
		opts.Partitions = partitions.value
		return a.repair(ctx, args, opts)
	})
	c.Flags().BoolVar(&cold, "cold", false, "also download every evicted segment from --tier, and discard what is damaged or missing there")
	c.Flags().BoolVar(&opts.TrustTier, "trust-tier", false, "accept --tier as all that is left of the store, even if it is empty or an old copy")
	partitions.add(c, "partitions", "N", atLeast(1), "how many partitions the topic had, if no file says")
	c.Flags().StringVar(&opts.Partitioner, "partitioner", "", "the `NAME` of the topic's partitioner, if no file says: murmur2, jump or a program's own")
	return c
}

func (a *app) repair(ctx context.Context, args []string, opts topic.RepairOptions) error {
	e, err := a.newExaminer(args, "repaired")
	if err != nil {
		return err
	}
	if describesTopic := opts.Partitions != 0 || opts.Partitioner != ""; describesTopic && e.only == nil {
		return errors.New("--partitions and --partitioner are for one topic; name it, as in data/orders")
	}
	opts.Tier = e.store
	err = e.run(ctx,
		func(name string) (topic.Report, error) { return topic.Repair(ctx, e.dataDir, name, opts) },
		func(dir string) (partition.Report, error) {
			if path, _ := filepath.Abs(dir); filepath.Base(path) == brokerMetadata+"-0" {
				return partition.Report{}, fmt.Errorf("%s is a broker's metadata log, which a repair would break; use Kafka's own tools", dir)
			}
			return partition.Repair(ctx, dir, opts.RepairOptions)
		})
	if opts.Cold == nil && slices.ContainsFunc(e.rows, func(r reportRow) bool { return inspect.HasStore(r.Path) }) {
		a.note("evicted segments were not checked; seglog verify does that, and repair --cold repairs them")
	}
	if len(e.inferred) > 0 {
		a.note("there is no .topic file for %s, so the partition count and the partitioner are unknown; "+
			"if that file was lost, repair the topic with --partitions and --partitioner", strings.Join(e.inferred, ", "))
	}
	return err
}

type reportRow struct {
	Path     string      `json:"path"`
	State    string      `json:"state"`
	Segments int         `json:"segments"`
	Batches  int64       `json:"batches"`
	Records  int64       `json:"records"`
	Damage   []damageRow `json:"damage"`
}

type damageRow struct {
	Path     string   `json:"path"`
	Position int64    `json:"position"`
	Bytes    int64    `json:"bytes"`
	From     int64    `json:"from_offset"`
	To       int64    `json:"to_offset"`
	Reason   string   `json:"reason"`
	SavedAs  nullable `json:"saved_as"`
	Unknown  bool     `json:"unknown"`

	text string
}

// examiner runs Verify or Repair on all that a PATH names.
type examiner struct {
	*app
	target
	store    tier.Store
	onDamage string // the state to report where damage is found

	rows     []reportRow
	inferred []string // the topics that no file describes
}

func (a *app) newExaminer(args []string, onDamage string) (*examiner, error) {
	found, err := a.resolve(args)
	if err != nil {
		return nil, err
	}
	store, err := a.store(reading)
	return &examiner{app: a, target: found, store: store, onDamage: onDamage}, err
}

// run examines each topic, and then each partition that is in none.
func (e *examiner) run(ctx context.Context, onTopic func(name string) (topic.Report, error), onPartition func(dir string) (partition.Report, error)) (failures error) {
	names, wasRefused := e.topicNames(), map[string]bool{}
	for i, name := range names {
		stop := e.progress(func() string { return fmt.Sprintf("reading %s, %d of %d", name, i+1, len(names)) })
		report, err := onTopic(name)
		stop()
		noSuchTopic := len(report.Partitions) == 0 && (errors.Is(err, topic.ErrName) || errors.Is(err, topic.ErrNotFound))
		if !noSuchTopic {
			e.addTopic(name, report, err)
			failures = errors.Join(failures, err)
			wasRefused[name] = len(report.Partitions) == 0
		}
		if ctx.Err() != nil {
			break
		}
	}
	seen := map[string]bool{}
	for _, row := range e.rows {
		seen[row.Path] = true
	}
	for _, path := range e.partitions {
		refused, hasTopic := wasRefused[topicOf(path)]
		if seen[path] || refused || ctx.Err() != nil {
			continue
		} else if hasTopic {
			e.note("%s is not one of the partitions of topic %s", path, topicOf(path))
		}
		stop := e.progress(func() string { return "reading " + filepath.Base(path) })
		report, err := onPartition(path)
		stop()
		e.add(path, report, err)
		failures = errors.Join(failures, err)
	}
	slices.SortFunc(e.rows, func(a, b reportRow) int { return strings.Compare(a.Path, b.Path) })
	e.showReports(e.rows)
	return cmp.Or(ctx.Err(), failures)
}

// addTopic adds a row for each partition, and one for the .topic file if it has anything to show.
func (e *examiner) addTopic(name string, report topic.Report, err error) {
	for _, p := range report.Partitions {
		e.add(filepath.Join(e.dataDir, filepath.Base(p.Path)), p.Report, p.Err)
	}
	if len(report.Damage) > 0 {
		e.add(filepath.Join(e.dataDir, name+sidefile.TopicSuffix), partition.Report{Damage: report.Damage}, err)
	}
	if report.Inferred {
		e.inferred = append(e.inferred, name)
	}
}

func (e *examiner) add(path string, report partition.Report, err error) {
	row := reportRow{path, "ok", report.Segments, report.Batches, report.Records, []damageRow{}}
	for _, d := range report.Damage {
		row.State = e.onDamage
		row.Damage = append(row.Damage, damageRow{d.Path, d.Position, d.Bytes, d.Offsets.From, d.Offsets.To, d.Reason, nullable(d.SavedAs), d.Unknown, d.String()})
	}
	if errors.Is(err, partition.ErrCorrupt) {
		row.State = "damaged"
	} else if err != nil {
		row.State = "failed"
	}
	e.rows = append(e.rows, row)
}

func (a *app) showReports(rows []reportRow) {
	show(a, rows, "PARTITION\tSTATE\tSEGMENTS\tBATCHES\tRECORDS", func(r reportRow) []string {
		return []string{r.Path, r.State, number(r.Segments), number(r.Batches), number(r.Records)}
	})
	if a.json {
		return
	}
	for _, row := range rows {
		for _, d := range row.Damage {
			if d.SavedAs != "" {
				d.text += "; the bytes are in " + string(d.SavedAs)
			}
			a.printf("%s\n", escaped(d.text))
		}
	}
}
