//go:build unix

package main

import (
	"context"
	"encoding/gob"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/command/socket"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
	"github.com/seglog/seglog/topic/admin"
)

// serveAdmin is serve for a service that has the admin socket.
func (s *shell) serveAdmin(opts topic.Options) *topic.Dir {
	d := s.serve(opts)
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(s.t, admin.Serve(s.t.Context(), d)) })
	s.t.Cleanup(serving.Wait)
	kafkatest.Await(s.t, "the socket", func() error { return probe(s.dir) })
	return d
}

func TestCommandsDoTheSameBesideAService(t *testing.T) {
	const records = `{"key":"a","value":"1","time_ms":5}
		{"key":"","value":"","headers":[{"key":"h","value":null},{"key_base64":"/w==","value":""}]}
		{"key":null,"value":null,"time_ms":300000000000000}
		{"key":"b","value":"2"}`
	script := []struct{ line, input string }{
		{line: "topics create t --partitions 2 --config segment.bytes=100,retention.ms=1h --partitioner jump"},
		{line: "topics create t"}, {line: "topics create t --if-not-exists --partitions 3"}, {line: "topics create ../x"}, {line: "topics create \xff"},
		{line: "topics create c --config cleanup.policy=compact,max.message.bytes=200"},
		{"produce t --json --partition 1", records}, {"produce t --key-separator :", "k:1\nl:2\nm:3\nbad\nn:4"},
		{"produce t --partition 2", "x"}, {"produce missing", "x"}, {"produce c", "keyless"},
		{"produce c --key k", "1\n2\n" + strings.Repeat("3", 300) + "\n4"}, {"produce c --key gone --null-marker NULL", "x\nNULL"},
		{line: "topics alter t --partitions 3"}, {line: "topics alter t --partitions 3 --move-keys"}, {line: "topics alter t --partitions 1"},
		{line: "topics alter c --partitions 2"}, {line: "topics alter missing --partitions 2"},
		{line: "consume t --group g --json --max-messages 3"}, {line: "consume t --group g --json"}, {line: "consume t --group g"},
		{line: "consume c --group g"}, {line: "consume t --group g --partition 7"}, {line: "consume missing --group g"}, {line: "consume t --group \xff"},
		{line: "groups reset g --to-earliest"}, {line: "groups reset g --topic t --partition 1 --to-offset 2 --json"}, {line: "groups reset g --to-offset 99"},
		{line: "groups reset g --to-datetime 1h"}, {line: "groups reset new --to-latest"}, {line: "groups reset new --topic t --to-latest"},
		{line: "groups delete new"}, {line: "groups delete new"},
		{line: "compact --dry-run"}, {line: "compact"}, {line: "compact t"}, {line: "compact c --json"},
		{line: "erase t --key k --key nobody --dry-run"}, {line: "erase t --key k --key nobody"}, {line: "erase t --offset 1"},
		{line: "erase t --key-base64 --key= --json"}, {line: "erase missing --key k"},
		{line: "topics create old --config segment.bytes=14,retention.ms=1h"}, {"produce old --json", `{"value":"1","time_ms":5}`}, {"produce old", "2"},
		{line: "groups reset late --topic old --to-earliest"}, {line: "retain --dry-run"}, {line: "retain"}, {line: "retain missing"},
		{line: "consume old --group late"}, {line: "consume old --group late --from-beginning"},
		{line: "topics describe --json"}, {line: "topics delete t"}, {line: "topics delete t"}, {line: "topics delete t --if-exists"}, {line: "topics list"},
	}
	alone, beside := newShell(t), newShell(t)
	beside.serveAdmin(topic.Options{})
	for i, step := range script {
		var outcomes []outcome
		for _, s := range []*shell{alone, beside} {
			o := s.run(step.input, step.line)
			o.messages = strings.ReplaceAll(o.messages, s.dir, "DIR")
			outcomes = append(outcomes, o)
			if i == 0 { // which erase warns of
				require.NoError(t, os.WriteFile(filepath.Join(s.dir, "t-0", "00000000000000000000.damaged"), nil, 0o666))
			}
		}
		require.Equal(t, outcomes[0], outcomes[1], step.line)
		if step.line == "erase t --key k --key nobody" {
			require.Contains(t, outcomes[1].messages, "a quarantine file may have erased records")
		}
	}
}

