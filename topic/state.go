package topic

import (
	"iter"
	"maps"
	"slices"

	"github.com/seglog/seglog/partition"
)

// state is an immutable snapshot of a topic. A change stores a new one.
type state struct {
	metadata   metadata
	applied    *metadata              // the version whose overrides every partition has, or nil if there may be none
	partitions []*partition.Partition // with Options.Partial, nil where one did not open
	unusable   map[int]error          // why a partition is nil, or stayed closed in Reopen
	compacted  bool                   // some partition was, when a writer last opened or altered the topic
	// place is nil until Ensure supplies a custom partitioner, or an adopted topic gets one.
	place func(key []byte, n int) int
}

// update stores a changed copy of the state. Ensure calls it without a lock, so change may run twice.
func (t *Topic) update(change func(*state)) {
	for {
		old := t.state.Load()
		s := *old
		change(&s)
		if place := builtIn(s.metadata.Partitioner); place != nil {
			s.place = place
		}
		if t.state.CompareAndSwap(old, &s) {
			return
		}
	}
}

// opened yields the partitions that are not nil.
func (s *state) opened() iter.Seq2[int, *partition.Partition] {
	return func(yield func(int, *partition.Partition) bool) {
		for n, p := range s.partitions {
			if p != nil && !yield(n, p) {
				return
			}
		}
	}
}

func (s *state) firstUnopened() int {
	if len(s.unusable) > 0 {
		if n := slices.Index(s.partitions, nil); n >= 0 {
			return n
		}
	}
	return len(s.partitions)
}

func (s *state) hasApplied(md *metadata) bool {
	return s.applied != nil && s.applied.hasOverridesOf(md)
}

// setUnusable is for a state that is not yet published.
func (s *state) setUnusable(n int, err error) {
	if err == nil {
		delete(s.unusable, n)
		return
	} else if s.unusable == nil {
		s.unusable = map[int]error{}
	}
	s.unusable[n] = err
}

// replace makes p partition n, or else records why there is no new one.
func (s *state) replace(n int, p *partition.Partition, err error) {
	s.partitions, s.unusable = slices.Clone(s.partitions), maps.Clone(s.unusable)
	s.setUnusable(n, err)
	if err == nil {
		s.partitions[n] = p
	}
}
