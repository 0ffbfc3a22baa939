package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/topic"
)

func getCommand(a *app) *cobra.Command {
	var keys keyParser
	var only option[int]
	c := leaf("get TOPIC KEY", "Print a key's newest value; fail if it has none, or is deleted", 2, 2, func(ctx context.Context, args []string) error {
		key, err := keys.parse(args[1])
		if err != nil {
			return err
		}
		var found placedRecord
		stop := a.progress(func() string { return "looking for the key" })
		err = a.withDir(reading, func(d *topic.Dir) error {
			t, err := d.Topic(args[0])
			if err == nil {
				found, err = lookUp(ctx, t, key, only)
			}
			return err
		})
		stop()
		if err != nil {
			return err
		}
		if found.Value != nil || a.json {
			_, _ = a.out.Write((&recordFormat{app: a}).append(nil, found.partition, &found.Record))
		}
		if found.Value == nil {
			return fmt.Errorf("key %s is deleted: its newest record is a tombstone, at offset %d of partition %d", preview(key), found.Offset, found.partition)
		}
		return nil
	})
	keys.addFlag(c)
	only.add(c, "partition", "N", atLeast(0), "look in this partition, and not in the key's own")
	return c
}

// placedRecord is a record and the number of its partition.
type placedRecord struct {
	topic.Record
	partition int
}

// lookUp returns the newest record of a key. It fails if several partitions that it searches
// have the key, because their records have no order.
func lookUp(ctx context.Context, t *topic.Topic, key []byte, only option[int]) (placedRecord, error) {
	numbers, err := partitionsToSearch(t, key, only)
	if err != nil {
		return placedRecord{}, err
	}
	var found []placedRecord
	for _, n := range numbers {
		p, err := t.Partition(n)
		if err != nil {
			return placedRecord{}, err
		}
		r, err := p.Last(ctx, key)
		if err == nil {
			found = append(found, placedRecord{r, n})
		} else if !errors.Is(err, topic.ErrNotFound) {
			return placedRecord{}, err
		}
	}
	switch {
	case len(found) == 0 && len(numbers) < len(t.Partitions()):
		return placedRecord{}, fmt.Errorf("key %s %w in partition %d of topic %s; consume --key searches them all", preview(key), topic.ErrNotFound, numbers[0], t.Name())
	case len(found) == 0:
		return placedRecord{}, fmt.Errorf("key %s %w in topic %s", preview(key), topic.ErrNotFound, t.Name())
	case len(found) == 1:
		return found[0], nil
	}
	return placedRecord{}, fmt.Errorf("key %s has records in partitions %d and %d; %s", preview(key), found[0].partition, found[1].partition, searchAdvice)
}

const searchAdvice = "name one with --partition, or see them all with consume --key"

// partitionsToSearch returns the key's own partition, or all if the partitioner is in a service's code.
func partitionsToSearch(t *topic.Topic, key []byte, only option[int]) ([]int, error) {
	d := t.Describe()
	if only.given {
		return []int{only.value}, nil
	} else if d.KeysMoved {
		return nil, fmt.Errorf("%w: topic %s was grown with --move-keys, so a key may have records in several partitions; %s", topic.ErrKeysMove, d.Name, searchAdvice)
	}
	for _, known := range operations.Partitioners {
		if known.Name == d.Partitioner {
			return []int{known.Place(key, len(d.Partitions))}, nil
		}
	}
	all := make([]int, len(d.Partitions))
	for n := range all {
		all[n] = n
	}
	return all, nil
}
