package operations

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/topic"
)

const (
	// A request must arrive within requestTimeout, and be no larger than maxRequest.
	requestTimeout = time.Minute
	maxRequest     = 1 << 30
	// stopTimeout is how long a command has to take its result when the service stops.
	stopTimeout = time.Second
)

var (
	errStopping    = errors.New("the service is stopping")
	errCommandGone = errors.New("the command has failed or gone")
)

// answerer is an Operation of any type.
type answerer interface {
	is(name string) bool
	answer(context.Context, *topic.Dir, *call)
}

var all = []answerer{CreateTopic, GrowTopic, DeleteTopic, Settings, Produce, Consume, ResetGroup, DeleteGroup, Retain, Compact, Erase}

// call is the service's end of a connection.
type call struct {
	conn   net.Conn
	in     io.LimitedReader
	from   *gob.Decoder
	header header
	// timeout closes the connection unless the request arrives.
	timeout *time.Timer

	mu      sync.Mutex // held to send an update and take its reply
	to      *gob.Encoder
	replies chan reply // closed when the connection ends
}

// Answer serves the one call on conn, and closes it.
func Answer(ctx context.Context, conn net.Conn, d *topic.Dir) {
	defer conn.Close()
	c := &call{conn: conn, in: io.LimitedReader{R: conn, N: maxRequest}, to: gob.NewEncoder(conn), replies: make(chan reply, 1)}
	c.from = gob.NewDecoder(&c.in)
	c.timeout = time.AfterFunc(requestTimeout, func() { _ = conn.Close() })
	defer c.timeout.Stop()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(stopTimeout)) })()

	var theirs int
	if c.from.Decode(&theirs) != nil || c.to.Encode(protocol) != nil || theirs != protocol {
		return // the command reports a mismatch
	}
	if c.from.Decode(&c.header) != nil {
		return
	}
	for _, o := range all {
		if o.is(c.header.Operation) {
			o.answer(ctx, d, c)
			return
		}
	}
	c.refuse(fmt.Errorf("the service does not know the operation %.40q; %s", c.header.Operation, sameRelease))
}

func (c *call) refuse(err error) {
	_ = c.to.Encode(struct{ Error string }{err.Error()}) // which fits every type of update
}

func (o Operation[Request, Event, Result]) is(name string) bool { return o.name == name }

func (o Operation[Request, Event, Result]) answer(service context.Context, d *topic.Dir, c *call) {
	var request Request
	if err := c.from.Decode(&request); c.in.N == 0 {
		c.refuse(fmt.Errorf("the service takes no request of more than %d bytes; split the input", maxRequest))
		return
	} else if unknown := c.header.unknownFields(request); len(unknown) > 0 {
		c.refuse(fmt.Errorf("the service's %s does not know %.200s, so nothing was done; %s", o.name, strings.Join(unknown, ", "), sameRelease))
		return
	} else if err != nil {
		c.refuse(fmt.Errorf("the service could not read the request: %w", err))
		return
	}
	c.timeout.Stop()
	ctx, cancel := context.WithCancel(service)
	defer cancel()
	var reading sync.WaitGroup
	reading.Go(func() { c.readReplies(cancel) })
	defer reading.Wait()
	defer c.conn.Close()

	send := func(u update[Event, Result]) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if err := c.to.Encode(u); err != nil {
			return errCommandGone
		}
		if r, open := <-c.replies; !open || r != handled {
			return errCommandGone
		}
		return nil
	}
	result, err := o.runSafely(ctx, d, request, Output[Event]{
		Note:  func(text string) { _ = send(update[Event, Result]{Kind: note, Note: text}) },
		Event: func(e Event) error { return send(update[Event, Result]{Kind: event, Event: e}) },
	})
	last := update[Event, Result]{Kind: done, Result: result, Interrupted: errors.Is(err, context.Canceled)}
	if last.Interrupted && service.Err() != nil {
		err, last.Interrupted = errStopping, false
	}
	if errors.Is(err, cold.ErrNoStore) {
		err = fmt.Errorf("%w\nit is the service that needs the store; this command's --tier applies only once that has stopped", err)
	}
	if err != nil {
		last.Error = err.Error()
	}
	_ = c.to.Encode(last) // the command reports a missing answer
}

// runSafely keeps a panic, as in the service's partitioner, from ending the service.
func (o Operation[Request, Event, Result]) runSafely(ctx context.Context, d *topic.Dir, request Request, out Output[Event]) (_ Result, err error) {
	defer errs.Recover(o.name, &err)
	return o.run(ctx, d, request, out)
}

// readReplies calls cancel if the command is interrupted or gone.
func (c *call) readReplies(cancel func()) {
	defer cancel()
	defer close(c.replies)
	for {
		var r reply
		c.in.N = maxRequest
		if c.from.Decode(&r) != nil {
			return
		}
		if r == interrupt {
			cancel()
			continue
		}
		select {
		case c.replies <- r:
		default: // it answers nothing
			return
		}
	}
}
