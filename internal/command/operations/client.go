package operations

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/command/socket"
)

// ErrNoAnswer means that the service may or may not have done the work.
var ErrNoAnswer = errors.New("the service did not answer, so the outcome is unknown")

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
	err = greet(to, from)
	if err == nil && to.Encode(header{o.name, fieldNames(reflect.ValueOf(request), "", false)}) == nil {
		_ = to.Encode(request)
	}
	sending.Unlock()
	if err != nil {
		return result, cmp.Or(ctx.Err(), err)
	}

	var outputErr error
	for {
		var u update[Event, Result]
		if err := from.Decode(&u); err != nil {
			return result, fmt.Errorf("%w (%s)", ErrNoAnswer, withoutAddress(err))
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
		default:
			return result, fmt.Errorf("%w (it sent an update of the unknown kind %d); %s", ErrNoAnswer, u.Kind, sameRelease)
		}
		if ctx.Err() != nil { // slow output is not the service's delay, and what was printed must be committed
			_ = conn.SetDeadline(time.Now().Add(patience))
		}
		send(answer)
	}
}

// greet returns nil if the service speaks this protocol. No other is sent a request.
func greet(to *gob.Encoder, from *gob.Decoder) error {
	_ = to.Encode(protocol) // if it fails, so does the read
	var theirs int
	if err := from.Decode(&theirs); err != nil {
		return fmt.Errorf("the service did not answer, and nothing was done (%s)", withoutAddress(err))
	} else if theirs != protocol {
		return fmt.Errorf("the service speaks protocol %d and this command %d, so nothing was done; %s", theirs, protocol, sameRelease)
	}
	return nil
}

// withoutAddress leaves out the path that the socket was made at, where it no longer is.
func withoutAddress(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return err.Error()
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
