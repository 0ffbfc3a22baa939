package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

func verifyCommand(a *app) *cobra.Command {
	return leaf("verify [PATH]", "Check every batch, index and side file of a partition, a topic or a data directory", 0, 1,
		func(ctx context.Context, args []string) error {
			return a.examine(ctx, args, "damaged", func(dir string, store tier.Store) (partition.Report, error) {
				return partition.Verify(ctx, dir, partition.VerifyOptions{Tier: store})
			})
		})
}

func repairCommand(a *app) *cobra.Command {
	var cold, trust bool
	c := leaf("repair PATH", "Discard what is damaged, so that the rest can be used", 1, 1,
		func(ctx context.Context, args []string) error {
			if cold || trust {
				if _, err := a.existingStore(); err != nil {
					return err
				}
			}
			var offsets []partition.Range
			if cold {
				offsets = []partition.Range{{From: partition.Earliest, To: partition.Latest}}
			}
			return a.examine(ctx, args, "repaired", func(dir string, store tier.Store) (partition.Report, error) {
				if path, _ := filepath.Abs(dir); filepath.Base(path) == brokerMetadata+"-0" {
					return partition.Report{}, fmt.Errorf("%s is a broker's metadata log, which a repair would break; use Kafka's own tools", dir)
				}
				return partition.Repair(ctx, dir, partition.RepairOptions{Tier: store, Cold: offsets, TrustTier: trust})
			})
		})
	c.Flags().BoolVar(&cold, "cold", false, "also download every evicted segment from --tier, and discard what is damaged or missing there")
	c.Flags().BoolVar(&trust, "trust-tier", false, "accept --tier as all that is left of the store, even if it is empty or an old copy")
	return c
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

	text string
}

type examiner func(dir string, store tier.Store) (partition.Report, error)

// examine runs Verify or Repair on each partition. onDamage is the state to report
// for a partition in which run finds damage.
func (a *app) examine(ctx context.Context, args []string, onDamage string, run examiner) error {
	found, failures := a.resolve(args)
	if failures != nil {
		return failures
	}
	store, err := a.store(reading)
	if err != nil {
		return err
	}
	var rows []reportRow
	for i, path := range found.partitions {
		stop := a.progress(func() string {
			return fmt.Sprintf("reading %s, %d of %d", filepath.Base(path), i+1, len(found.partitions))
		})
		report, err := run(path, store)
		stop()
		if ctx.Err() != nil {
			failures = errors.Join(failures, ctx.Err())
			break
		}
		row := reportRow{path, "ok", report.Segments, report.Batches, report.Records, []damageRow{}}
		for _, d := range report.Damage {
			row.State = onDamage
			row.Damage = append(row.Damage, damageRow{d.Path, d.Position, d.Bytes, d.Offsets.From, d.Offsets.To, d.Reason, nullable(d.SavedAs), d.String()})
		}
		if errors.Is(err, partition.ErrCorrupt) {
			row.State = "damaged"
		} else if err != nil {
			row.State = "failed"
		}
		rows, failures = append(rows, row), errors.Join(failures, err)
	}
	a.showReports(rows)
	if failures != nil || len(found.topics) == 0 {
		return failures
	}
	// A partition whose directory is gone was not examined above. Opening the topic finds
	// that, from the partition count in the topic's metadata.
	a.dir = found.dataDir
	return a.eachTopic(reading, found.topics, func(*topic.Topic) error { return nil })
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
