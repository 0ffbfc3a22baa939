package kafkaserver_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func TestMain(m *testing.M) {
	// Sarama's metrics start a goroutine that never ends.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

func (c *client) isServed() bool {
	return len(ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 8}).Topics) == 1
}

func TestOptionsAreChecked(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		serve := func(ip string, opts kafkaserver.Options) error {
			l := newPipes() // which only says that it has this address
			l.addr = &net.TCPAddr{IP: net.ParseIP(ip), Port: 9092}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			defer func() { <-l.closed }()
			return kafkaserver.Serve(ctx, l, n.dir, opts)
		}
		synctest.Wait()
		require.ErrorIs(t, serve("127.0.0.1", kafkaserver.Options{}), fs.ErrExist)
		require.NoError(t, serve("::1", kafkaserver.Options{ReadOnly: true}))
		n.stop()
		secure, anyone := &tls.Config{Certificates: make([]tls.Certificate, 1)}, func(_, _ string) bool { return true }
		for _, opts := range []kafkaserver.Options{{}, {TLS: secure}, {Authenticate: anyone}, {ReadOnly: true}} {
			require.ErrorIs(t, serve("0.0.0.0", opts), fs.ErrPermission)
			require.ErrorIs(t, serve("192.0.2.1", opts), fs.ErrPermission)
		}
		require.NoError(t, serve("0.0.0.0", kafkaserver.Options{TLS: secure, Authenticate: anyone}))
		require.NoError(t, serve("0.0.0.0", kafkaserver.Options{InsecureOffLoopback: true}))
		for _, opts := range []kafkaserver.Options{
			{MaxGroups: -1}, {MaxRequestBytes: 2, MaxMemoryBytes: 1}, {TLS: &tls.Config{}}, {Advertise: "host"}, {Advertise: "0.0.0.0:1"}, {Advertise: "host:70000"},
		} {
			require.ErrorIs(t, serve("127.0.0.1", opts), fs.ErrInvalid)
		}
		require.ErrorIs(t, kafkaserver.Serve(t.Context(), nil, n.dir, kafkaserver.Options{}), fs.ErrInvalid)
		require.ErrorIs(t, kafkaserver.Serve(t.Context(), newPipes(), nil, kafkaserver.Options{}), fs.ErrInvalid)
	})
}

func TestClosingTheDirectoryEndsServe(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.send(fetchRequest("t", time.Minute, 0))
		require.NoError(t, n.dir.Close())
		require.True(t, c.isClosed())
		<-n.pipes.closed
	})
}

func authenticate(user, password string) bool {
	if user == "panic" {
		panic("in the service's code")
	}
	return user == kafkatest.User && password == kafkatest.Password
}

func TestALoginComesFirst(t *testing.T) {
	inMemory(t, kafkaserver.Options{Authenticate: authenticate}, partition.Options{}, func(t *testing.T, n *node) {
		good := "\x00" + kafkatest.User + "\x00" + kafkatest.Password
		logIn := func(token string) *client {
			c := n.dial()
			require.Zero(t, ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).ErrorCode)
			c.send(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(token)})
			return c
		}
		for _, token := range []string{"", good + "x", good + "\x00", "other" + good, "\x00" + kafkatest.User + "\x00"} {
			c, response := logIn(token), kmsg.SASLAuthenticateResponse{Version: 1}
			require.NoError(t, c.receive(&response))
			requireCode(t, kerr.SaslAuthenticationFailed, response.ErrorCode)
			require.True(t, c.isClosed())
		}
		require.True(t, logIn("\x00panic\x00x").isClosed())

		for _, advertised := range ask[*kmsg.ApiVersionsResponse](n.dial(), &kmsg.ApiVersionsRequest{}).ApiKeys {
			if key := kmsg.Key(advertised.ApiKey); key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
				c, request := n.dial(), key.Request()
				request.SetVersion(advertised.MaxVersion)
				c.send(request)
				require.ErrorIs(t, c.receive(request.ResponseKind()), io.EOF, key.Name())
			}
		}
		c := n.dial()
		requireCode(t, kerr.IllegalSaslState, ask[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(good)}).ErrorCode)
		requireCode(t, kerr.UnsupportedSaslMechanism, ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"}).ErrorCode)
		c = n.dial()
		_, _ = c.Write([]byte{0, 1, 0, 0, 0, 18})
		require.True(t, c.isClosed(), "a large request")

		silent, modern, old := n.dial(), logIn(good), n.dial()
		require.NoError(t, modern.receive(&kmsg.SASLAuthenticateResponse{Version: 1}))
		ask[*kmsg.SASLHandshakeResponse](old, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		_, _ = old.Write(kbin.AppendBytes(nil, []byte(good)))
		_, err := io.ReadFull(old, make([]byte, 4))
		require.NoError(t, err)
		time.Sleep(10 * time.Second)
		require.True(t, silent.isClosed())
		require.True(t, modern.isServed())
		require.True(t, old.isServed())
	})
}

