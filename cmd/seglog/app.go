package main

import (
	"bufio"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/command/inspect"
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

	dir, tier string
	json      bool

	messagesMu sync.Mutex // held to write to messages
}

// terminals says which standard streams are connected to a terminal.
type terminals struct{ in, out, messages bool }

// access is what a command needs of the data directory.
type access int

const (
	reading    access = iota // works beside a running service
	previewing               // is reading, unless a service can be asked, whose policy and store then apply
	writing                  // takes the writer's lock
	creating                 // takes the lock, and creates the directory if it is missing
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
		Guest: true, ReadOnly: need == reading, MustExist: need != creating, Clock: a.now, Tier: store,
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

// eachTopic is inspect.EachReadable in the data directory.
func (a *app) eachTopic(need access, names []string, work func(*topic.Topic) error) error {
	return a.withDir(need, func(d *topic.Dir) error { return inspect.EachReadable(d, names, work) })
}
