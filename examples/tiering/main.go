// Tiering keeps a day of readings on the disk and a year in a store, reads them as
// one log, loses the disk, and restores the log from the store.
//
//	go run ./examples/tiering                     # the store is a temporary directory
//	go run ./examples/tiering s3://bucket/prefix  # with the usual AWS_ variables
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	root, err := os.MkdirTemp("", "seglog-tiering")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	var store tier.Store
	if len(args) > 0 {
		store, err = s3.New(args[0], s3.Options{})
	} else {
		store, err = tier.Dir(filepath.Join(root, "cold"))
	}
	if err != nil {
		return err
	}

	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) // the example's clock, so that a month passes at once
	dir, opts := filepath.Join(root, "readings"), partition.Options{
		Tier:       store,
		Properties: map[string]string{"segment.ms": "23h", "local.retention.ms": "1d", "retention.ms": "365d"},
		Clock:      func() time.Time { return now },
	}
	var name string
	err = withPartition(dir, opts, func(p *partition.Partition) error {
		name = p.ArchiveName()
		for hour := range 30 * 24 {
			now = now.Add(time.Hour)
			if _, err := p.Append(partition.Record{Value: fmt.Appendf(nil, "reading %d", hour)}); err != nil {
				return err
			}
			// A service would run this in the background: go retention.Run(ctx, 0, onError, p)
			if _, err := p.Retain(ctx); err != nil {
				return err
			}
		}
		return report(ctx, out, "after a month", p)
	})
	if err != nil {
		return err
	}

	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if _, err := partition.Restore(ctx, store, name, dir); err != nil {
		return err
	}
	err = withPartition(dir, opts, func(p *partition.Partition) error { return report(ctx, out, "after losing the disk", p) })
	return errors.Join(err, partition.Purge(ctx, store, name))
}

func withPartition(dir string, opts partition.Options, work func(*partition.Partition) error) error {
	p, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(work(p), p.Close())
}

// report reads from January 10 on. The calls are the same as for a log without a tier.
func report(ctx context.Context, out io.Writer, when string, p *partition.Partition) error {
	from, err := p.OffsetAt(ctx, time.Date(2026, 1, 10, 0, 0, 0, 0, time.UTC))
	if err != nil {
		return err
	}
	var values []string
	for record, err := range p.Records(ctx, from) {
		if err != nil {
			return err // partition.ErrUnavailable, if the store is down
		}
		values = append(values, string(record.Value))
	}
	s := p.Stats()
	_, err = fmt.Fprintf(out, "%s: %d segments, %d of them on the disk; since January 10, %s to %s\n",
		when, s.Segments, s.LocalSegments, values[0], values[len(values)-1])
	return err
}
