package topic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

func hasKeys(records []Record) bool {
	return slices.ContainsFunc(records, func(r Record) bool { return r.Key != nil })
}

func (s *state) acceptsKeys() bool { return s.metadata.Keyed && s.place != nil }

// enableKeys returns a state that accepts keys. It fails if the topic has a custom
// partitioner that Ensure has not supplied.
func (t *Topic) enableKeys(ctx context.Context) (*state, error) {
	for {
		switch s := t.state.Load(); {
		case s.acceptsKeys():
			return s, nil
		case s.place == nil && s.metadata.Partitioner != "":
			return nil, fmt.Errorf("appending keys without the partitioner %q is %w; give it to Ensure, or name the partition", s.metadata.Partitioner, ErrMismatch)
		}
		if err := t.markKeyedContext(ctx); err != nil {
			return nil, err
		}
	}
}

// markKeyed stores Keyed in the metadata. It runs before the first keyed record
// is written, so that Grow knows of the record even after a crash.
func (t *Topic) markKeyed() error {
	return t.change(func() error {
		if md := &t.state.Load().metadata; md.Keyed && md.Partitioner != "" { // another append was first
			return nil
		}
		return t.editLocked(func(md *metadata) error {
			md.Keyed = true
			md.Partitioner = cmp.Or(md.Partitioner, murmur2Name)
			return nil
		})
	})
}

// keyedWrite is a call of markKeyed that runs in the background.
type keyedWrite struct {
	done chan struct{} // closed once err is set
	err  error
}

// markKeyedContext is markKeyed that returns when ctx ends, while the write goes on. Callers share
// one write, so that those who give up on a disk that hangs leave no more than one goroutine.
func (t *Topic) markKeyedContext(ctx context.Context) error {
	if ctx.Done() == nil {
		return t.markKeyed()
	}
	t.mu.Lock()
	w := t.keyedWrite
	if w == nil {
		w = &keyedWrite{done: make(chan struct{})}
		t.keyedWrite = w
		go func() {
			defer close(w.done)
			w.err = catch(t.markKeyed)
			t.mu.Lock()
			defer t.mu.Unlock()
			t.keyedWrite = nil
		}()
	}
	t.mu.Unlock()
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
