package peers

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// natsStream is one JetStream stream in files, with a subject for each key. Its server runs in this
// process and listens on no socket. The client still speaks the protocol to it, through a pipe in
// memory, as that is how a program uses an embedded server.
type natsStream struct {
	jetstream.Stream
	client jetstream.JetStream
	server *server.Server
}

// openNATS opens or creates the stream. If synced is set, the server syncs each message before it answers.
func openNATS(b *testing.B, dir string, synced bool) natsStream {
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, NoLog: true, JetStream: true, StoreDir: dir, SyncAlways: synced})
	require.NoError(b, err)
	s.Start()
	require.True(b, s.ReadyForConnections(time.Minute))
	connection, err := nats.Connect("", nats.InProcessServer(s))
	require.NoError(b, err)
	client, err := jetstream.New(connection, jetstream.WithDefaultTimeout(time.Minute))
	require.NoError(b, err)
	stream, err := client.CreateOrUpdateStream(b.Context(), jetstream.StreamConfig{
		Name: "accounts", Subjects: []string{"account.*"}, Storage: jetstream.FileStorage,
		AllowDirect: true, // the faster way to get a message, which its key-value store uses
	})
	require.NoError(b, err)
	return natsStream{stream, client, s}
}

func (s natsStream) close() {
	s.client.Conn().Close()
	s.server.Shutdown()
	s.server.WaitForShutdown()
}

func (s natsStream) count(b *testing.B) int {
	info, err := s.Info(b.Context())
	require.NoError(b, err)
	return int(info.State.Msgs)
}

func (h history) writeNATS(b *testing.B, dir string) {
	s := openNATS(b, dir, false)
	defer s.close()
	for write := range h.keys {
		_, err := s.client.PublishAsync(string(h.key(write)), h.value(write), jetstream.WithStallWait(time.Minute))
		require.NoError(b, err)
	}
	<-s.client.PublishAsyncComplete()
	require.Equal(b, len(h.keys), s.count(b))
}

func isNATSConflict(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence
}