func TestTheServiceDoesTheWork(t *testing.T) {
	s := newShell(t)
	d := s.serveAdmin(topic.Options{Defaults: partition.Options{SegmentBytes: 14, SyncInterval: time.Hour, Retention: retention.Forever()}})
	place := func(key []byte, _ int) int { return int(key[0] - '0') }
	tp, err := d.Ensure("t", topic.Config{Partitions: 2, Partitioner: topic.Partitioner{Name: "digit", Place: place}})
	require.NoError(t, err)
	s.feed("a", "produce t --key 1")
	s.feed("b", "produce t --key 1")
	require.Equal(t, int64(2), tp.Partitions()[1].SyncedOffset())
	require.Contains(t, s.run("c", "produce t --key-base64 --key=").messages, "produce panicked")

	s.ok("configs alter t --add-config retention.bytes=0")
	require.Contains(t, s.run("", "retain --dry-run").messages, "would drop 0 segments")
	require.Contains(t, s.run("", "retain").messages, "dropped 0 segments")

	member, err := tp.Group("g").Join(topic.MemberOptions{})
	require.NoError(t, err)
	defer member.Leave()
	for _, line := range []string{"consume t --group g", "groups reset g --to-latest", "groups delete g"} {
		require.Contains(t, s.fails(line), "the group has members")
	}
}

func TestAServiceWithoutTheSocketIsShownTheLine(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	s.serve(topic.Options{})
	for _, line := range []string{"topics create u", "produce t", "consume t --group g", "groups delete g", "retain", "compact", "erase t --key k"} {
		require.Contains(t, s.fails(line), "\n  go admin.Serve(ctx, dir)\n", line)
	}
	s.ok("erase t --key k --dry-run")
}

func TestFollowingBesideAService(t *testing.T) {
	s := newShell(t)
	d := s.serveAdmin(topic.Options{})
	s.ok("topics create t")
	for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
		follower := s.start("consume t --group g --follow")
		s.feed(signal.String(), "produce t")
		follower.expect(t, signal.String())
		require.NoError(t, follower.Process.Signal(signal))
		require.Equal(t, signal == os.Kill, follower.Wait() != nil, follower.messages.String())
		kafkatest.Await(t, "the group to be free", func() error {
			release, err := serving.Dir(d).ClaimGroup("g")
			if err == nil {
				release()
			}
			return err
		})
	}
	follower := s.start("consume t --group new --follow")
	follower.expect(t, os.Interrupt.String())
	require.NoError(t, d.Close())
	require.Error(t, follower.Wait())
	require.Equal(t, 1, follower.ProcessState.ExitCode(), follower.messages.String())
}

func TestAnInterruptedFollowerSaysIfItsCommitIsUnknown(t *testing.T) {
	s := newShell(t)
	require.NoError(t, os.Mkdir(s.dir, 0o777))
	l, err := socket.Listen(s.dir)
	require.NoError(t, err)
	defer l.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	go func() { // a service that dies as the command is interrupted
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			var protocol int
			var header struct{ Operation string }
			if from := gob.NewDecoder(conn); from.Decode(&protocol) == nil && gob.NewEncoder(conn).Encode(protocol) == nil && from.Decode(&header) == nil {
				interrupt()
			}
			_ = conn.Close()
		}
	}()
	o := s.runUntil(ctx, "", "consume t --group g --follow")
	require.Equal(t, 1, o.status)
	require.Contains(t, o.messages, "the outcome is unknown")
	require.NotContains(t, o.messages, ".tmp")
}

func TestAHardLinkedCopyDoesNotReachTheService(t *testing.T) {
	s, snapshot := newShell(t), newShell(t)
	s.serveAdmin(topic.Options{})
	s.ok("topics create t")
	require.NoError(t, os.Mkdir(snapshot.dir, 0o777))
	for _, name := range []string{socket.Name, "seglog.writer.lock"} { // as cp -al does
		require.NoError(t, os.Link(filepath.Join(s.dir, name), filepath.Join(snapshot.dir, name)))
	}
	require.Contains(t, snapshot.fails("topics delete t"), "a link to the socket of another directory")

	require.NoError(t, os.Rename(s.dir, s.dir+".moved"))
	s.dir += ".moved"
	s.ok("topics delete t")
}

func TestAServiceWithoutTheStoreIsNotGivenOneByTheCommand(t *testing.T) {
	s, store := newShell(t), t.TempDir()
	s.ok("topics create t --config segment.bytes=14,local.retention.bytes=0")
	s.feed("a\nb\nc", "produce t --key k")
	s.ok("retain --tier", store)
	s.serveAdmin(topic.Options{})
	for _, line := range []string{"erase t --key k --tier", "erase t --key k --dry-run --tier", "consume t --group g --tier"} {
		require.Contains(t, s.fails(line, store), "it is the service that needs the store", line)
	}
}
