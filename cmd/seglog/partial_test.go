package main

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func TestABrokersShareOfATopicCanBeRead(t *testing.T) {
	s := newShell(t)
	for _, name := range []string{"orders-1", "orders-3"} {
		p, err := partition.Open(filepath.Join(s.dir, name), partition.Options{})
		require.NoError(t, err)
		_, err = p.Append(partition.Record{Value: []byte(name)})
		require.NoError(t, errors.Join(err, p.CommitCursor("billing", 0), p.Close()))
	}
	require.Equal(t, "orders-1\n", s.ok("consume orders --partition 1"))
	require.Equal(t, "orders-1\norders-3\n", s.ok("consume orders"))
	require.Contains(t, s.fails("consume orders --partition 2"), "another broker")
	require.Len(t, s.table("segments orders"), 3)
	require.Len(t, s.table("groups describe billing"), 3)
	s.ok("configs describe orders")
	s.ok("retain --dry-run")
	require.Contains(t, s.fails("configs alter orders --add-config retention.ms=1"), "only some")
	require.Contains(t, s.fails("produce orders"), "only some")

	saved := filepath.Join(t.TempDir(), "saved")
	s.ok("backup", saved)
	for _, s.dir = range []string{s.dir, saved} {
		rows := decode[[]topicRow](t, s.ok("topics describe --json"))[0].Partitions
		require.Len(t, rows, 2)
		require.Equal(t, []int{1, 3}, []int{rows[0].Partition, rows[1].Partition})
		require.NoFileExists(t, filepath.Join(s.dir, "orders.topic"))
	}
}

func TestAPartitionThatDoesNotOpenHidesNoOther(t *testing.T) {
	s := newShell(t)
	s.ok("topics create orders --partitions 2")
	s.feed("paid\n", "produce orders --partition 1")
	require.NoError(t, os.RemoveAll(filepath.Join(s.dir, "orders-0")))
	o := s.run("", "topics describe --json")
	require.Equal(t, 1, o.status)
	require.Contains(t, o.messages, "partition 0 of topic orders")
	require.EqualValues(t, 1, decode[[]topicRow](t, o.out)[0].Partitions[0].End)
	require.Equal(t, "paid\n", s.ok("consume orders --partition 1"))
	for _, line := range []string{"consume orders", "segments orders", "groups list", "retain --dry-run", "configs describe orders"} {
		require.Contains(t, s.fails(line), "orders-0", line)
	}
	require.Contains(t, s.fails("backup", filepath.Join(t.TempDir(), "saved")), "orders-0")
}

func TestDescribeShowsAPartitionThatHasFailedInTheService(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the test replaces a file that is open")
	}
	s := newShell(t)
	tp, err := s.serve(topic.Options{}).Create("orders", topic.Config{Partitions: 2})
	require.NoError(t, err)
	active := filepath.Join(s.dir, "orders-1", "00000000000000000000.log")
	require.NoError(t, errors.Join(os.Remove(active), os.WriteFile(active, nil, 0o666)))
	_, err = tp.AppendTo(1, topic.Record{})
	require.Error(t, err)

	require.Contains(t, s.ok("topics describe"), "partition 1 has failed: ")
	rows := decode[[]topicRow](t, s.ok("topics describe --json"))[0].Partitions
	require.Empty(t, rows[0].Error)
	require.Contains(t, rows[1].Error, "was replaced")
	require.NoError(t, tp.Reopen(1))
	require.NotContains(t, s.ok("topics describe"), "failed")
}

func TestDeleteSaysThatTheDataOfALinkStays(t *testing.T) {
	s, elsewhere := newShell(t), filepath.Join(t.TempDir(), "elsewhere")
	s.ok("topics create orders")
	link := filepath.Join(s.dir, "orders-0")
	require.NoError(t, os.Rename(link, elsewhere))
	_ = os.Symlink(elsewhere, link)
	if _, err := os.Readlink(link); err != nil {
		t.Skip("this system makes no symbolic links")
	}
	o := s.run("", "topics delete orders")
	require.Zero(t, o.status)
	require.Contains(t, o.messages, "its data stays")
	require.Contains(t, o.messages, elsewhere)
	require.FileExists(t, filepath.Join(elsewhere, "00000000000000000000.log"))
}
