// Account is an event-sourced bank account. The log of changes is the source of truth.
// AppendAt keeps concurrent tellers from overdrawing it, with no lock, and
// snapshots keep loading it short.
//
//	go run ./examples/account DIR AMOUNT...
//
// Each amount, such as 100 or -30, is handled by a teller of its own, all at once.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

const snapshotEvery = 10

var errOverdrawn = errors.New("the balance is too low")

// state is the account after the events below Version.
type state struct{ Version, Balance int64 }

type account struct{ events, snapshots *partition.Partition }

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "account:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	if len(args) == 0 {
		return errors.New("usage: account DIR [AMOUNT...]")
	}
	amounts := make([]int64, len(args)-1)
	for i := range amounts {
		amounts[i], err = strconv.ParseInt(args[i+1], 10, 32)
		if err != nil {
			return err
		}
	}
	dir, err := topic.Open(args[0], topic.Options{Defaults: partition.Options{Retention: retention.Forever()}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	events, err1 := dir.Ensure("events", topic.Config{Partitions: 1})
	snapshots, err2 := dir.Ensure("snapshots", topic.Config{Partitions: 1})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	a := account{events.Partitions()[0], snapshots.Partitions()[0]}

	outcomes := make([]error, len(amounts))
	var tellers sync.WaitGroup
	for i, amount := range amounts {
		tellers.Go(func() { outcomes[i] = a.change(ctx, amount) })
	}
	tellers.Wait()
	for i, err := range outcomes {
		if errors.Is(err, errOverdrawn) {
			_, err = fmt.Fprintf(out, "refused %d: %v\n", amounts[i], err)
		}
		if err != nil {
			return err
		}
	}
	s, replayed, err := a.load(ctx)
	if err == nil {
		_, err = fmt.Fprintf(out, "the balance is %d after %d events; loading it replayed %d\n", s.Balance, s.Version, replayed)
	}
	return err
}

// change loads the state, checks the balance and appends the event. If another teller
// appended in between, AppendAt returns ErrConflict, and change starts again.
func (a account) change(ctx context.Context, amount int64) error {
	for {
		s, _, err := a.load(ctx)
		if err != nil {
			return err
		} else if s.Balance+amount < 0 {
			return errOverdrawn
		}
		err = a.events.AppendAt(s.Version, partition.Record{Value: strconv.AppendInt(nil, amount, 10)})
		if errors.Is(err, partition.ErrConflict) {
			continue
		}
		s = state{s.Version + 1, s.Balance + amount}
		if err == nil && s.Version%snapshotEvery == 0 {
			a.snapshot(s)
		}
		return err
	}
}

// load replays the events that came after the last snapshot.
func (a account) load(ctx context.Context) (s state, replayed int, err error) {
	if end := a.snapshots.EndOffset(); end > 0 {
		last, err := a.snapshots.Get(ctx, end-1)
		if err == nil {
			err = json.Unmarshal(last.Value, &s)
		}
		if err != nil {
			return s, 0, err
		}
	}
	for event, err := range a.events.Records(ctx, s.Version) {
		if err != nil {
			return s, 0, err
		}
		amount, err := strconv.ParseInt(string(event.Value), 10, 64)
		if err != nil {
			return s, 0, err
		}
		s = state{event.Offset + 1, s.Balance + amount}
		replayed++
	}
	return s, replayed, nil
}

// snapshot stores s. A failure is harmless: load then replays more events.
func (a account) snapshot(s state) {
	value, _ := json.Marshal(s) // cannot fail
	if _, err := a.snapshots.Append(partition.Record{Value: value}); err != nil {
		fmt.Fprintln(os.Stderr, "account: no snapshot:", err)
	}
}
