package main

import (
	"bufio"
	"errors"
	"io"
	"iter"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// unlimited is the maximum argument count of a command that takes any number.
const unlimited = math.MaxInt

// app is what every command shares.
type app struct {
	in       io.Reader
	out      *bufio.Writer // standard output; a write error is sticky, and run reports it at the final Flush
	messages io.Writer     // standard error
	terminal terminals
	now      func() time.Time
	logger   *slog.Logger // for the data directory; mostly nil

	dir, tier string
	json      bool

	messagesMu sync.Mutex // held to write to messages
}

// terminals says which standard streams are connected to a terminal.
type terminals struct{ in, out, messages bool }

// access is what a command needs of the data directory.
type access int

const (
	reading  access = iota // works beside a running service
	writing                // takes the writer's lock
	creating               // takes the lock, and creates the directory if it is missing
)

var errNoDir = errors.New("name the data directory with --dir or SEGLOG_DIR")

// withDir opens the data directory, runs work, and closes it. Options.Guest makes the
// command use the settings that the owning service stored, and not replace them.
func (a *app) withDir(need access, work func(*topic.Dir) error) error {
	if a.dir == "" {
		return errNoDir
	}
	store, err := a.store(need)
	if err != nil {
		return err
	}
	d, err := topic.Open(a.dir, topic.Options{Partial: need == reading, Defaults: partition.Options{
		Guest: true, ReadOnly: need == reading, MustExist: need != creating, Clock: a.now, Tier: store, Logger: a.logger,
	}})
	if err != nil {
		return err
	}
	err = work(d)
	closeErr := d.Close()
	if closeErr != nil && isClosedPipe(err) {
		// A closed output pipe exits with status 0. Joined with that, closeErr would be lost.
		return closeErr
	}
	return errors.Join(err, closeErr)
}

func (a *app) withTopic(need access, name string, work func(*topic.Topic) error) error {
	return a.eachTopic(need, []string{name}, work)
}

// eachTopic runs work on the topics named, or on all if names is empty. It continues
// after a failure, and returns the errors joined.
func (a *app) eachTopic(need access, names []string, work func(*topic.Topic) error) error {
	return a.withDir(need, func(d *topic.Dir) error { return eachTopicIn(d, names, ifReadable(work)) })
}

// ifReadable returns work that fails instead if a partition did not open. The partitions that a
// broker's directory does not have are no failure.
func ifReadable(work func(*topic.Topic) error) func(*topic.Topic) error {
	return func(t *topic.Topic) error {
		for n := range t.Partitions() {
			if _, err := t.Partition(n); err != nil && !errors.Is(err, topic.ErrNotFound) {
				return err
			}
		}
		return work(t)
	}
}

// present yields the partitions that opened, with their numbers.
func present(t *topic.Topic) iter.Seq2[int, *partition.Partition] {
	return func(yield func(int, *partition.Partition) bool) {
		for n, p := range t.Partitions() {
			if p != nil && !yield(n, p) {
				return
			}
		}
	}
}

// presentList is present without the numbers.
func presentList(t *topic.Topic) []*partition.Partition {
	return slices.DeleteFunc(t.Partitions(), func(p *partition.Partition) bool { return p == nil })
}

func eachTopicIn(d *topic.Dir, names []string, work func(*topic.Topic) error) (failures error) {
	if len(names) == 0 {
		names, failures = d.Topics()
	}
	for _, name := range names {
		t, err := d.Topic(name)
		if err == nil {
			err = work(t)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// valuesOf returns a partition's settings as numbers.
func valuesOf(p *partition.Partition) *settings.Values {
	var list []settings.Property
	for _, s := range p.Settings() {
		list = append(list, settings.Property{Name: s.Name, Value: s.Value})
	}
	level, _ := settings.Parse(list) // cannot fail: package settings formatted these values
	values := settings.Resolve(level)
	return &values
}

// anyHas reports whether the settings of any partition pass a test.
func anyHas(t *topic.Topic, test func(*settings.Values) bool) bool {
	return slices.ContainsFunc(presentList(t), func(p *partition.Partition) bool { return test(valuesOf(p)) })
}

func isCompacted(t *topic.Topic) bool { return anyHas(t, (*settings.Values).Compacts) }

func dropsSegments(t *topic.Topic) bool { return anyHas(t, (*settings.Values).Deletes) }

func isIndexed(t *topic.Topic) bool {
	return anyHas(t, func(v *settings.Values) bool { return v[settings.KeyIndex] != 0 })
}
