//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/topic"
)

// process is the command as a process of its own.
type process struct {
	*exec.Cmd
	in       io.WriteCloser
	pipe     io.ReadCloser
	out      *bufio.Reader
	messages strings.Builder
}

func (s *shell) start(line string) *process {
	p := &process{Cmd: exec.CommandContext(s.t.Context(), os.Args[0], strings.Fields(line)...)}
	p.Env, p.Stderr = append(os.Environ(), asCommand+"=1", "SEGLOG_DIR="+s.dir), &p.messages
	var err error
	p.in, err = p.StdinPipe()
	require.NoError(s.t, err)
	p.pipe, err = p.StdoutPipe()
	require.NoError(s.t, err)
	p.out = bufio.NewReader(p.pipe)
	require.NoError(s.t, p.Start())
	return p
}

func (p *process) expect(t *testing.T, want string) {
	t.Helper()
	line, err := p.out.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, want+"\n", line)
}

func TestFollowingAndInterrupts(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	producer, follower := s.start("produce t"), s.start("consume t --follow --from-beginning")
	_, err := io.WriteString(producer.in, "typed\nhalf a li")
	require.NoError(t, err)
	follower.expect(t, "typed")
	require.Contains(t, s.fails("produce t"), fmt.Sprint("process ", producer.Process.Pid))
	require.NoError(t, producer.Process.Signal(os.Interrupt))
	require.Error(t, producer.Wait())
	require.Equal(t, 130, producer.ProcessState.ExitCode())
	require.Contains(t, producer.messages.String(), "wrote 1 record")

	tp, err := s.serve(topic.Options{}).Topic("t")
	require.NoError(t, err)
	_, err = tp.Grow(2, topic.GrowOptions{})
	require.NoError(t, err)
	_, err = tp.AppendTo(1, topic.Record{Value: []byte("in a new partition")})
	require.NoError(t, err)
	follower.expect(t, "in a new partition")
	require.NoError(t, follower.Process.Signal(os.Interrupt))
	require.NoError(t, follower.Wait())
	require.Empty(t, follower.messages.String())
}

func TestAClosedPipeEndsCleanly(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	line := strings.Repeat("x", 1000)
	s.feed(strings.Repeat(line+"\n", 2000), "produce t")
	p := s.start("consume t --group billing")
	p.expect(t, line)
	require.NoError(t, p.pipe.Close())
	require.NoError(t, p.Wait())
	require.Empty(t, p.messages.String())
}

func TestOnlyTheOutputsPipeEndsCleanly(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	a := &app{in: iotest.ErrReader(syscall.EPIPE), out: bufio.NewWriter(io.Discard), messages: io.Discard, dir: s.dir, now: time.Now}
	require.Equal(t, 1, a.run(t.Context(), strings.Fields("produce t")))
}

func TestTheNullDeviceIsNoTerminal(t *testing.T) {
	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer null.Close()
	require.False(t, isTerminal(null))
}

func TestWhatWasNotWrittenOutIsNotCommitted(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	s.feed("a\n", "produce t")
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	require.NoError(t, r.Close())
	a := &app{out: bufio.NewWriter(w), messages: io.Discard, dir: s.dir, now: time.Now}
	require.Zero(t, a.run(t.Context(), strings.Fields("consume t --group billing")))
	require.Equal(t, "a\n", s.ok("consume t --group billing"))
}

func TestFollowGoesOnFromTheLastRecordsAndStopsAtAReset(t *testing.T) {
	for _, offset := range []int64{0, 3, 100} {
		s := newShell(t)
		s.ok("topics create t")
		s.feed("a\nb\n", "produce t")
		follower := s.start("consume t --follow --last 1")
		follower.expect(t, "b")
		tp, err := s.serve(topic.Options{}).Topic("t")
		require.NoError(t, err)
		_, err = tp.Append(topic.Record{Value: []byte("c")})
		require.NoError(t, err)
		follower.expect(t, "c")

		require.NoError(t, tp.Partitions()[0].ResetTo(offset))
		require.Empty(t, s.ok("consume t --last 1"))
		_, err = tp.Append(make([]topic.Record, 5)...)
		require.NoError(t, err)
		require.Error(t, follower.Wait())
		require.Contains(t, follower.messages.String(), "from offset 0, and the reader had reached 3")
	}
}