func TestReadOnlyChangesNothing(t *testing.T) {
	inMemory(t, kafkaserver.Options{ReadOnly: true, AutoCreateTopics: true}, partition.Options{}, func(t *testing.T, n *node) {
		appendValues(t, n, 0, "a")
		require.NoError(t, n.topic.Group("g").Reset(partition.Earliest))
		c, refused, before := n.dial(), kerr.TopicAuthorizationFailed, n.topic.Describe()
		require.Equal(t, refused.Message, c.produce(batchOf(nil, "b")))
		require.Equal(t, refused.Message, c.create(createRequest("new", 1)))
		requireCode(t, refused, ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}).Topics[0].ErrorCode)
		requireCode(t, refused, ask[*kmsg.CreatePartitionsResponse](c, &kmsg.CreatePartitionsRequest{
			Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 3}},
		}).Topics[0].ErrorCode)
		requireCode(t, refused, ask[*kmsg.DeleteRecordsResponse](c, &kmsg.DeleteRecordsRequest{
			Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}},
		}).Topics[0].Partitions[0].ErrorCode)
		requireCode(t, refused, ask[*kmsg.AlterConfigsResponse](c, &kmsg.AlterConfigsRequest{
			Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}},
		}).Resources[0].ErrorCode)
		require.Equal(t, kerr.GroupAuthorizationFailed.Message, c.commit(commitRequest("g", "", -1, "t", 1)))
		requireCode(t, kerr.GroupAuthorizationFailed, ask[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode)
		requireCode(t, kerr.GroupAuthorizationFailed, ask[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{Group: "g"}).ErrorCode)
		ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 8, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("new")}}})
		require.True(t, c.isServed())
		require.Equal(t, before, n.topic.Describe())

		require.Zero(t, ask[*kmsg.JoinGroupResponse](c, joinRequest("g", "", "range")).ErrorCode)
		require.Equal(t, []string{"0=a"}, fetched(t, ask[*kmsg.FetchResponse](c, fetchRequest("t", 0, 0))))
		require.NoError(t, n.topic.Group("g").Reset(partition.Latest), "a reader does not keep the service from its group")
	})
}

func TestTopicsAreCreatedOnRequestUpToALimit(t *testing.T) {
	inMemory(t, kafkaserver.Options{AutoCreateTopics: true, MaxPartitions: 3}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		lookUp := func(name string, create bool) string {
			request := &kmsg.MetadataRequest{Version: 8, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
			return codeName(ask[*kmsg.MetadataResponse](c, request).Topics[0].ErrorCode)
		}
		require.Equal(t, kerr.UnknownTopicOrPartition.Message, lookUp("a", false))
		require.Equal(t, "ok", lookUp("a", true))
		require.Equal(t, kerr.PolicyViolation.Message, lookUp("b", true))
	})
}

func TestConnectionsAreLimited(t *testing.T) {
	inMemory(t, kafkaserver.Options{MaxConnections: 2}, partition.Options{}, func(t *testing.T, n *node) {
		first, silent := n.dial(), n.dial()
		require.True(t, first.isServed())
		second := n.dial()
		require.True(t, second.isServed())
		require.True(t, silent.isClosed())
		require.True(t, n.dial().isClosed())

		second.send(fetchRequest("t", time.Minute, 0))
		require.NoError(t, second.Close())
		synctest.Wait()
		require.True(t, n.dial().isServed(), "a long poll ends with its connection")
		time.Sleep(10 * time.Minute)
		require.True(t, first.isClosed(), "idle")
	})
}

func TestSlowClientsGiveWay(t *testing.T) {
	large := batchOf(nil, strings.Repeat("x", 1<<20))
	for name, stall := range map[string]func(*client){
		"sending": func(c *client) { _, _ = c.Write(frame(produceRequest("t", 0, large), 1)[:100]) },
		"reading": func(c *client) { c.send(fetchRequest("t", 0, 0)) },
	} {
		inMemory(t, kafkaserver.Options{MaxMemoryBytes: 4 << 20}, partition.Options{}, func(t *testing.T, n *node) {
			c := n.dial()
			c.produce(large)
			var slow []*client
			for range 3 {
				slow = append(slow, n.dial())
				stall(slow[len(slow)-1])
				synctest.Wait()
			}
			began := time.Now()
			require.Equal(t, "1", c.produce(batchOf(nil, "small")), name)
			require.Zero(t, time.Since(began), name)
			require.Equal(t, "2", c.produce(large), name)
			require.LessOrEqual(t, time.Since(began), 1250*time.Millisecond, name)
			time.Sleep(2 * time.Minute)
			for _, c := range slow {
				require.True(t, c.isClosed(), name)
			}
		})
	}
}

