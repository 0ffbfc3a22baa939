package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// keyedTopic has three partitions, with records in each.
func keyedTopic(t *testing.T) *shell {
	s := newShell(t)
	s.ok("topics create orders --partitions 3 --partitioner jump --config retention.ms=-1")
	s.feed("a:1\nb:2\nc:3\nd:4\ne:5\nf:6\ng:7\nh:8\n", "produce orders --key-separator :")
	return s
}

// remove deletes what the patterns match in the data directory.
func (s *shell) remove(patterns ...string) {
	s.t.Helper()
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(s.dir, pattern))
		require.NoError(s.t, err)
		require.NotEmpty(s.t, paths, pattern)
		for _, path := range paths {
			require.NoError(s.t, os.RemoveAll(path))
		}
	}
}

func states(t *testing.T, output string) map[string]string {
	byName := map[string]string{}
	for _, row := range decode[[]reportRow](t, output) {
		byName[filepath.Base(row.Path)] = row.State
	}
	return byName
}

func TestATopicThatLostItsFileAndItsLastPartitionIsRepaired(t *testing.T) {
	for _, lost := range []string{"orders-2/0*", "orders-2"} {
		s := keyedTopic(t)
		s.remove("orders.topic", lost)
		require.Contains(t, s.run("a:9\n", "produce orders --key-separator :").messages, "seglog repair")
		o := s.run("", "verify --json")
		require.Equal(t, 1, o.status)
		require.Equal(t, map[string]string{"orders-0": "ok", "orders-1": "ok", "orders-2": "damaged", "orders.topic": "damaged"}, states(t, o.out))

		require.Equal(t, map[string]string{"orders-0": "ok", "orders-1": "ok", "orders-2": "repaired", "orders.topic": "repaired"},
			states(t, s.ok("repair orders --json")))
		require.Len(t, states(t, s.ok("verify --json")), 3)
		require.Contains(t, s.ok("topics describe"), "3 partitions, keys by jump, retention.ms=-1")
	}
}

func TestRepairAsksForWhatNoFileSays(t *testing.T) {
	s := keyedTopic(t)
	s.remove("orders-*/seglog.topic-copy", "orders-2")
	require.NoError(t, os.Truncate(filepath.Join(s.dir, "orders.topic"), 0))
	require.Contains(t, s.fails("repair orders"), "--partitions, --partitioner")
	require.Contains(t, s.fails("repair --partitions 3 --partitioner jump", s.dir), "for one topic")
	require.Contains(t, s.fails("repair orders --partitions 1 --partitioner jump"), "its files show 2")
	s.ok("repair orders --partitions 3 --partitioner Jump")
	require.Contains(t, s.ok("topics describe"), "3 partitions, keys by jump")

	s.remove("orders-*/seglog.topic-copy", "orders.topic")
	o := s.run("", "repair orders")
	require.Zero(t, o.status)
	require.Contains(t, o.messages, "the partition count and the partitioner are unknown")
	require.NoFileExists(t, filepath.Join(s.dir, "orders.topic"))
}
