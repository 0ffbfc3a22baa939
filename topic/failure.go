package topic

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// Reopen closes partition n and opens it again, which recovers it after partition.ErrFailed or
// partition.ErrUnknownOutcome. The other partitions go on meanwhile.
//
// The old *partition.Partition is closed for good, so get the new one from Partition. A group's
// member continues from the committed offset. If the partition does not open, Partition and
// Describe give the error, and its directory is free for partition.Repair; then call Reopen again.
func (t *Topic) Reopen(n int) error {
	if s := t.state.Load(); n < 0 || n >= len(s.partitions) {
		return t.errNoPartition(s, n)
	}
	options := t.dir.opts.configure(t.name, n, n+1)
	return opError("reopen", partitionName(t.name, n), t.dir.names.with(t.ctx, t.name, func() error {
		s := t.state.Load()
		t.dir.warn("a partition did not close", t.name, closeAll(s.partitions[n:n+1]))
		p, err := t.openPartition(n, &s.metadata, options)
		if err == nil && t.dir.lock != nil {
			err = applyOverrides([]*partition.Partition{p}, &s.metadata)
		}
		if err != nil {
			_ = closeAll([]*partition.Partition{p}) // err says what is wrong with it
		}
		t.update(func(s *state) { s.replace(n, p, err) })
		t.dir.lock.setFailure(partitionID{t.name, n}, func() error { return err })
		return err
	}))
}

// noteAppendError calls noteFailure if err is a sign that partition n has failed. That writes to
// the disk, so it is waited for only until ctx ends.
func (t *Topic) noteAppendError(ctx context.Context, n int, err error) {
	gaveUp := ctx.Err() != nil && errors.Is(err, ctx.Err())
	failed := errors.Is(err, partition.ErrUnknownOutcome) || errors.Is(err, partition.ErrFailed)
	if gaveUp || !failed {
		return
	}
	noted := make(chan struct{})
	go func() {
		defer close(noted)
		t.noteFailure(n, err)
	}()
	select {
	case <-noted:
	case <-ctx.Done():
	}
}

// noteFailure records that partition n takes no writes, if that is so, for other processes to see.
func (t *Topic) noteFailure(n int, cause error) {
	id := partitionID{t.name, n}
	if t.dir.lock == nil || t.dir.lock.failure(id) != nil {
		return
	}
	t.dir.lock.setFailure(id, func() error {
		s := t.state.Load()
		if n >= len(s.partitions) || t.ctx.Err() != nil {
			return nil
		} else if !s.partitions[n].Stats().Failed { // the cause was from before a Reopen
			return s.unusable[n]
		}
		return cause
	})
}

// failureHandler passes a partition's messages on. Its errors are the only sign of a failure in
// the background, or in a call that did not go through the Topic.
type failureHandler struct {
	slog.Handler
	note func(cause error)
}

func (h failureHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelError || h.Handler.Enabled(ctx, level)
}

func (h failureHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelError {
		for attr := range r.Attrs {
			if cause, ok := attr.Value.Any().(error); ok {
				h.note(cause)
			}
		}
	}
	if !h.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

// failures returns, by number, why the directory's writer takes no writes for partitions of the topic.
func (t *Topic) failures(s *state) map[int]string {
	causes := map[int]string{}
	if lock := t.dir.lock; lock != nil {
		for n := range s.partitions {
			if cause := lock.failure(partitionID{t.name, n}); cause != nil {
				causes[n] = cause.Error()
			}
		}
		return causes
	}
	path := t.dir.catalog.join(writerLockName)
	text, _ := path.ReadFile()
	for line := range strings.Lines(string(text[min(len(text), vfs.LockTextSize):])) {
		name, cause, _ := strings.Cut(strings.TrimSpace(line), " ")
		if topic, n, ok := parsePartitionName(name); ok && topic == t.name {
			causes[n] = cause
		}
	}
	if len(causes) > 0 {
		if running, _ := path.Locked(); !running { // the next writer opens every partition afresh
			return nil
		}
	}
	return causes
}
