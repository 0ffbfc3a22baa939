package kafkaserver_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
	"github.com/seglog/seglog/topic"
)

// pipes is a listener whose connections are in memory, so that a test can run under testing/synctest.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
	addr   net.Addr
}

func newPipes() *pipes {
	closed := make(chan struct{})
	return &pipes{make(chan net.Conn), closed, sync.OnceFunc(func() { close(closed) }), &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9092}}
}

func (p *pipes) Addr() net.Addr { return p.addr }
func (p *pipes) Close() error   { p.close(); return nil }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// node is a server in memory, on a simulated disk. It has the topic "t", with two partitions.
type node struct {
	t       *testing.T
	disk    *partitiontest.Disk
	opts    kafkaserver.Options
	dirOpts topic.Options
	dir     *topic.Dir
	topic   *topic.Topic
	pipes   *pipes
	stop    func()
}

func inMemory(t *testing.T, opts kafkaserver.Options, defaults partition.Options, test func(*testing.T, *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newNode(t, opts, defaults)) })
}

func newNode(t *testing.T, opts kafkaserver.Options, defaults partition.Options) *node {
	n := &node{t: t, disk: partitiontest.NewDisk(t), opts: opts, dirOpts: topic.Options{Defaults: defaults}}
	n.opts.Advertise = "127.0.0.1:9092"
	n.start()
	t.Cleanup(func() {
		n.stop()
		_ = n.dir.Close()
	})
	return n
}

func (n *node) start() {
	var err error
	n.dir, err = topic.Open(n.disk.Path("data"), n.dirOpts)
	require.NoError(n.t, err)
	n.topic, err = n.dir.Ensure("t", topic.Config{Partitions: 2})
	require.NoError(n.t, err)
	n.pipes = newPipes()
	n.stop = run(n.t, n.pipes, n.dir, n.opts)
}

func (n *node) restart() {
	n.stop()
	require.NoError(n.t, n.dir.Close())
	n.start()
}

func (n *node) cutPower() {
	n.disk.PowerCut()
	n.stop()
	_ = n.dir.Close()
	n.start()
}

func (n *node) dial() *client {
	near, far := net.Pipe()
	n.pipes.conns <- far
	return newClient(n.t, near)
}

// values returns those of partition 0.
func (n *node) values() (values []string) {
	for _, r := range kafkatest.ReadAll(n.t, n.topic.Partitions()[0]) {
		values = append(values, string(r.Value))
	}
	return values
}

func run(t testing.TB, l net.Listener, dir *topic.Dir, opts kafkaserver.Options) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- kafkaserver.Serve(ctx, l, dir, opts) }()
	return sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-result)
	})
}

// onLoopback serves a new directory on the real disk until the test ends.
func onLoopback(t *testing.T, opts kafkaserver.Options) (addr string, dir *topic.Dir) {
	dir, err := topic.Open(t.TempDir(), topic.Options{})
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stop := run(t, l, dir, opts)
	t.Cleanup(func() {
		stop()
		assert.NoError(t, dir.Close())
	})
	return l.Addr().String(), dir
}

// client sends requests exactly as they are given.
type client struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

func newClient(t testing.TB, conn net.Conn) *client {
	t.Cleanup(func() { _ = conn.Close() })
	return &client{Conn: conn, t: t}
}

func dial(t testing.TB, addr string) *client {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	return newClient(t, conn)
}

func frame(request kmsg.Request, correlation int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, correlation)
}

func (c *client) send(request kmsg.Request) {
	c.t.Helper()
	c.sent++
	_, err := c.Write(frame(request, c.sent))
	require.NoError(c.t, err)
}

func (c *client) receive(response kmsg.Response) error {
	var size int32
	if err := binary.Read(c, binary.BigEndian, &size); err != nil {
		return err
	}
	in := kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(c, in.Src); err != nil {
		return err
	}
	correlation := in.Int32()
	assert.Greater(c.t, correlation, c.received, "responses come in order")
	c.received = correlation
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&in)
	}
	return response.ReadFrom(in.Src)
}

// begin sends a request. The result waits for its response.
func begin[Response kmsg.Response](c *client, request kmsg.Request) func() Response {
	c.t.Helper()
	c.send(request)
	return func() Response {
		c.t.Helper()
		response := request.ResponseKind()
		require.NoError(c.t, c.receive(response))
		return response.(Response)
	}
}

func ask[Response kmsg.Response](c *client, request kmsg.Request) Response {
	c.t.Helper()
	return begin[Response](c, request)()
}

