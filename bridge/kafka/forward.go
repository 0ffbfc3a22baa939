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

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// OriginHeader is the header that Options.Origin adds. Its value is the
// partition's ID, a colon, and the record's local offset in decimal.
const OriginHeader = "seglog.origin"

// DefaultCursor is the default of Options.Cursor, except where Options.CursorFor says
// otherwise.
const DefaultCursor = "kafka"

// Options configure forwarding. With the zero value, no record is ever skipped.
type Options struct {
	// Topic is the topic in Kafka. For Forward, the default is the local topic's name.
	Topic string
	// Cursor names the cursor that stores progress in each local partition. In a topic it
	// is listed as a group. A new cursor starts at the earliest record. If another call is
	// using the cursor, forwarding fails.
	//
	// Give each destination its own cursor: two that share one each get only the records
	// not yet sent to the other. The default name is the same for every cluster and, with
	// ForwardPartition, for every Topic.
	Cursor string

	// ByKey sends a keyed record to the partition that Kafka's default partitioner would
	// choose, so order is preserved only for each key. Without ByKey, local partition i
	// goes to Kafka's partition i, modulo Kafka's partition count when forwarding starts.
	//
	// Before a Topic.Grow that moves keys, let forwarding catch up. Otherwise a moved key's
	// new records can reach Kafka before its old ones.
	ByKey bool
	// Origin adds OriginHeader to each record, after the record's own headers, so that a
	// consumer can drop duplicates. With Origin, a record is synced locally before it is
	// sent.
	Origin bool
	// StopAtEnd makes the call return nil once Kafka has the records that the log held
	// when the call began.
	StopAtEnd bool

	// SetAside is the dead-letter handler: it is called with each record that Kafka
	// rejects permanently. If SetAside returns nil, the cursor passes the record, so store
	// the record durably first. After a crash, SetAside can get the same record again. If
	// SetAside is nil or fails, forwarding stops at the record with a *RejectedError.
	SetAside func(*RejectedError) error
	// OnMissed is called with the offsets that retention or ResetTo removed from local partition n
	// before they were sent, and forwarding continues after them. If OnMissed is nil,
	// forwarding stops there with partition.ErrOutOfRange. No two calls of SetAside or
	// OnMissed run concurrently.
	OnMissed func(n int, offsets partition.Range)
	// Logger gets a message when an outage starts, each minute that it lasts, and when it
	// ends, and a warning if the cluster refuses idempotence. If Logger is nil, nothing is logged.
	Logger *slog.Logger
}

// CursorFor returns the name of the cursor that Forward uses for the topic named local,
// to pass to retention.Consumed, for example. That is Cursor, if set. Otherwise it is
// DefaultCursor, followed by a dot and Topic if Topic is set and differs from local.
func (o Options) CursorFor(local string) string {
	if o.Topic != "" && o.Topic != local {
		return cmp.Or(o.Cursor, DefaultCursor+"."+o.Topic)
	}
	return cmp.Or(o.Cursor, DefaultCursor)
}

// RejectedError reports a record that Kafka rejects permanently: for example, one that
// is too large for the topic, or has no key although the topic is compacted. A timestamp
// too far in the future counts too, although Kafka might accept it later.
type RejectedError struct {
	// Partition and Record.Offset locate the record in the local log.
	Partition int
	Record    partition.Record
	// Err wraps Kafka's *kerr.Error.
	Err error
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("Kafka refuses the record at offset %d of partition %d: %v", e.Record.Offset, e.Partition, e.Err)
}

func (e *RejectedError) Unwrap() error { return e.Err }

// Forward sends every partition of t to Kafka, including partitions added later. t must
// be open for writing. Forward runs until ctx ends, and then returns ctx.Err().
//
// Forward retries through an outage, and while the topic does not exist in Kafka. It
// returns early only for an error that retrying cannot fix: a rejected record, refused
// credentials, an error from the local log, or a panic in a function of the caller's. A later
// call resumes at the cursor. Forward does not return while such a function is running.
func Forward(ctx context.Context, client *kgo.Client, t *topic.Topic, opts Options) error {
	opts.Cursor = opts.CursorFor(t.Name())
	opts.Topic = cmp.Or(opts.Topic, t.Name())
	return forwardAll(ctx, client, opts, func(f *forwarder) error { return f.forwardTopic(ctx, t) })
}

// ForwardPartition is Forward for a single partition, which counts as partition 0.
// Options.Topic is required.
func ForwardPartition(ctx context.Context, client *kgo.Client, p *partition.Partition, opts Options) error {
	return forwardAll(ctx, client, opts, func(f *forwarder) error {
		g := newGroup(ctx)
		release := f.startPartition(g, 0, p)
		defer release()
		return g.wait()
	})
}

// forwarder is the state that the streams of one Forward call share.
type forwarder struct {
	Options
	remote     *remote
	callbackMu chanmutex.Mutex // held to call SetAside or OnMissed
}

// growthInterval is how often a topic is checked for new partitions.
const growthInterval = 500 * time.Millisecond

func forwardAll(ctx context.Context, client *kgo.Client, opts Options, run func(*forwarder) error) (err error) {
	if opts.Topic == "" {
		return errors.New("forward: Options.Topic is empty; name the topic in Kafka")
	}
	opts.Cursor = cmp.Or(opts.Cursor, DefaultCursor)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	f := &forwarder{Options: opts, callbackMu: chanmutex.New()}
	f.remote, err = newRemote(client, opts.Topic, opts.Logger)
	if err == nil {
		err = run(f)
	}
	if err == nil || err == ctx.Err() { //nolint:errorlint // an error that only wraps ctx.Err() has more to say
		return err
	}
	return fmt.Errorf("forward to Kafka's topic %s: %w", opts.Topic, err)
}

// cursorsInUse has a cursorKey for each cursor that a forwarder is using. A map in memory
// is enough, because only one process can open a partition for writing.
var cursorsInUse sync.Map

type cursorKey struct {
	log    *partition.Partition
	cursor string
}

// forwardTopic starts each partition of t, as it appears.
func (f *forwarder) forwardTopic(ctx context.Context, t *topic.Topic) error {
	g := newGroup(ctx)
	for next := 0; ; {
		p, err := t.Partition(next)
		isPastLast := next > 0 && errors.Is(err, topic.ErrNotFound)
		switch {
		case err == nil:
			release := f.startPartition(g, next, p)
			defer release()
			next++
		case !isPastLast:
			g.fail(err)
			return g.wait()
		case f.StopAtEnd || g.ctx.Err() != nil:
			return g.wait()
		default:
			sleep(g.ctx, growthInterval)
		}
	}
}

// startPartition forwards p in g, or fails g if the cursor is in use. Once g has ended,
// release frees the cursor.
func (f *forwarder) startPartition(g *group, number int, p *partition.Partition) (release func()) {
	key := cursorKey{p, f.Cursor}
	if _, inUse := cursorsInUse.LoadOrStore(key, nil); inUse {
		g.fail(fmt.Errorf("another forwarder is using the cursor %q; give each its own Options.Cursor", f.Cursor))
		return func() {}
	}
	g.run(func() error { return f.forward(g.ctx, number, p) })
	return func() { cursorsInUse.Delete(key) }
}

// callback runs call, which calls SetAside or OnMissed, under callbackMu. It fails if ctx
// ends while another callback runs.
func (f *forwarder) callback(ctx context.Context, call func()) error {
	if err := f.callbackMu.LockContext(ctx); err != nil {
		return err
	}
	defer f.callbackMu.Unlock()
	call()
	return nil
}
