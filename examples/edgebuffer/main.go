// Edgebuffer takes a record from each line of its input and forwards it to Kafka.
// While Kafka is unreachable, the records wait on disk within a fixed budget. If the
// budget runs out, the oldest are deleted, and the loss is logged when Kafka is back. A
// record that Kafka rejects is kept in a second log; when that is full, the program stops.
//
//	sensor | go run ./examples/edgebuffer -brokers localhost:9092 -topic readings
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

type buffer struct {
	dir, topic string
	budget     int64
	logger     *slog.Logger
}

func main() {
	b := buffer{logger: slog.Default()}
	flag.StringVar(&b.dir, "dir", "edge-data", "where records wait")
	flag.StringVar(&b.topic, "topic", "readings", "the topic in Kafka")
	flag.Int64Var(&b.budget, "budget", 1<<30, "the most bytes of disk to use, from 2 MiB")
	brokers := flag.String("brokers", "localhost:9092", "Kafka's addresses, with commas between")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(*brokers, ",")...))
	if err == nil {
		err = b.run(ctx, client, os.Stdin)
		client.Close()
	}
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		b.logger.Error("stopped", "error", err)
		os.Exit(1)
	}
}

// open returns a log that never takes more than budget bytes of disk.
func (b buffer) open(name string, budget int64, policy retention.Policy) (*partition.Partition, error) {
	return partition.Open(filepath.Join(b.dir, name), partition.Options{
		DiskBudget:   budget,
		SegmentBytes: min(budget/8, 64<<20),
		Retention:    policy,
		Logger:       b.logger,
	})
}

// run returns when the input has ended and all of it is in Kafka, or when ctx ends.
func (b buffer) run(ctx context.Context, client *kgo.Client, input io.Reader) (err error) {
	waiting, err := b.open("waiting", b.budget/8*7, retention.Any(retention.Consumed(kafka.DefaultCursor), retention.MakeRoom()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, waiting.Close()) }()
	rejected, err := b.open("rejected", b.budget/8, retention.Forever()) // without MakeRoom, a full log refuses appends
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rejected.Close()) }()

	opts := kafka.Options{
		Topic: b.topic, Origin: true, Logger: b.logger,
		SetAside: func(r *kafka.RejectedError) error {
			_, err := rejected.Append(r.Record)
			return err
		},
		OnMissed: func(_ int, lost partition.Range) {
			b.logger.Error("the buffer overflowed", "lost", lost.To-lost.From)
		},
	}

	running, stop := context.WithCancelCause(ctx)
	var retaining sync.WaitGroup
	retaining.Go(func() {
		retention.Run(running, time.Minute, func(err error) { b.logger.Warn("retention failed", "error", err) }, waiting)
	})
	go func() { stop(b.store(input, waiting)) }() // not waited for, because a read of input cannot be interrupted
	err = kafka.ForwardPartition(running, client, waiting, opts)
	stop(err)
	retaining.Wait()
	if err := context.Cause(running); !errors.Is(err, io.EOF) {
		return err
	}
	opts.StopAtEnd = true
	return kafka.ForwardPartition(ctx, client, waiting, opts)
}

// store appends lines until the input ends, and then returns io.EOF. It logs and drops a
// line that is too long for the budget or for Kafka's default limit.
func (b buffer) store(input io.Reader, to *partition.Partition) error {
	lines := bufio.NewReaderSize(input, int(min(b.budget/16, 1<<20)))
	for dropping := false; ; {
		line, more, err := lines.ReadLine()
		switch {
		case err != nil || dropping:
		case more:
			b.logger.Error("a line is too long, and was dropped", "limit", lines.Size())
		default:
			_, err = to.Append(partition.Record{Value: line})
		}
		if err != nil {
			return err
		}
		dropping = more // the next read returns the rest of a line that is too long
	}
}
