// Package kafka stores and forwards: it sends a local log to a Kafka cluster, and
// lets the log hold the records for as long as the cluster is out of reach.
//
//	client, err := kgo.NewClient(kgo.SeedBrokers("kafka:9092"))
//	...
//	err = kafka.Forward(ctx, client, orders, kafka.Options{})
//
// Keys, values, headers and times are kept. A local partition's records reach Kafka
// in order, at least once: its cursor passes a record only after every in-sync
// replica has it, so a crash or a lost answer repeats records but drops none.
//
// The client brings the brokers, TLS and SASL. Of its producer options, these
// apply: ProducerBatchCompression or WithCompressor, ProducerBatchMaxBytes,
// ProduceRequestTimeout and AllowAutoTopicCreation. RetryBackoffFn paces the
// retries, which never end. Each partition holds about two batches in memory,
// however long an outage lasts.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// OriginHeader is the header that Options.Origin adds. Its value is the
// partition's ID, a colon, and the record's local offset in decimal.
const OriginHeader = "seglog.origin"

// DefaultCursor is the default of Options.Cursor, but see Options.CursorFor.
const DefaultCursor = "kafka"

// Options configure forwarding. With the zero value, no record is ever passed over.
type Options struct {
	// Topic is the topic in Kafka. For Forward, the default is the local topic's name.
	Topic string
	// Cursor names the cursor that records progress in each partition; in a topic
	// it shows as a group. A new one starts at the earliest record. Each destination
	// needs its own, or it gets only what the others have not: the default tells no
	// two clusters apart, nor two topics of ForwardPartition. A cursor that another
	// call is using is refused.
	Cursor string

	// ByKey sends a keyed record where Kafka's own producer would, so only each key's
	// records stay in order. Otherwise all of local partition i goes to partition i,
	// modulo the number that Kafka has when forwarding starts. Drain the backlog
	// before a Grow that moves keys, or their new records can overtake the old.
	ByKey bool
	// Origin adds OriginHeader to each record, after its own headers, so that a
	// consumer can drop duplicates. A record is then synced before it is sent.
	Origin bool
	// StopAtEnd returns nil once the records that were there at the call are in Kafka.
	StopAtEnd bool

	// SetAside gets each record that Kafka will never take. If it returns nil, the
	// cursor passes the record, so it must have stored it durably. After a crash it
	// can get a record again. If SetAside is nil or fails, forwarding stops at the
	// record with a *RejectedError.
	SetAside func(*RejectedError) error
	// OnMissed hears of offsets that retention dropped from local partition n before
	// they were sent, and forwarding goes on after them. If it is nil, that is
	// partition.ErrOutOfRange. No two calls of SetAside or OnMissed overlap.
	OnMissed func(n int, offsets partition.Range)
	// Logger hears of an outage when it starts, each minute, and when it ends. Nil is silent.
	Logger *slog.Logger
}

// CursorFor returns the cursor that Forward uses for the local topic with a name, as
// retention.Consumed needs it. If Topic is another name, the default is
// DefaultCursor, a dot and Topic.
func (o Options) CursorFor(local string) string {
	if o.Topic != "" && o.Topic != local {
		return cmp.Or(o.Cursor, DefaultCursor+"."+o.Topic)
	}
	return cmp.Or(o.Cursor, DefaultCursor)
}

// RejectedError is a record that Kafka will never take: it is too large for the
// topic, say, or has no key and the topic is compacted. One dated too far ahead
// counts too, although Kafka might take it later.
type RejectedError struct {
	// Partition is the local one's number, and Record has its local offset.
	Partition int
	Record    partition.Record
	// Err wraps Kafka's *kerr.Error.
	Err error
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("Kafka refuses the record at offset %d of partition %d: %v", e.Record.Offset, e.Partition, e.Err)
}

func (e *RejectedError) Unwrap() error { return e.Err }

// Forward sends every partition of a topic to Kafka, those added meanwhile too,
// until ctx ends; the error is then the context's own. It waits out an outage, and
// a topic that Kafka does not have yet. It returns early only for what needs a
// person: a rejected record, refused credentials, or an error of the local log,
// which must be open for writing. Call it again to carry on from the cursor.
func Forward(ctx context.Context, client *kgo.Client, t *topic.Topic, opts Options) error {
	opts.Topic, opts.Cursor = cmp.Or(opts.Topic, t.Name()), opts.CursorFor(t.Name())
	return forwardAll(ctx, client, t.Partitions, opts)
}

// ForwardPartition is Forward for a log that is one partition, whose number is 0.
func ForwardPartition(ctx context.Context, client *kgo.Client, p *partition.Partition, opts Options) error {
	return forwardAll(ctx, client, func() []*partition.Partition { return []*partition.Partition{p} }, opts)
}

// forwarder is what the streams of one call share.
type forwarder struct {
	Options
	remote    *remote
	reporting sync.Mutex
}

// growthInterval is how often a topic is checked for new partitions.
const growthInterval = 500 * time.Millisecond

func forwardAll(ctx context.Context, client *kgo.Client, partitions func() []*partition.Partition, opts Options) (err error) {
	if opts.Topic == "" {
		return errors.New("forward: Options.Topic is empty; name the topic in Kafka")
	}
	opts.Cursor, opts.Logger = cmp.Or(opts.Cursor, DefaultCursor), cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	f := &forwarder{Options: opts}
	if f.remote, err = newRemote(client, opts.Topic, opts.Logger); err == nil {
		err = f.run(ctx, partitions)
	}
	if err == nil || err == ctx.Err() { //nolint:errorlint // a wrapped one has another cause
		return err
	}
	return fmt.Errorf("forward to Kafka's topic %s: %w", opts.Topic, err)
}

// claims holds a claim for each cursor that a forwarder is using. Only one process can write a log.
var claims sync.Map

type claim struct {
	log    *partition.Partition
	cursor string
}

func (f *forwarder) run(ctx context.Context, partitions func() []*partition.Partition) error {
	g := newGroup(ctx)
	for started := 0; ; pause(g.ctx, growthInterval) {
		for all := partitions(); started < len(all); started++ {
			number, mine := started, claim{all[started], f.Cursor}
			if _, taken := claims.LoadOrStore(mine, nil); taken {
				g.run(func() error {
					return fmt.Errorf("another forwarder is using the cursor %q; give each its own Options.Cursor", f.Cursor)
				})
				return g.wait()
			}
			defer claims.Delete(mine)
			g.run(func() error { return f.forward(g.ctx, number, all[number]) })
		}
		if f.StopAtEnd || g.ctx.Err() != nil {
			return g.wait()
		}
	}
}

// report runs one of the caller's functions.
func (f *forwarder) report(call func()) {
	f.reporting.Lock()
	defer f.reporting.Unlock()
	call()
}
