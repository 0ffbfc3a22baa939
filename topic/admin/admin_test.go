//go:build unix

package admin_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/internal/command/socket"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
	"github.com/seglog/seglog/topic/admin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, path string) *topic.Dir {
	d, err := topic.Open(path, topic.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// serve returns once the socket answers. stop returns the result of Serve.
func serve(t *testing.T, d *topic.Dir) (on operations.Target, stop func() error) {
	path, err := serving.Dir(d).Path()
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- admin.Serve(ctx, d) }()
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	t.Cleanup(func() { require.NoError(t, stop()) })
	kafkatest.Await(t, "the socket", func() error {
		conn, err := socket.Dial(path)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return operations.Target{Service: path}, stop
}

func create(t *testing.T, on operations.Target, name string) {
	t.Helper()
	created, err := operations.CreateTopic.Call(t.Context(), on, operations.CreateRequest{Topic: name}, operations.Output[operations.None]{})
	require.NoError(t, err)
	require.Equal(t, 1, created)
}

func TestALongPathAndAStaleSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("long", 50), strings.Repeat("path", 50))
	d, name := open(t, path), filepath.Join(path, socket.Name)
	_, stop := serve(t, d)
	require.NoError(t, os.Link(name, name+".old"))
	require.NoError(t, stop())
	require.NoFileExists(t, name)
	require.NoError(t, os.Rename(name+".old", name)) // as a kill leaves it
	require.NoError(t, os.Mkdir(name+".tmp", 0o700))

	on, _ := serve(t, d)
	create(t, on, "t")
	require.NoDirExists(t, name+".tmp")
	require.ErrorIs(t, admin.Serve(t.Context(), d), fs.ErrExist)
	create(t, on, "u")
}

func TestOnlyThoseWhoMayWriteTheDirectoryCanConnect(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for dirMode, want := range map[fs.FileMode]fs.FileMode{0o700: 0o600, 0o755: 0o600, 0o775: 0o660, 0o757: 0o600, 0o777: 0o666, 0o777 | fs.ModeSticky: 0o600} {
		path := t.TempDir()
		require.NoError(t, os.Chmod(path, dirMode))
		serve(t, open(t, path))
		info, err := os.Stat(filepath.Join(path, socket.Name))
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm(), dirMode)
	}
}

func TestServeNeedsAWritableDirectory(t *testing.T) {
	path := t.TempDir()
	d := open(t, path)
	reader, err := topic.Open(path, topic.Options{Defaults: partition.Options{ReadOnly: true}})
	require.NoError(t, err)
	require.ErrorIs(t, admin.Serve(t.Context(), reader), partition.ErrReadOnly)
	require.Error(t, admin.Serve(t.Context(), nil))

	result := make(chan error)
	go func() { result <- admin.Serve(t.Context(), d) }()
	kafkatest.Await(t, "the socket", func() error { _, err := os.Stat(filepath.Join(path, socket.Name)); return err })
	require.NoError(t, errors.Join(reader.Close(), d.Close(), <-result))
	require.ErrorIs(t, admin.Serve(t.Context(), d), partition.ErrClosed)
}

func TestABadClientHoldsUpNobody(t *testing.T) {
	d := open(t, t.TempDir())
	on, stop := serve(t, d)
	type header struct{ Operation string }
	var request bytes.Buffer
	encoder := gob.NewEncoder(&request)
	require.NoError(t, errors.Join(encoder.Encode(1), encoder.Encode(header{"topics create"}), encoder.Encode(operations.CreateRequest{Topic: "half"})))
	send := func(data []byte) net.Conn {
		conn, err := socket.Dial(on.Service)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = conn.Write(data)
		require.NoError(t, err)
		return conn
	}
	for size := range request.Len() {
		send(request.Bytes()[:size])
		require.NoError(t, send(request.Bytes()[:size]).Close())
	}
	send([]byte("GET / HTTP/1.1\r\n\r\n"))
	request.Reset()
	encoder = gob.NewEncoder(&request)
	require.NoError(t, errors.Join(encoder.Encode(1), encoder.Encode(header{"a later operation"})))
	answer, _ := io.ReadAll(send(request.Bytes()))
	require.Contains(t, string(answer), "does not know the operation")

	create(t, on, "t")
	require.NoError(t, stop())
	names, err := d.Topics()
	require.NoError(t, err)
	require.Equal(t, []string{"t"}, names)
}

func TestAConsumerThatStallsOrFailsCommitsNothing(t *testing.T) {
	d := open(t, t.TempDir())
	on, stop := serve(t, d)
	tp, err := d.Create("t", topic.Config{})
	require.NoError(t, err)
	_, err = tp.Append(topic.Record{})
	require.NoError(t, err)
	consume := func(handle func() error) error {
		out := operations.Output[operations.Delivery]{Event: func(operations.Delivery) error { return handle() }}
		_, err := operations.Consume.Call(t.Context(), on, operations.ConsumeRequest{Topic: "t", Group: "g", Follow: true}, out)
		return err
	}
	require.ErrorIs(t, consume(func() error { return syscall.EPIPE }), syscall.EPIPE)
	require.Error(t, consume(func() error {
		create(t, on, "other")
		require.ErrorIs(t, tp.Group("g").Delete(), topic.ErrGroupActive)
		return stop()
	}))
	positions, err := tp.Group("g").Positions()
	require.NoError(t, err)
	require.Zero(t, positions[0].Offset)
	require.NoError(t, tp.Group("g").Delete())
}

func TestItLinksNoModuleThatTopicDoesNot(t *testing.T) {
	modules := func(path string) []string {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", path).Output()
		require.NoError(t, err)
		return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
	}
	require.Equal(t, modules(".."), modules("."))
}