func TestAProducerThatTakesNoResponsesGivesWay(t *testing.T) {
	inMemory(t, kafkaserver.Options{MaxMemoryBytes: 4 << 20}, partition.Options{}, func(t *testing.T, n *node) {
		slow, large := n.dial(), batchOf(nil, strings.Repeat("x", 1<<20))
		for range 4 {
			slow.send(produceRequest("t", 0, large))
			synctest.Wait()
		}
		began := time.Now()
		require.Equal(t, "4", n.dial().produce(large))
		require.LessOrEqual(t, time.Since(began), 1250*time.Millisecond)
	})
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestStatedSizesAreNotBelieved(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		lists := frame(produceRequest("t", 0, make([]byte, 1<<20)), 1)
		binary.BigEndian.PutUint32(lists[26:], 1_000_000) // topics
		time.Sleep(time.Hour)                             // by then the directory, whose polls allocate too, seldom polls
		for name, data := range map[string][]byte{
			"a produce request":     {6, 0, 0, 0, 0, 0, 0, 8},
			"its topics":            lists,
			"any other request":     {0, 16, 0, 1, 0, 3},
			"a negative size":       {0xff, 0xff, 0xff, 0xff, 0, 3},
			"a header that is half": {0, 0, 0, 3, 0, 3, 0},
		} {
			allocated := allocatedBy(func() {
				c := n.dial()
				_, _ = c.Write(data)
				time.Sleep(time.Minute)
				require.True(t, c.isClosed(), name)
			})
			require.Less(t, allocated, uint64(3<<20), name)
		}
	})
}

func TestABatchThatExpandsTooFarIsRefused(t *testing.T) {
	addr, dir := onLoopback(t, kafkaserver.Options{})
	_, err := dir.Create("t", topic.Config{})
	require.NoError(t, err)
	require.Equal(t, kerr.MessageTooLarge.Message, dial(t, addr).produce(batchOf(compressed(codecs["zstd"]), strings.Repeat("x", 64<<20))))
}

// FuzzRequests sends any bytes, twice over, to a server that has records and a group. It must log no
// panic, and go on serving others.
func FuzzRequests(f *testing.F) {
	f.Add(frame(produceRequest("t", 0, batchOf(from(1, 0, 0), "a", "b")), 1)[4:])
	f.Add(frame(fetchRequest("t", time.Second, 0, 0), 1)[4:])
	f.Add(frame(joinRequest("g", "", "range"), 1)[4:])
	f.Add(frame(commitRequest("other", "", -1, "t", 1), 1)[4:])
	f.Add(frame(createRequest("new", 2, "retention.ms=1"), 1)[4:])
	random := rand.New(rand.NewPCG(1, 2))
	for key := range kmsg.Key(48) {
		for version := range min(key.Request().MaxVersion()+1, 12) {
			request := key.Request()
			fill(reflect.ValueOf(request).Elem(), random)
			request.SetVersion(version)
			f.Add(frame(request, 1)[4:])
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var logged bytes.Buffer
		opts := kafkaserver.Options{MaxPartitions: 10, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
		inMemory(t, opts, partition.Options{}, func(t *testing.T, n *node) {
			other := n.dial()
			other.produce(batchOf(nil, "a", "b"))
			ask[*kmsg.JoinGroupResponse](other, joinRequest("g", "", "range"))
			c := n.dial()
			go func() { _, _ = io.Copy(io.Discard, c) }()
			go func() { _, _ = c.Write(bytes.Repeat(kbin.AppendBytes(nil, data), 2)) }()
			time.Sleep(time.Minute)
			require.Len(t, ask[*kmsg.MetadataResponse](other, &kmsg.MetadataRequest{Version: 8}).Brokers, 1)
		})
		require.NotRegexp(t, `(a request|a commit) panicked`, logged.String())
	})
}

// fill gives a request values that often name something which exists.
func fill(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.String:
		v.SetString([]string{"t", "t", "g", "", "retention.ms", "range"}[random.IntN(6)])
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt([]int64{-3, -2, -1, 0, 0, 1, 2, 10_000, math.MaxInt32}[random.IntN(9)])
	case reflect.Pointer:
		if random.IntN(3) > 0 {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), random)
		}
	case reflect.Slice:
		for i := range random.IntN(3) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(v.Index(i), random)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i), random)
			}
		}
	}
}