// isClosed reads until the server closes the connection, or for longer than any answer should take.
func (c *client) isClosed() bool {
	_ = c.SetReadDeadline(time.Now().Add(5 * time.Second))
	_, err := io.Copy(io.Discard, c)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func requireCode(t testing.TB, want *kerr.Error, got int16) {
	t.Helper()
	require.Equal(t, want.Message, codeName(got))
}

// batchOf returns a batch of keyless records, after change has had its way with the header.
func batchOf(change func(*kmsg.RecordBatch), values ...string) []byte {
	b := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, LastOffsetDelta: int32(len(values) - 1), NumRecords: int32(len(values)),
		FirstTimestamp: epoch, MaxTimestamp: epoch + int64(len(values)-1), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	for i, value := range values {
		body := (&kmsg.Record{TimestampDelta64: int64(i), OffsetDelta: int32(i), Value: []byte(value)}).AppendTo(nil)[1:]
		b.Records = append(binary.AppendVarint(b.Records, int64(len(body))), body...)
	}
	if change != nil {
		change(&b)
	}
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// epoch is the time of a batch's first record.
const epoch = 1_700_000_000_000

func from(producer int64, producerEpoch int16, sequence int32) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, producerEpoch, sequence
	}
}

func compressed(codec kgo.CompressionCodec) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		compressor, _ := kgo.DefaultCompressor(codec)
		data, used := compressor.Compress(new(bytes.Buffer), b.Records)
		b.Records, b.Attributes = data, int16(used)
	}
}

var codecs = map[string]kgo.CompressionCodec{
	"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func produceRequest(name string, n int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 8, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: n, Records: batch}}},
	}}
}

// beginProduce sends a batch to partition 0 of "t". Its result is the offset, or the name of the error.
func (c *client) beginProduce(batch []byte) func() string {
	wait := begin[*kmsg.ProduceResponse](c, produceRequest("t", 0, batch))
	return func() string { return outcome(wait()) }
}

func (c *client) produce(batch []byte) string { return c.beginProduce(batch)() }

func outcome(response *kmsg.ProduceResponse) string {
	if p := response.Topics[0].Partitions[0]; p.ErrorCode != 0 {
		return codeName(p.ErrorCode)
	}
	return strconv.FormatInt(response.Topics[0].Partitions[0].BaseOffset, 10)
}

// fetchRequest has an offset for each partition, from 0 on.
func fetchRequest(name string, wait time.Duration, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 11, int32(wait.Milliseconds()), 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: name}}
	for n, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(n), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

// fetched returns "offset=value" for each record of each whole batch, or the name of an error.
func fetched(t testing.TB, response *kmsg.FetchResponse) (records []string) {
	for _, p := range response.Topics[0].Partitions {
		if p.ErrorCode != 0 {
			records = append(records, codeName(p.ErrorCode))
		}
		for rest := p.RecordBatches; len(rest) >= log.HeaderSize && log.Batch(rest).Size() <= int64(len(rest)); {
			var b log.Batch
			var d log.Decoder
			b, rest = log.First(rest)
			require.NoError(t, d.Reset(b))
			for r := new(log.Record); d.More(); {
				require.NoError(t, d.Next(r))
				records = append(records, fmt.Sprintf("%d=%.20s", r.Offset, r.Value))
			}
		}
	}
	return records
}

func joinRequest(group, member string, protocols ...string) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{Version: 3, Group: group, MemberID: member, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 30_000, ProtocolType: "consumer"}
	for _, name := range protocols {
		metadata := (&kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}).AppendTo(nil)
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: metadata})
	}
	return request
}

// syncRequest assigns each member that the leader was told of its own ID.
func syncRequest(group string, joined *kmsg.JoinGroupResponse) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{Version: 3, Group: group, MemberID: joined.MemberID, Generation: joined.Generation}
	for _, m := range joined.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: []byte(m.MemberID)})
	}
	return request
}

func (c *client) heartbeat(group, member string, generation int32) string {
	return codeName(ask[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Version: 3, Group: group, MemberID: member, Generation: generation}).ErrorCode)
}

func commitRequest(group, member string, generation int32, name string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 7, Group: group, MemberID: member, Generation: generation, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}},
	}}
}

func (c *client) commit(request *kmsg.OffsetCommitRequest) string {
	return codeName(ask[*kmsg.OffsetCommitResponse](c, request).Topics[0].Partitions[0].ErrorCode)
}

func createRequest(name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 4, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{t}}
}

func (c *client) create(request *kmsg.CreateTopicsRequest) string {
	return codeName(ask[*kmsg.CreateTopicsResponse](c, request).Topics[0].ErrorCode)
}
