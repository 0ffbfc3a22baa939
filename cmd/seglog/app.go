package main

import (
	"bufio"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// many is the most arguments of a command that takes any number.
const many = math.MaxInt

// app is what every command shares.
type app struct {
	in       io.Reader
	out      *bufio.Writer // data; it keeps its first error for the last Flush
	messages io.Writer
	terminal terminals
	now      func() time.Time

	dir, tier string
	json      bool

	noting sync.Mutex // held to write to messages
}

// terminals says which streams a person is at.
type terminals struct{ in, out, messages bool }

// access is what a command needs of the data directory.
type access int

const (
	reading  access = iota // works beside a running service
	writing                // takes the writer's lock
	creating               // and makes the directory
)

var errNoDir = errors.New("name the data directory with --dir or SEGLOG_DIR")

// withDir runs work on the data directory, as a guest of the service that owns it.
func (a *app) withDir(need access, work func(*topic.Dir) error) error {
	if a.dir == "" {
		return errNoDir
	}
	store, err := a.store(need)
	if err != nil {
		return err
	}
	d, err := topic.Open(a.dir, topic.Options{Defaults: partition.Options{
		Guest: true, ReadOnly: need == reading, MustExist: need != creating, Clock: a.now, Tier: store,
	}})
	if err != nil {
		return err
	}
	err = work(d)
	closeErr := d.Close()
	if closeErr != nil && isClosedPipe(err) {
		return closeErr // which must not pass for a clean end
	}
	return errors.Join(err, closeErr)
}

func (a *app) withTopic(need access, name string, work func(*topic.Topic) error) error {
	return a.withDir(need, func(d *topic.Dir) error {
		t, err := d.Topic(name)
		if err != nil {
			return err
		}
		return work(t)
	})
}

// eachTopic runs work on the topics named, or else on all. One that fails stops no other.
func (a *app) eachTopic(need access, names []string, work func(*topic.Topic) error) error {
	return a.withDir(need, func(d *topic.Dir) error { return eachTopicIn(d, names, work) })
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
	level, _ := settings.Parse(list) // they were written as it reads them
	values := settings.Resolve(level)
	return &values
}
