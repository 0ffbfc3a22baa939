package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/internal/command/socket"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// withTarget is withDir, unless the work needs the lock and a service offers to do it.
func (a *app) withTarget(need access, work func(operations.Target) error) error {
	var dialErr error
	if need != reading && a.dir != "" {
		if dialErr = probe(a.dir); dialErr == nil {
			return work(operations.Target{Service: a.dir})
		}
	}
	if need == previewing {
		need = reading
	}
	opened := false
	err := a.withDir(need, func(d *topic.Dir) error {
		opened = true
		return work(operations.Target{Dir: d})
	})
	switch {
	case opened || !errors.Is(err, partition.ErrLocked):
		return err
	case errors.Is(dialErr, socket.ErrForeign):
		return errors.Join(err, dialErr)
	case errors.Is(dialErr, fs.ErrPermission):
		return fmt.Errorf("%w\nits admin socket is only for those who may write the directory: %w", err, dialErr)
	}
	return fmt.Errorf("%w\nif that is a service, this command works beside it once it imports %s and has the line:\n  go admin.Serve(ctx, dir)",
		err, "github.com/seglog/seglog/topic/admin")
}

func probe(dir string) error {
	conn, err := socket.Dial(dir)
	if err != nil {
		return err
	}
	return conn.Close()
}

func output[Event any](a *app, handle func(Event) error) operations.Output[Event] {
	return operations.Output[Event]{Note: func(text string) { a.note("%s", text) }, Event: handle}
}

// notes is the output of an operation that has no events.
func notes(a *app) operations.Output[operations.None] { return output[operations.None](a, nil) }

// call runs one operation that has no events.
func call[Request, Result any](ctx context.Context, a *app, need access, o operations.Operation[Request, operations.None, Result], request Request) (result Result, err error) {
	err = a.withTarget(need, func(on operations.Target) (err error) {
		result, err = o.Call(ctx, on, request, notes(a))
		return err
	})
	return result, err
}

// callWithProgress runs one operation, and shows its latest event as the status line.
func callWithProgress[Request, Event, Result any](
	ctx context.Context, a *app, need access, o operations.Operation[Request, Event, Result], request Request, describe func(Event) string,
) (result Result, err error) {
	var status atomic.Pointer[string]
	status.Store(new("opening the topic"))
	defer a.progress(func() string { return *status.Load() })()
	err = a.withTarget(need, func(on operations.Target) (err error) {
		result, err = o.Call(ctx, on, request, output(a, func(e Event) error {
			status.Store(new(describe(e)))
			return nil
		}))
		return err
	})
	return result, err
}
