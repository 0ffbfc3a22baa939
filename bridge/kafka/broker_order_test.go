package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
)

func TestOrderHoldsInARealBroker(t *testing.T) {
	broker := kafkatest.StartBroker(t,
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true")
	admin := kafkatest.Client(t, broker.Addr)
	stored := func(t *testing.T, topic string) []Record { return kafkatest.Partition(t, admin, topic, 0).All() }
	// A request is held until the test delivers it, so the timeouts only make the test short.
	connect := func(t *testing.T, topic string) (*link, *kgo.Client) {
		broker.CreateTopic(topic, 1)
		l := &link{t: t, dial: new(net.Dialer).DialContext}
		return l, kafkatest.Client(t, broker.Addr, kgo.Dialer(l.Dial), kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second))
	}
	// The broker creates its transaction log on first use, which can take longer than the forwarder waits.
	kafkatest.Await(t, "the transaction coordinator", func() error { return initTransactionalID(t, admin, "first") })

	for name, restart := range map[string]bool{"timeout": false, "restart": true} {
		t.Run("a request is late after a "+name, func(t *testing.T) {
			l, client := connect(t, name)
			sendLateRequest(t, l, client, name, restart)
			require.Equal(t, []string{"v1", "v2"}, values(stored(t, name)))
		})
	}

	t.Run("a batch arrives, but times out and is split", func(t *testing.T) {
		l, client := connect(t, "split")
		p, data := open(t, unsynced), randomBytes(100_000)
		for i := range 100 {
			appendValue(t, p, string(data[i*1000:][:1000]))
		}
		l.setIntercept(func(deliver func()) bool {
			l.setIntercept(nil)
			deliver()
			return true
		})
		require.NoError(t, drain(t, client, p, kafka.Options{Topic: "split"}))
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), stored(t, "split"))
	})

	t.Run("a request is late after the broker restarts", func(t *testing.T) {
		l, client := connect(t, "killed")
		p, held := open(t, unsynced), l.holdNext()
		appendValue(t, p, "v1")
		stop := start(t, client, p, kafka.Options{Topic: "killed"})
		deliver := <-held
		broker.Kill()
		broker.Start()
		appendValue(t, p, "v2")
		awaitCursor(t, p, 2)
		deliver()
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, []string{"v1", "v2"}, values(stored(t, "killed")))
	})

	t.Run("a topic that is created again has forgotten the producer", func(t *testing.T) {
		_, client := connect(t, "again")
		p := open(t, unsynced)
		appendValue(t, p, "v1")
		stop := start(t, client, p, kafka.Options{Topic: "again"})
		awaitCursor(t, p, 1)
		broker.Tool("TopicCommand", "--delete", "--topic", "again")
		broker.CreateTopic("again", 1)
		appendValue(t, p, "v2")
		awaitCursor(t, p, 2)
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, []string{"v2"}, values(stored(t, "again")))
	})

	t.Run("an ACL denies the transactional ID", func(t *testing.T) {
		broker.Tool("AclCommand", "--add", "--allow-principal", "User:other", "--operation", "Write",
			"--transactional-id", "seglog-", "--resource-pattern-type", "prefixed")
		kafkatest.Await(t, "the ACL", func() error {
			if err := initTransactionalID(t, admin, "seglog-test"); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
				return fmt.Errorf("the answer is %w", err)
			}
			return nil
		})
		l, client := connect(t, "denied")
		sendLateRequest(t, l, client, "denied", false)

		var logged bytes.Buffer
		p := open(t, unsynced)
		appendValue(t, p, "v3")
		require.NoError(t, drain(t, client, p, kafka.Options{Topic: "denied", Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
		require.Contains(t, logged.String(), "TRANSACTIONAL_ID_AUTHORIZATION_FAILED")
		require.Equal(t, []string{"v1", "v2", "v3"}, values(stored(t, "denied")))
	})
}

func initTransactionalID(t *testing.T, client *kgo.Client, id string) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &id, 1000
	response, err := request.RequestWith(t.Context(), client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}
