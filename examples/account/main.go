// Account is an event store of many bank accounts. An account is a key, and its balance is the sum
// of that key's events. AppendIf keeps concurrent tellers from overdrawing an account, with no lock,
// and tellers of different accounts never conflict. A request's ID is its token, so a request that
// is sent again, even after a restart, gets the same answer and changes nothing.
//
//	go run ./examples/account DIR ID:ACCOUNT:AMOUNT...
//
// Each request, such as r1:alice:100 or r2:alice:-30, is handled by a teller of its own, all at once.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

type request struct {
	id, account string
	amount      int64
}

// event is the outcome of a request. A refusal is stored too, or a retry could get another answer.
type event struct {
	Amount  int64
	Refused bool
}

type bank struct{ events *topic.Topic }

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "account:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	if len(args) < 2 {
		return errors.New("usage: account DIR ID:ACCOUNT:AMOUNT [ID:ACCOUNT:AMOUNT...]")
	}
	requests := make([]request, len(args)-1)
	for i := range requests {
		requests[i], err = parseRequest(args[i+1])
		if err != nil {
			return err
		}
	}
	dir, err := topic.Open(args[0], topic.Options{Defaults: partition.Options{KeyIndex: true, Retention: retention.Forever()}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	events, err := dir.Ensure("accounts", topic.Config{Partitions: 4})
	if err != nil {
		return err
	}
	b := bank{events}

	answers, failures := make([]string, len(requests)), make([]error, len(requests))
	var tellers sync.WaitGroup
	for i, r := range requests {
		tellers.Go(func() { answers[i], failures[i] = b.handle(ctx, r) })
	}
	tellers.Wait()
	if err := errors.Join(failures...); err != nil {
		return err
	}
	for i, r := range requests {
		balance, _, err := b.load(ctx, []byte(r.account))
		if err == nil {
			_, err = fmt.Fprintf(out, "%s: %s; %s now has %d\n", r.id, answers[i], r.account, balance)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parseRequest(text string) (request, error) {
	fields := strings.Split(text, ":")
	if len(fields) != 3 || fields[0] == "" || fields[1] == "" {
		return request{}, fmt.Errorf("%q is not ID:ACCOUNT:AMOUNT", text)
	}
	amount, err := strconv.ParseInt(fields[2], 10, 32)
	return request{fields[0], fields[1], amount}, err
}

// handle loads the account, decides, and appends the event. If another teller changed the same
// account in between, AppendIf returns ErrConflict, and handle starts again.
func (b bank) handle(ctx context.Context, r request) (answer string, err error) {
	key := []byte(r.account)
	for {
		balance, since, err := b.load(ctx, key)
		if err != nil {
			return "", err
		}
		e := event{Amount: r.amount, Refused: balance+r.amount < 0}
		value, _ := json.Marshal(e) // cannot fail
		unchanged := topic.Condition{Keys: [][]byte{key}, Since: since, Token: r.account + ":" + r.id}
		offset, duplicate, err := b.events.AppendIf(ctx, unchanged, topic.Record{Key: key, Value: value})
		switch {
		case errors.Is(err, partition.ErrConflict):
			continue
		case duplicate:
			e, err = b.eventAt(ctx, key, offset)
			return "already " + e.String(), err
		}
		return e.String(), err
	}
}

// load replays one account's events. since is one past the offset of the last, or 0 if it has none.
func (b bank) load(ctx context.Context, key []byte) (balance, since int64, err error) {
	for record, err := range b.events.RecordsOf(ctx, key, partition.Earliest) {
		var e event
		if err == nil {
			err = json.Unmarshal(record.Value, &e)
		}
		if err != nil {
			return 0, 0, err
		}
		if !e.Refused {
			balance += e.Amount
		}
		since = record.Offset + 1
	}
	return balance, since, nil
}

func (b bank) eventAt(ctx context.Context, key []byte, offset int64) (e event, err error) {
	for record, err := range b.events.RecordsOf(ctx, key, offset) {
		if err == nil {
			err = json.Unmarshal(record.Value, &e)
		}
		return e, err
	}
	return e, topic.ErrNotFound
}

func (e event) String() string {
	if e.Refused {
		return fmt.Sprint("refused ", e.Amount)
	}
	return fmt.Sprint("accepted ", e.Amount)
}
