package operations

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/command/socket"
)

// ErrNoAnswer means that the service may or may not have done the work.
var ErrNoAnswer = errors.New("the service did not answer, so the outcome is unknown")

// update is what the service sends. The last is done.
type update[Event, Result any] struct {
	Kind   updateKind
	Note   string
	Event  Event
	Result Result
	// Error is empty after success. Interrupted means that it is due to the command's interrupt.
	Error       string
	Interrupted bool
}

type updateKind int

const (
	done updateKind = iota
	note
	event
)

// reply is what the command sends after its request.
type reply int

const (
	handled reply = iota
	failed
	interrupt
)

func (o Operation[Request, Event, Result]) callService(ctx context.Context, dir string, request Request, out Output[Event]) (result Result, err error) {
	conn, err := socket.Dial(dir)
	if err != nil {
		return result, fmt.Errorf("the service has stopped: %w", err)
	}
	return o.callOver(ctx, conn, request, out)
}

// callOver makes the one call on conn, and closes it.
func (o Operation[Request, Event, Result]) callOver(ctx context.Context, conn net.Conn, request Request, out Output[Event]) (result Result, err error) {
	const patience = 5 * time.Second // for each update, after an interrupt
	defer conn.Close()
	var sending sync.Mutex
	to, from := gob.NewEncoder(conn), gob.NewDecoder(conn)
	// After a failure to send, the next read has the service's refusal, or fails too.
	send := func(r reply) {
		sending.Lock()
		defer sending.Unlock()
		_ = to.Encode(r)
	}
	sending.Lock()
	defer context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Now().Add(patience))
		send(interrupt)
	})()
	if to.Encode(o.name) == nil {
		_ = to.Encode(request)
	}
	sending.Unlock()

	var outputErr error
	for {
		var u update[Event, Result]
		if err := from.Decode(&u); err != nil {
			if op, ok := errors.AsType[*net.OpError](err); ok { // which would name the path that the socket was made at
				err = op.Err
			}
			return result, fmt.Errorf("%w (%s)", ErrNoAnswer, err.Error())
		}
		answer := handled
		switch u.Kind {
		case done:
			return u.Result, finalError(ctx, u.Error, u.Interrupted, outputErr)
		case note:
			out.Note(u.Note)
		case event:
			if err := out.Event(u.Event); err != nil {
				outputErr, answer = err, failed
			}
		}
		if ctx.Err() != nil { // slow output is not the service's delay, and what was printed must be committed
			_ = conn.SetDeadline(time.Now().Add(patience))
		}
		send(answer)
	}
}

func finalError(ctx context.Context, text string, interrupted bool, outputErr error) error {
	switch {
	case text == "":
		return nil
	case outputErr != nil:
		return outputErr
	case interrupted && ctx.Err() != nil:
		return ctx.Err()
	}
	return errors.New(text)
}
