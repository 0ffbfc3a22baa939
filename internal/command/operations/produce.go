package operations

import (
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Settings has a partition's settings as its result.
var Settings = Operation[SettingsRequest, None, []settings.Property]{"settings", readSettings}

// SettingsRequest names a partition.
type SettingsRequest struct {
	Topic     string
	Partition int
}

func readSettings(_ context.Context, d *topic.Dir, r SettingsRequest, _ Output[None]) (list []settings.Property, err error) {
	err = inspect.EachReadable(d, []string{r.Topic}, func(t *topic.Topic) error {
		p, err := t.Partition(r.Partition)
		if err == nil {
			list = inspect.Properties(p)
		}
		return err
	})
	return list, err
}

// Produce appends records, and syncs them.
var Produce = Operation[ProduceRequest, None, Produced]{"produce", produce}

// ProduceRequest is the records of one append.
type ProduceRequest struct {
	Topic     string
	Partition int // -1 lets the topic's partitioner choose
	Records   Records
}

// Produced says what became of the records.
type Produced struct {
	// Written has an element for each record, or none if nothing was written.
	Written []bool
	// Unknown means that the others may have been written too.
	Unknown bool
}

func produce(_ context.Context, d *topic.Dir, r ProduceRequest, _ Output[None]) (Produced, error) {
	t, err := d.Topic(r.Topic)
	if err != nil {
		return Produced{}, err
	}
	results := make([]topic.Result, len(r.Records))
	if r.Partition < 0 {
		results, err = t.Append(r.Records...)
	} else {
		_, err = t.AppendTo(r.Partition, r.Records...)
		for i := range results {
			results[i] = topic.Result{Partition: r.Partition, Err: err}
		}
	}
	produced, synced := Produced{Written: make([]bool, len(results))}, map[int]bool{}
	for i, result := range results {
		if _, tried := synced[result.Partition]; !tried && result.Err == nil {
			syncErr := syncPartition(t, result.Partition)
			synced[result.Partition], err = syncErr == nil, errors.Join(err, syncErr)
		}
		produced.Written[i] = result.Err == nil && synced[result.Partition]
	}
	produced.Unknown = errors.Is(err, partition.ErrUnknownOutcome)
	return produced, err
}

// syncPartition is for a service that has a SyncInterval.
func syncPartition(t *topic.Topic, n int) error {
	p, err := t.Partition(n)
	if err == nil && p.SyncedOffset() < p.EndOffset() {
		err = p.Sync()
	}
	if err != nil && !errors.Is(err, partition.ErrUnknownOutcome) {
		return fmt.Errorf("%w: %w", partition.ErrUnknownOutcome, err)
	}
	return err
}
