// Statestore is a key-value store that stays within a disk budget, however often its keys change.
// Compaction removes the old values, a tombstone deletes a key, and the key index finds the newest
// value without holding the keys in memory. Each line of input is a command:
//
//	printf 'set alice 3 apples\nget alice\ndelete alice\n' | go run ./examples/statestore -dir state
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

type store struct{ log *partition.Partition }

func main() {
	dir := flag.String("dir", "state", "where the store is kept")
	budget := flag.Int64("budget", 64<<20, "the most bytes of disk to use")
	flag.Parse()
	if err := run(context.Background(), *dir, *budget, os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "statestore:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir string, budget int64, in io.Reader, out io.Writer) (err error) {
	// An append that would exceed the budget compacts first. It gets ErrFull only if the newest
	// values and the recent tombstones leave no room, and no value is ever dropped to make some.
	log, err := partition.Open(dir, partition.Options{
		KeyIndex: true, DiskBudget: budget,
		Properties: map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "1h"},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()

	// Retention compacts in the background, so that few appends have to wait for that.
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { retention.Run(ctx, 0, func(err error) { fmt.Fprintln(os.Stderr, "statestore:", err) }, log) })

	lines := bufio.NewScanner(in)
	for lines.Scan() {
		if err := (store{log}).execute(ctx, lines.Text(), out); err != nil {
			return err
		}
	}
	return lines.Err()
}

func (s store) execute(ctx context.Context, line string, out io.Writer) error {
	switch words := strings.SplitN(line, " ", 3); {
	case line == "":
		return nil
	case words[0] == "set" && len(words) == 3:
		return s.set(words[1], words[2])
	case words[0] == "delete" && len(words) == 2:
		return s.delete(ctx, words[1])
	case words[0] == "get" && len(words) == 2:
		value, found, err := s.get(ctx, words[1])
		if err != nil {
			return err
		} else if !found {
			value = "(none)"
		}
		_, err = fmt.Fprintln(out, value)
		return err
	}
	return fmt.Errorf("%.40q is not set KEY VALUE, get KEY or delete KEY", line)
}

func (s store) set(key, value string) error {
	_, err := s.log.Append(partition.Record{Key: []byte(key), Value: []byte(value)})
	return err
}

// delete appends a tombstone: a record whose value is nil. An empty value is not one. If the store
// is too full even for that, it erases the key's records, which is slower.
func (s store) delete(ctx context.Context, key string) error {
	_, err := s.log.Append(partition.Record{Key: []byte(key)})
	if errors.Is(err, partition.ErrFull) {
		_, err = s.log.Erase(ctx, func(r partition.Record) bool { return string(r.Key) == key })
	}
	return err
}

// get treats a tombstone like a key that was never set, as compaction turns the one into the other.
func (s store) get(ctx context.Context, key string) (value string, found bool, err error) {
	record, err := s.log.Last(ctx, []byte(key))
	if errors.Is(err, partition.ErrNotFound) {
		return "", false, nil
	}
	return string(record.Value), record.Value != nil, err
}
