package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

const asCommand = "SEGLOG_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

// shell runs the command inside the test, on a data directory and a clock of its own.
type shell struct {
	t        *testing.T
	dir      string
	now      time.Time
	terminal bool
}

type outcome struct {
	status        int
	out, messages string
}

func newShell(t *testing.T) *shell {
	return &shell{t: t, dir: filepath.Join(t.TempDir(), "data"), now: time.Date(2025, 3, 31, 12, 0, 0, 0, time.FixedZone("", 7*3600))}
}

// run splits line at spaces, and adds the other arguments as they are.
func (s *shell) run(input, line string, more ...string) outcome {
	return s.runUntil(s.t.Context(), input, line, more...)
}

// runUntil is run for a command that is interrupted when ctx ends.
func (s *shell) runUntil(ctx context.Context, input, line string, more ...string) outcome {
	var out, messages strings.Builder
	a := &app{
		in: strings.NewReader(input), out: bufio.NewWriter(&out), messages: &messages,
		terminal: terminals{out: s.terminal}, dir: s.dir, now: func() time.Time { return s.now },
	}
	status := a.run(ctx, append(strings.Fields(line), more...))
	return outcome{status, out.String(), messages.String()}
}

// feed returns the output of a command that must succeed.
func (s *shell) feed(input, line string, more ...string) string {
	s.t.Helper()
	o := s.run(input, line, more...)
	require.Zero(s.t, o.status, "%s: %s", line, o.messages)
	return o.out
}

func (s *shell) ok(line string, more ...string) string {
	s.t.Helper()
	return s.feed("", line, more...)
}

// fails returns the messages of a command that must fail.
func (s *shell) fails(line string, more ...string) string {
	s.t.Helper()
	o := s.run("", line, more...)
	require.Equal(s.t, 1, o.status, line)
	return o.messages
}

// table is the output of a command, with single spaces between the cells.
func (s *shell) table(line string, more ...string) (rows []string) {
	s.t.Helper()
	for row := range strings.Lines(s.ok(line, more...)) {
		rows = append(rows, strings.Join(strings.Fields(row), " "))
	}
	return rows
}

// serve opens the data directory as a service would, until the test ends.
func (s *shell) serve(opts topic.Options) *topic.Dir {
	s.t.Helper()
	opts.Defaults.Clock = func() time.Time { return s.now }
	d, err := topic.Open(s.dir, opts)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = d.Close() })
	return d
}

// records returns what a topic holds, partition by partition.
func (s *shell) records(name string) (all []topic.Record) {
	s.t.Helper()
	d, err := topic.Open(s.dir, topic.Options{Defaults: partition.Options{ReadOnly: true}})
	require.NoError(s.t, err)
	defer func() { require.NoError(s.t, d.Close()) }()
	tp, err := d.Topic(name)
	require.NoError(s.t, err)
	for _, p := range tp.Partitions() {
		for r, err := range p.Records(s.t.Context(), p.StartOffset()) {
			require.NoError(s.t, err)
			all = append(all, r)
		}
	}
	return all
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}
