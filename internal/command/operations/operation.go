package operations

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/topic"
)

// Operation takes a Request, reports any number of Events while it runs, and has a Result even if it fails.
type Operation[Request, Event, Result any] struct {
	name string
	run  func(context.Context, *topic.Dir, Request, Output[Event]) (Result, error)
}

// None is the Event of an operation that has none.
type None struct{}

// Optional is the value of a flag, and whether it was given.
type Optional[T any] struct {
	Value T
	Given bool
}

// Output takes what an operation reports while it runs. Its functions may be called concurrently.
type Output[Event any] struct {
	// Note takes a message for the operator.
	Note func(string)
	// Event returns once the event has been dealt with.
	Event func(Event) error
}

func (o Output[Event]) notef(format string, args ...any) { o.Note(fmt.Sprintf(format, args...)) }

// reportProgress reports status ten times a second, until stop is called.
func (o Output[Event]) reportProgress(status func() Event) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(100 * time.Millisecond); o.Event(status()) == nil; {
			select {
			case <-ticks:
			case <-quit:
				return
			}
		}
	}()
	return func() { close(quit); <-done }
}

// noteLogged turns what the library logs about a topic into notes, when the result is called.
func (o Output[Event]) noteLogged(d *topic.Dir, name string) (stop func()) {
	dir, _ := serving.Dir(d).Path() // the messages have this path even if the directory has moved
	isPartition := func(path string) bool {
		n, found := strings.CutPrefix(path, filepath.Join(dir, name+"-"))
		return found && strings.Trim(n, "0123456789") == ""
	}
	heard := logqueue.Listen(func(r slog.Record) bool {
		return attr(r, "dir") == dir && attr(r, "topic") == name || isPartition(attr(r, "dir")) || isPartition(attr(r, "link"))
	})
	return func() {
		for _, r := range heard() {
			o.Note(Describe(r))
		}
	}
}

func attr(r slog.Record, key string) string {
	for a := range r.Attrs {
		if a.Key == key {
			return a.Value.String()
		}
	}
	return ""
}

// Describe returns a message of the library's, with its error, path or archive.
func Describe(r slog.Record) string {
	for a := range r.Attrs {
		if a.Key == "error" || a.Key == "path" || a.Key == "archive" {
			r.Message += ": " + a.Value.String()
		}
	}
	return r.Message
}

// Target is where operations run.
type Target struct {
	// Dir is the data directory, if this process has it open.
	Dir *topic.Dir
	// Service is its path otherwise.
	Service string
}

// Call runs the operation.
func (o Operation[Request, Event, Result]) Call(ctx context.Context, on Target, request Request, out Output[Event]) (Result, error) {
	if on.Dir != nil {
		return o.run(ctx, on.Dir, request, out)
	}
	return o.callService(ctx, on.Service, request, out)
}
