package engine

import (
	"context"
	"fmt"
	"time"
	"unsafe"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
)

// Pending is an append whose caller does not wait in the group commit.
type Pending struct{ request }

const requestSize = int(unsafe.Sizeof(Pending{}))

// AppendAsync queues records, and ties w to the result. It waits only for room in the queue.
func (e *Engine) AppendAsync(ctx context.Context, w *Pending, records []log.Record) {
	w.async = true
	e.start(ctx, w, records)
}

// AppendBatch is AppendAsync for an encoded batch, which is written only if after is nil or succeeds.
func (e *Engine) AppendBatch(ctx context.Context, w *Pending, checked log.Checked, after *Pending) {
	w.async = true
	if after != nil {
		w.at.after = &after.request
	}
	if err := e.startBatch(ctx, w, checked); err != nil { // otherwise a leader may be setting w.err
		w.err, w.at.after = err, nil
	}
}

func (e *Engine) startBatch(ctx context.Context, w *Pending, checked log.Checked) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	x, err := e.encoder()
	if err != nil {
		return err
	}
	batch, err := x.accept(checked)
	w.now = x.now
	e.encoders.Put(x)
	if err != nil {
		return err
	}
	return e.commits.start(ctx, &w.request, batch)
}

// AppendContext is Append that returns when ctx ends.
func (e *Engine) AppendContext(ctx context.Context, records []log.Record) (first int64, err error) {
	return e.appendContext(ctx, Condition{}, records)
}

func (e *Engine) appendContext(ctx context.Context, at Condition, records []log.Record) (first int64, err error) {
	if ctx.Done() == nil {
		return e.Append(at, records)
	}
	w := &Pending{request{at: at}}
	e.start(ctx, w, records)
	if !w.await(ctx) && e.commits.withdraw(&w.request) {
		return 0, ctx.Err()
	}
	return w.Wait(ctx)
}

// start queues w, or else gives it its result.
func (e *Engine) start(ctx context.Context, w *Pending, records []log.Record) {
	if w.err = ctx.Err(); w.err != nil {
		return
	}
	if len(records) == 0 {
		w.first, w.err = e.Append(Condition{}, nil)
		return
	}
	x, err := e.encode(records)
	if err == nil {
		w.now = x.now
		err = e.commits.start(ctx, &w.request, x.batch)
		e.encoders.Put(x)
	}
	if err != nil { // otherwise a leader may be setting w.err
		w.err = err
	}
}

// Fail gives a Pending that was never queued its result.
func (w *Pending) Fail(err error) { w.err = err }

// Wait returns the result. If ctx ends first, the append goes on.
func (w *Pending) Wait(ctx context.Context) (first int64, err error) {
	hasResult := w.await(ctx)
	if !hasResult {
		return 0, fmt.Errorf("%w, as the append goes on: %w", log.ErrUnknownOutcome, ctx.Err())
	}
	if w.err != nil {
		return 0, w.err
	}
	return w.first, nil
}

func (w *Pending) await(ctx context.Context) (hasResult bool) {
	if w.done == nil || isClosed(w.done) {
		return true
	}
	select {
	case <-w.done:
		return true
	case <-ctx.Done():
		return isClosed(w.done)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// commitAppends is the work of the appends' group commit. If a detached request is over the disk
// budget, the later ones wait while room is made for it, so that they keep their order.
func (e *Engine) commitAppends(group []*request) {
	for len(group) > 0 {
		localStart := e.current.Load().LocalStart()
		if e.opts.SyncInterval == 0 {
			group = e.syncer.commitGroup(group)
		} else {
			e.limitUnsealed()
			group = e.tail.writeUnsynced(group)
		}
		if len(group) == 0 {
			return
		}
		if err := e.makeRoomFor(group[0], localStart); err != nil {
			group[0].err, group = err, group[1:]
		}
	}
}

// makeRoomFor runs retention for a request whose caller is not there to get a panic. Close waits
// for the request but must not wait long for a user's policy, so that runs in a goroutine.
func (e *Engine) makeRoomFor(r *request, localStart int64) error {
	const patience = time.Second
	if e.policyIsStuck {
		return errs.ErrClosed
	}
	size, result := int64(len(r.batch)), make(chan error, 1)
	go func() {
		var err error
		defer func() { result <- err }()
		defer errs.Recover("retention", &err)
		err = e.retainer.makeRoom(size, localStart)
	}()
	select {
	case err := <-result:
		return err
	case <-e.closing:
	}
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		e.policyIsStuck = true
		return errs.ErrClosed
	}
}
