package operations

import (
	"context"
	"encoding/gob"
	"flag"
	"fmt"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/topic"
)

const protocolFile = "testdata/protocol.txt"

var updateProtocol = flag.Bool("update", false, "write "+protocolFile+" again, if it only gains or has a new number")

// describe writes a line for each value in a type, with what gob knows of it.
func describe(out *strings.Builder, path string, typ reflect.Type) {
	switch kind := typ.Kind(); {
	case typ == reflect.TypeFor[Records]():
		describe(out, path+"(gob)", reflect.TypeFor[[]wireRecord]())
	case typ.Implements(reflect.TypeFor[gob.GobEncoder]()):
		fmt.Fprintf(out, "%s %s\n", path, typ)
	case kind == reflect.Slice:
		describe(out, path+"[]", typ.Elem())
	case kind == reflect.Map:
		describe(out, fmt.Sprintf("%s[%s]", path, typ.Key().Kind()), typ.Elem())
	case kind == reflect.Struct:
		for field := range typ.Fields() {
			describe(out, path+"."+field.Name, field.Type)
		}
	default:
		fmt.Fprintf(out, "%s %s\n", path, kind)
	}
}

func (o Operation[Request, Event, Result]) describe(out *strings.Builder) {
	out.WriteString("\n")
	describe(out, o.name+": request", reflect.TypeFor[Request]())
	describe(out, o.name+": event", reflect.TypeFor[Event]())
	describe(out, o.name+": result", reflect.TypeFor[Result]())
}

func TestProtocolIsAsRecorded(t *testing.T) {
	title := fmt.Sprintf("# Protocol %d of the admin socket. To record an addition: go test ./internal/command/operations -update\n", protocol)
	var got strings.Builder
	got.WriteString(title)
	describe(&got, "header", reflect.TypeFor[header]())
	describe(&got, "update", reflect.TypeFor[update[None, None]]())
	fmt.Fprintf(&got, "update.Kind: done %d, note %d, event %d\n", done, note, event)
	fmt.Fprintf(&got, "reply: handled %d, failed %d, interrupt %d\n", handled, failed, interrupt)
	for _, o := range all {
		o.(interface{ describe(*strings.Builder) }).describe(&got)
	}
	want, err := os.ReadFile(protocolFile)
	require.NoError(t, err)
	if recorded, sameNumber := strings.CutPrefix(string(want), title); sameNumber {
		for line := range strings.Lines(recorded) {
			require.Contains(t, got.String(), "\n"+line, "changing this takes a new protocol number")
		}
	}
	if *updateProtocol {
		require.NoError(t, os.WriteFile(protocolFile, []byte(got.String()), 0o666))
		return
	}
	require.Equal(t, string(want), got.String())
}

// connect returns the command's end of a connection that service answers.
func connect(t *testing.T, service func(net.Conn)) net.Conn {
	near, far := net.Pipe()
	var answering sync.WaitGroup
	answering.Go(func() {
		defer far.Close()
		service(far)
	})
	t.Cleanup(func() {
		_ = near.Close()
		answering.Wait()
	})
	return near
}

func TestARequestIsRefusedIfItSetsAFieldThatTheServiceLacks(t *testing.T) {
	d, err := topic.Open(t.TempDir(), topic.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, d.Close()) }()
	tp, err := d.Create("t", topic.Config{})
	require.NoError(t, err)
	_, err = tp.Append(topic.Record{Key: []byte("k")})
	require.NoError(t, err)

	type laterRequest struct {
		Topic     string
		Keys      [][]byte
		Preview   bool
		Partition struct{ Given, Except bool }
	}
	call := func(change func(*laterRequest)) (Erased, error) {
		request := laterRequest{Topic: "t", Keys: [][]byte{[]byte("k")}}
		change(&request)
		conn := connect(t, func(conn net.Conn) { Answer(t.Context(), conn, d) })
		out := Output[Erasing]{Event: func(Erasing) error { return nil }}
		return Operation[laterRequest, Erasing, Erased]{name: "erase"}.callOver(t.Context(), conn, request, out)
	}
	_, err = call(func(r *laterRequest) { r.Preview = true })
	require.ErrorContains(t, err, "erase does not know Preview, so nothing was done")
	_, err = call(func(r *laterRequest) { r.Partition.Except = true })
	require.ErrorContains(t, err, "erase does not know Partition.Except,")
	_, err = tp.Last(t.Context(), []byte("k"))
	require.NoError(t, err)

	_, err = call(func(*laterRequest) {})
	require.NoError(t, err)
	_, err = tp.Last(t.Context(), []byte("k"))
	require.ErrorIs(t, err, topic.ErrNotFound)
}

func TestAServiceAnswersAnotherProtocolWithOnlyItsNumber(t *testing.T) {
	conn := connect(t, func(conn net.Conn) { Answer(context.Background(), conn, nil) })
	to, from := gob.NewEncoder(conn), gob.NewDecoder(conn)
	require.NoError(t, to.Encode(protocol+1))
	var theirs int
	require.NoError(t, from.Decode(&theirs))
	require.Equal(t, protocol, theirs)
	require.Error(t, to.Encode(header{Operation: "erase"}))
}

func TestTheCommandRefusesWhatALaterServiceSends(t *testing.T) {
	call := func(number int) (gotRequest bool, err error) {
		result := make(chan bool, 1)
		conn := connect(t, func(conn net.Conn) {
			to, from := gob.NewEncoder(conn), gob.NewDecoder(conn)
			_, _ = from.Decode(new(int)), to.Encode(number)
			result <- from.Decode(new(header)) == nil && from.Decode(new(DeleteRequest)) == nil
			_ = to.Encode(update[None, bool]{Kind: event + 1})
		})
		_, err = DeleteTopic.callOver(t.Context(), conn, DeleteRequest{Topic: "t"}, Output[None]{})
		return <-result, err
	}
	gotRequest, err := call(protocol + 1)
	require.ErrorContains(t, err, fmt.Sprintf("the service speaks protocol %d and this command %d", protocol+1, protocol))
	require.NotErrorIs(t, err, ErrNoAnswer)
	require.False(t, gotRequest)

	_, err = call(protocol)
	require.ErrorIs(t, err, ErrNoAnswer)
	require.ErrorContains(t, err, "unknown kind 3")
}
