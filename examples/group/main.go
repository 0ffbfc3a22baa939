// Group shares a topic among workers. One of them quits without committing, and the
// others take over its partitions: every event is handled, in order for each user.
//
//	go run ./examples/group
//
// It leaves nothing behind.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"github.com/seglog/seglog/topic"
)

const users, eventsEach, workers = 20, 50, 3

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "group:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	path, err := os.MkdirTemp("", "seglog-group")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(path)) }()
	dir, err := topic.Open(path, topic.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	clicks, err := dir.Create("clicks", topic.Config{Partitions: 6})
	if err != nil {
		return err
	}
	if err := produce(clicks); err != nil {
		return err
	}

	group := clicks.Group("counter")
	members := make([]*topic.Member, workers)
	for i := range members {
		if members[i], err = group.Join(topic.MemberOptions{MaxRecords: 40}); err != nil {
			return err
		}
	}
	for i, m := range members {
		fmt.Fprintf(out, "worker %d has partitions %v\n", i, m.Partitions())
	}
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	counts := &counter{next: map[string]int{}, finish: finish}
	var running sync.WaitGroup
	for i, m := range members {
		running.Go(func() {
			if err := work(ctx, m, counts, i == 0); err != nil {
				finish(err)
			}
		})
	}
	running.Wait()
	if !errors.Is(context.Cause(ctx), errDone) {
		return context.Cause(ctx)
	}

	positions, err := group.Positions()
	lag := int64(0)
	for _, p := range positions {
		lag += p.Lag
	}
	fmt.Fprintf(out, "handled %d events in order, and dropped %d repeats; the lag is %d\n", counts.handled, counts.repeats, lag)
	return err
}

// produce numbers each user's events. A key keeps them in one partition, and so in order.
func produce(clicks *topic.Topic) error {
	var records []topic.Record
	for n := range eventsEach {
		for user := range users {
			records = append(records, topic.Record{Key: fmt.Append(nil, "user-", user), Value: fmt.Append(nil, n)})
		}
	}
	_, err := clicks.Append(records...)
	return err
}

// work is the loop of a consumer: poll, handle, commit. After a failure it leaves the
// group, so that the next owner starts at the committed offset. To stay in the group and
// retry, see examples/deadletter.
func work(ctx context.Context, m *topic.Member, counts *counter, quits bool) error {
	defer m.Leave()
	for {
		batch, err := m.Poll(ctx)
		if err != nil {
			return err
		}
		if err := counts.handle(batch.Records); err != nil || quits {
			return err
		}
		if err := batch.Commit(); err != nil {
			return err
		}
		counts.committed(len(batch.Records))
	}
}

var errDone = errors.New("every event is committed")

// counter ignores an event that it has already handled, since delivery is at least once.
type counter struct {
	mu                     sync.Mutex
	next                   map[string]int // by user
	handled, repeats, done int
	finish                 context.CancelCauseFunc
}

func (c *counter) handle(records []topic.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		switch n, err := strconv.Atoi(string(r.Value)); {
		case err != nil:
			return err
		case n > c.next[string(r.Key)]:
			return fmt.Errorf("event %d of %s came early", n, r.Key)
		case n < c.next[string(r.Key)]:
			c.repeats++
		default:
			c.next[string(r.Key)]++
			c.handled++
		}
	}
	return nil
}

func (c *counter) committed(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done += n
	if c.done == users*eventsEach {
		c.finish(errDone)
	}
}
