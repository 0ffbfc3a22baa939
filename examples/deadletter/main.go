// Deadletter retries a record that fails, and after three attempts moves it to a dead-letter
// topic, so that one poison record does not hold up its partition for ever.
//
//	go run ./examples/deadletter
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
	"time"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

const maxAttempts, retryPause = 3, 10 * time.Millisecond

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "deadletter:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	path, err := os.MkdirTemp("", "seglog-deadletter")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(path)) }()
	dir, err := topic.Open(path, topic.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	payments, err := dir.Create("payments", topic.Config{Partitions: 1})
	if err != nil {
		return err
	}
	deadLetters, err := dir.Create("payments-dead", topic.Config{Partitions: 1})
	if err != nil {
		return err
	}
	amounts := []string{"10", "20", "thirty", "40"}
	for _, amount := range amounts {
		if _, err := payments.Append(topic.Record{Value: []byte(amount)}); err != nil {
			return err
		}
	}

	member, err := payments.Group("billing").Join(topic.MemberOptions{})
	if err != nil {
		return err
	}
	defer member.Leave()
	c := &consumer{member: member, deadLetters: deadLetters, out: out, failures: map[position]int{}}
	for left := len(amounts); left > 0; { // a service would loop until ctx ends
		done, err := c.consumeBatch(ctx)
		if err != nil {
			return err
		}
		left -= done
	}

	for r, err := range deadLetters.Partitions()[0].Records(ctx, partition.Earliest) {
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "dead letter %q from %s: %s\n", r.Value, r.Headers[0].Value, r.Headers[1].Value)
	}
	return nil
}

type position struct {
	partition int
	offset    int64
}

type consumer struct {
	member      *topic.Member
	deadLetters *topic.Topic
	out         io.Writer
	failures    map[position]int // in memory, so a restart gives a record its attempts again
}

// consumeBatch commits the records before the first that needs a retry, and returns their count.
// The others come again in a later batch.
func (c *consumer) consumeBatch(ctx context.Context) (done int, err error) {
	batch, err := c.member.Poll(ctx)
	if err != nil {
		return 0, err
	}
	for i, r := range batch.Records {
		retry, err := c.attempt(position{batch.Partition, r.Offset}, r)
		if retry || err != nil {
			err = errors.Join(err, batch.CommitFirst(i))
			time.Sleep(retryPause)
			return i, err
		}
	}
	return len(batch.Records), batch.Commit()
}

func (c *consumer) attempt(at position, r topic.Record) (retry bool, err error) {
	cause := c.charge(r)
	if cause == nil {
		delete(c.failures, at)
		return false, nil
	}
	c.failures[at]++
	fmt.Fprintf(c.out, "attempt %d at offset %d failed\n", c.failures[at], at.offset)
	if c.failures[at] < maxAttempts {
		return true, nil
	}
	delete(c.failures, at)
	// The dead letter is durable before the commit passes the record. So a crash between the two
	// can store it twice, but cannot lose it.
	_, err = c.deadLetters.Append(topic.Record{Key: r.Key, Value: r.Value, Headers: append(r.Headers,
		topic.Header{Key: "source", Value: fmt.Appendf(nil, "payments-%d@%d", at.partition, at.offset)},
		topic.Header{Key: "error", Value: []byte(cause.Error())},
	)})
	return false, err
}

func (c *consumer) charge(r topic.Record) error {
	amount, err := strconv.Atoi(string(r.Value))
	if err != nil {
		return errors.New("the amount is not a number")
	}
	fmt.Fprintln(c.out, "charged", amount)
	return nil
}
