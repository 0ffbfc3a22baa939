package kafkaserver_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
)

var update = flag.Bool("update", false, "write "+answersFile+" again")

// answersFile has seglog's answers to the script. Those to the steps in differences aside, they are Kafka's too.
const answersFile = "testdata/answers.txt"

// differences has Kafka's answer where it is not seglog's. docs/server.md names each of these steps.
var differences = map[string]string{
	"creating a topic with a setting of replication": "ok",
	"a partition's leader epoch":                     "0",
	"growing a compacted topic that has keys":        "ok",
	"records that do not decompress":                 "UNKNOWN_SERVER_ERROR",
	"a record dated years ahead":                     "INVALID_TIMESTAMP",
	"a transactional producer":                       "ok",
	"asking for a fetch session":                     "granted true",
	"a broker's name for a topic's setting":          "INVALID_CONFIG",
	"changing a broker's setting":                    "ok",
	"joining a group with a name of 300 bytes":       "generation 1, protocol range, leader true, 1 members",
	"a group with neither members nor offsets":       `ok, Empty, protocol "", 0 members`,
	"a commit past the end":                          "ok",
	"a commit's metadata":                            `ok, t-0 ok at 6 "text"`,
}

func TestScript(t *testing.T) {
	addr, _ := onLoopback(t, kafkaserver.Options{})
	got := strings.Join(runScript(t, addr), "\n") + "\n"
	if *update {
		require.NoError(t, os.WriteFile(answersFile, []byte(got), 0o666))
	}
	want, err := os.ReadFile(answersFile)
	require.NoError(t, err)
	require.Equal(t, string(want), got)

	page, err := os.ReadFile("../../docs/server.md")
	require.NoError(t, err)
	for step := range differences {
		require.Contains(t, strings.ToLower(string(page)), "| "+strings.ToLower(step)+" |")
	}
}

func TestRealKafkaAnswersTheScriptAlike(t *testing.T) {
	broker := kafkatest.StartBroker(t, "group.initial.rebalance.delay.ms=0")
	text, err := os.ReadFile(answersFile)
	require.NoError(t, err)
	var want []string
	for line := range strings.Lines(string(text)) {
		step, answer, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		require.NotEqual(t, answer, differences[step], "%s is no difference", step)
		want = append(want, step+": "+cmp.Or(differences[step], answer))
	}
	require.Equal(t, strings.Join(want, "\n"), strings.Join(runScript(t, broker.Addr), "\n"))
}

// script sends requests, right and wrong, and notes what matters of each answer.
type script struct {
	*client
	addr    string
	answers []string
}

func runScript(t *testing.T, addr string) []string {
	s := &script{client: dial(t, addr), addr: addr}
	s.connections()
	s.topics()
	s.producing()
	s.idempotence()
	s.fetching()
	s.offsets()
	s.settings()
	s.groups()
	s.commits()
	s.deleting()
	return s.answers
}

func (s *script) note(step, format string, args ...any) {
	s.answers = append(s.answers, step+": "+fmt.Sprintf(format, args...))
}

// await is for a broker, whose metadata changes a moment after the controller has answered.
func (s *script) await(what string, holds func() bool) {
	kafkatest.Await(s.t, what, func() error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	})
}

func (s *script) newTopic(name string, partitions int32, settings ...string) {
	require.Equal(s.t, "ok", s.create(createRequest(name, partitions, settings...)))
	s.await(name, func() bool {
		return s.offsetAt(name, partitions-1, -1).ErrorCode == 0 && s.offsetAt(name, 0, -1).ErrorCode == 0
	})
}

func (s *script) offsetAt(name string, n int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	return ask[*kmsg.ListOffsetsResponse](s.client, &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: n, Timestamp: timestamp, CurrentLeaderEpoch: -1}}},
	}}).Topics[0].Partitions[0]
}

func (s *script) connections() {
	closes := func(step string, data []byte) {
		c := dial(s.t, s.addr)
		_, err := c.Write(data)
		require.NoError(s.t, err)
		s.note(step, "closed %t", c.isClosed())
	}
	closes("an unknown request", []byte{0, 0, 0, 10, 0x7f, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff})
	closes("a request of 2 GiB", []byte{0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 8})
	closes("HTTP", []byte("GET / HTTP/1.1\r\n\r\n"))
	closes("an unknown version", frame(&kmsg.HeartbeatRequest{Version: 99}, 1))
	closes("a produce request of version 2", frame(&kmsg.ProduceRequest{Version: 2, Acks: 1}, 1))
	lost := produceRequest("missing", 0, batchOf(nil, "a"))
	lost.Acks = 0
	closes("an error with acks=0", frame(lost, 1))

	s.send(&kmsg.ApiVersionsRequest{Version: 99, ClientSoftwareName: "test", ClientSoftwareVersion: "1"})
	var versions kmsg.ApiVersionsResponse
	require.NoError(s.t, s.receive(&versions))
	s.note("an unknown version of ApiVersions", "%s, and the versions of key %d", codeName(versions.ErrorCode), versions.ApiKeys[0].ApiKey)
	handshake := ask[*kmsg.SASLHandshakeResponse](dial(s.t, s.addr), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	s.note("a login where none is needed", "%s", codeName(handshake.ErrorCode))
}

func (s *script) describe(name string) kmsg.MetadataResponseTopic {
	return ask[*kmsg.MetadataResponse](s.client, &kmsg.MetadataRequest{Version: 8, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).Topics[0]
}

func (s *script) topics() {
	s.newTopic("t", 2)
	create := func(step string, request *kmsg.CreateTopicsRequest, change func(*kmsg.CreateTopicsRequestTopic)) {
		if change != nil {
			change(&request.Topics[0])
		}
		s.note(step, "%s", s.create(request))
	}
	create("creating a topic that exists", createRequest("t", 1), nil)
	create("creating a topic with a bad name", createRequest("../a b", 1), nil)
	create("creating a topic with no partitions", createRequest("x", 0), nil)
	create("creating a topic with 3 replicas", createRequest("x", 1), func(t *kmsg.CreateTopicsRequestTopic) { t.ReplicationFactor = 3 })
	create("creating a topic on another broker", createRequest("x", -1), func(t *kmsg.CreateTopicsRequestTopic) {
		t.ReplicationFactor, t.ReplicaAssignment = -1, []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{7}}}
	})
	create("creating a topic with an unknown setting", createRequest("x", 1, "retention=1"), nil)
	create("creating a topic with a bad value", createRequest("x", 1, "retention.ms=soon"), nil)
	create("creating a topic with a million partitions", createRequest("x", 1_000_000), nil)
	create("creating a topic with min.insync.replicas=1", createRequest("one", 1, "min.insync.replicas=1"), nil)
	create("creating a topic with a setting of replication", createRequest("unclean", 1, "unclean.leader.election.enable=false"), nil)
	create("creating a topic with the defaults", createRequest("defaults", -1), func(t *kmsg.CreateTopicsRequestTopic) { t.ReplicationFactor = -1 })
	trial := createRequest("x", 1)
	trial.ValidateOnly = true
	create("validating a topic", trial, nil)
	trial.Topics = append(trial.Topics, trial.Topics[0])
	create("naming a topic twice", trial, nil)

	s.note("metadata of a missing topic", "%s", codeName(s.describe("x").ErrorCode))
	s.note("metadata of a bad name", "%s", codeName(s.describe("a b").ErrorCode))
	p := s.describe("t").Partitions
	s.note("metadata", "%d partitions, leader %d, replicas %v, in sync %v", len(p), p[0].Leader, p[0].Replicas, p[0].ISR)
	s.note("a partition's leader epoch", "%d", p[0].LeaderEpoch)
	cluster := ask[*kmsg.MetadataResponse](s.client, &kmsg.MetadataRequest{Version: 8, Topics: []kmsg.MetadataRequestTopic{}})
	advertised := net.JoinHostPort(cluster.Brokers[0].Host, strconv.Itoa(int(cluster.Brokers[0].Port)))
	s.note("metadata of no topics", "%d topics, controller %d, own address %t", len(cluster.Topics), cluster.ControllerID, advertised == s.addr)

	grow := func(step, name string, count int32) {
		request := &kmsg.CreatePartitionsRequest{Version: 1, TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: count}}}
		s.note(step, "%s", codeName(ask[*kmsg.CreatePartitionsResponse](s.client, request).Topics[0].ErrorCode))
	}
	grow("growing", "defaults", 3)
	grow("shrinking", "t", 1)
	grow("growing a missing topic", "x", 3)
	s.newTopic("compacted", 1, "cleanup.policy=compact")
	keyed := batchOf(func(b *kmsg.RecordBatch) { b.Records = []byte{16, 0, 0, 0, 2, 'k', 2, 'v', 0} }, "v")
	s.produceTo("a keyed record in a compacted topic", produceRequest("compacted", 0, keyed))
	grow("growing a compacted topic that has keys", "compacted", 2)
}

func (s *script) produceTo(step string, request *kmsg.ProduceRequest) {
	s.note(step, "%s", outcome(ask[*kmsg.ProduceResponse](s.client, request)))
}

func (s *script) producing() {
	produce := func(step string, batch []byte) { s.produceTo(step, produceRequest("t", 0, batch)) }
	produce("a batch", batchOf(nil, "a", "b", "c"))
	for _, name := range slices.Sorted(maps.Keys(codecs)) {
		produce("a batch in "+name, batchOf(compressed(codecs[name]), strings.Repeat(name, 100)))
	}
	produce("a batch whose largest time is unset", batchOf(func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = epoch+100, -1 }, "late"))
	quiet := produceRequest("t", 0, batchOf(nil, "quiet"))
	quiet.Acks = 0
	s.send(quiet)
	produce("a batch after one with acks=0", batchOf(nil, "d"))

	good := batchOf(nil, "x", "y")
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	produce("a bad CRC", flipped)
	produce("two batches", slices.Concat(good, good))
	produce("a batch that is cut short", good[:len(good)-1])
	produce("no batch", []byte{})
	produce("a wrong count", batchOf(func(b *kmsg.RecordBatch) { b.NumRecords = 1 }, "x", "y"))
	produce("no records", batchOf(nil))
	produce("a control batch", batchOf(func(b *kmsg.RecordBatch) { b.Attributes = 0x20 }, "x"))
	produce("a malformed record", batchOf(func(b *kmsg.RecordBatch) { b.Records[0] += 2 }, "x"))
	produce("records that do not decompress", batchOf(func(b *kmsg.RecordBatch) { b.Attributes = 1 }, "x"))
	s.produceTo("producing to a missing topic", produceRequest("x", 0, good))
	s.produceTo("producing to a bad name", produceRequest("a b", 0, good))
	s.produceTo("producing to a missing partition", produceRequest("t", 2, good))
	s.produceTo("producing to a negative partition", produceRequest("t", -1, good))
	s.produceTo("a keyless record in a compacted topic", produceRequest("compacted", 0, good))
	request := produceRequest("t", 0, good)
	request.Acks = 2
	s.produceTo("acks=2", request)

	s.newTopic("strict", 1, "max.message.bytes=200", "message.timestamp.before.max.ms=1000")
	s.produceTo("a batch over max.message.bytes", produceRequest("strict", 0, batchOf(nil, strings.Repeat("x", 200))))
	s.produceTo("a record that is too old", produceRequest("strict", 0, good))
	s.newTopic("stamped", 1, "message.timestamp.type=LogAppendTime")
	stamped := ask[*kmsg.ProduceResponse](s.client, produceRequest("stamped", 0, good)).Topics[0].Partitions[0]
	s.note("LogAppendTime", "after the producer's %t, and stored %t", stamped.LogAppendTime > epoch+1, stamped.LogAppendTime == s.offsetAt("stamped", 0, 0).Timestamp)
	future := batchOf(func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = 4e12, 4e12 }, "x")
	s.newTopic("loose", 1)
	s.produceTo("a batch that claims LogAppendTime", produceRequest("loose", 0, batchOf(func(b *kmsg.RecordBatch) { b.Attributes = 0x08 }, "x", "y")))
	s.note("its records' own times", "%d", s.offsetAt("loose", 0, epoch+1).Offset)
	s.produceTo("a record dated years ahead", produceRequest("loose", 0, future))
}

func (s *script) idempotence() {
	s.newTopic("once", 1)
	var id int64
	s.await("a producer ID", func() bool {
		response := ask[*kmsg.InitProducerIDResponse](s.client, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
		id = response.ProducerID
		return response.ErrorCode == 0
	})
	produce := func(step string, producerEpoch int16, sequence int32, values ...string) {
		s.produceTo(step, produceRequest("once", 0, batchOf(from(id, producerEpoch, sequence), values...)))
	}
	produce("a producer's first batch", 0, 0, "a", "b")
	produce("the same again", 0, 0, "a", "b")
	produce("a skipped sequence number", 0, 3, "x")
	produce("an overlapping batch", 0, 1, "b", "c")
	for sequence := range int32(5) {
		produce("the next batch", 0, 2+sequence, "c")
	}
	produce("the fifth batch from the end again", 0, 2, "c")
	produce("the sixth batch from the end again", 0, 0, "a", "b")
	produce("a new epoch, not from 0", 1, 7, "x")
	produce("a new epoch", 1, 0, "d")
	produce("an old epoch", 0, 7, "x")
	produce("a negative sequence number", 1, -1, "x")
	id++
	produce("an unknown producer, not from 0", 0, math.MaxInt32, "e")
	produce("a sequence number that wraps", 0, 0, "f")

	var found *kmsg.FindCoordinatorResponse
	s.await("an answer about transactions", func() bool {
		found = ask[*kmsg.FindCoordinatorResponse](s.client, &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: "tx", CoordinatorType: 1})
		return found.ErrorCode != kerr.CoordinatorNotAvailable.Code
	})
	s.note("a transactional producer", "%s", codeName(found.ErrorCode))
}

func (s *script) fetching() {
	fetch := func(step string, request *kmsg.FetchRequest) {
		response := ask[*kmsg.FetchResponse](s.client, request)
		p := response.Topics[0].Partitions[0]
		s.note(step, "%v, log %d to %d, stable %d, replica %d, null %t", fetched(s.t, response), p.LogStartOffset, p.HighWatermark, p.LastStableOffset, p.PreferredReadReplica, p.RecordBatches == nil)
	}
	fetch("a fetch", fetchRequest("t", 0, 0))
	fetch("a fetch from inside a batch", fetchRequest("once", 0, 1))
	fetch("a fetch at the end", fetchRequest("t", 10*time.Millisecond, 10))
	fetch("a fetch past the end", fetchRequest("t", 0, 11))
	fetch("a fetch from a negative offset", fetchRequest("t", 0, math.MinInt64))
	fetch("a fetch from a missing topic", fetchRequest("x", 0, 0))
	small := fetchRequest("t", 0, 0)
	small.MaxBytes, small.Topics[0].Partitions[0].PartitionMaxBytes = 1, 1
	fetch("a fetch of one byte", small)
	session := fetchRequest("t", 0, 0)
	session.SessionID, session.SessionEpoch = 12345, 1
	s.note("a fetch in an unknown session", "%s", codeName(ask[*kmsg.FetchResponse](s.client, session).ErrorCode))
	session.SessionID, session.SessionEpoch = 0, 0
	s.note("asking for a fetch session", "granted %t", ask[*kmsg.FetchResponse](s.client, session).SessionID != 0)
}

func (s *script) offsets() {
	list := func(step, name string, n int32, timestamp int64) {
		p := s.offsetAt(name, n, timestamp)
		s.note(step, "%s, offset %d, time %d", codeName(p.ErrorCode), p.Offset, p.Timestamp)
	}
	list("the latest offset", "t", 0, -1)
	list("the earliest offset", "t", 0, -2)
	list("the largest timestamp", "t", 0, -3)
	list("an offset by time", "t", 0, epoch+2)
	list("a time after every record", "t", 0, epoch+101)
	list("the largest timestamp of an empty log", "t", 1, -3)
	list("a time in an empty log", "t", 1, 0)
	list("an offset of a missing topic", "x", 0, -1)

	remove := func(step, name string, offset int64) {
		p := ask[*kmsg.DeleteRecordsResponse](s.client, &kmsg.DeleteRecordsRequest{Version: 1, TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
		}}).Topics[0].Partitions[0]
		s.note(step, "%s, start %d", codeName(p.ErrorCode), p.LowWatermark)
	}
	remove("deleting records", "t", 2)
	remove("deleting records that are gone", "t", 1)
	remove("deleting records past the end", "t", 11)
	remove("deleting records below -1", "t", -2)
	remove("deleting every record", "once", -1)
	remove("deleting records of a compacted topic", "compacted", 1)
	remove("deleting records of a missing topic", "x", 1)
	list("the earliest offset after that", "t", 0, -2)
	list("a time of deleted records", "t", 0, 0)
	s.note("a fetch of deleted records", "%v", fetched(s.t, ask[*kmsg.FetchResponse](s.client, fetchRequest("t", 0, 1))))
}

func (s *script) setting(resource, name string) string {
	result := ask[*kmsg.DescribeConfigsResponse](s.client, &kmsg.DescribeConfigsRequest{Version: 3, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: resource, ConfigNames: []string{name}},
	}}).Resources[0]
	if len(result.Configs) != 1 {
		return codeName(result.ErrorCode)
	}
	return fmt.Sprint(*result.Configs[0].Value, " ", result.Configs[0].Source)
}

func (s *script) settings() {
	alter := func(step string, kind kmsg.ConfigResourceType, resource string, op kmsg.IncrementalAlterConfigOp, name, value string) {
		result := ask[*kmsg.IncrementalAlterConfigsResponse](s.client, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}}},
		}}).Resources[0]
		s.note(step, "%s", codeName(result.ErrorCode))
	}
	becomes := func(name, want string) {
		s.await(name+" to be "+want, func() bool { return s.setting("loose", name) == want })
	}
	const ofTopic, set = kmsg.ConfigResourceTypeTopic, kmsg.IncrementalAlterConfigOpSet
	s.note("a default", "%s", s.setting("loose", "segment.ms"))
	s.note("a setting of a missing topic", "%s", s.setting("x", "segment.ms"))
	alter("setting a value", ofTopic, "loose", set, "segment.ms", "86400000")
	becomes("segment.ms", "86400000 DYNAMIC_TOPIC_CONFIG")
	alter("removing a value", ofTopic, "loose", kmsg.IncrementalAlterConfigOpDelete, "segment.ms", "")
	becomes("segment.ms", "604800000 DEFAULT_CONFIG")
	alter("adding to a list", ofTopic, "loose", kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "compact")
	alter("taking from a list", ofTopic, "loose", kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy", "delete")
	becomes("cleanup.policy", "compact DYNAMIC_TOPIC_CONFIG")
	alter("adding to a number", ofTopic, "loose", kmsg.IncrementalAlterConfigOpAppend, "segment.ms", "1")
	alter("setting a bad value", ofTopic, "loose", set, "segment.ms", "0")
	alter("setting an unknown name", ofTopic, "loose", set, "segment", "1")
	alter("setting a value of a missing topic", ofTopic, "x", set, "segment.ms", "1000")
	alter("a broker's name for a topic's setting", ofTopic, "loose", set, "log.retention.ms", "86400000")
	alter("changing a broker's setting", kmsg.ConfigResourceTypeBroker, "", set, "log.roll.ms", "86400000")

	replaced := ask[*kmsg.AlterConfigsResponse](s.client, &kmsg.AlterConfigsRequest{Version: 1, Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: ofTopic, ResourceName: "loose", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "segment.ms", Value: new("5000")}}},
	}})
	s.note("replacing every value", "%s", codeName(replaced.Resources[0].ErrorCode))
	becomes("segment.ms", "5000 DYNAMIC_TOPIC_CONFIG")
	s.note("a value that was not named", "%s", s.setting("loose", "cleanup.policy"))
}

func (s *script) describeGroup(step, name string) {
	g := ask[*kmsg.DescribeGroupsResponse](s.client, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{name}}).Groups[0]
	s.note(step, "%s, %s, protocol %q, %d members", codeName(g.ErrorCode), g.State, g.Protocol, len(g.Members))
}

func (s *script) deleteGroup(step, name string) {
	s.note(step, "%s", codeName(ask[*kmsg.DeleteGroupsResponse](s.client, &kmsg.DeleteGroupsRequest{Version: 1, Groups: []string{name}}).Groups[0].ErrorCode))
}

func (s *script) deleteOffset(step, group string) {
	response := ask[*kmsg.OffsetDeleteResponse](s.client, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
	}})
	code := response.ErrorCode
	if code == 0 {
		code = response.Topics[0].Partitions[0].ErrorCode
	}
	s.note(step, "%s", codeName(code))
}

func (s *script) groups() {
	s.await("a coordinator", func() bool {
		found := ask[*kmsg.FindCoordinatorResponse](s.client, &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: "g"})
		return found.ErrorCode == 0 && s.heartbeat("g", "nobody", 1) == kerr.UnknownMemberID.Message
	})
	noteJoin := func(step string, j *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
		if j.ErrorCode != 0 {
			s.note(step, "%s", codeName(j.ErrorCode))
		} else {
			s.note(step, "generation %d, protocol %s, leader %t, %d members", j.Generation, *j.Protocol, j.LeaderID == j.MemberID, len(j.Members))
		}
		return j
	}
	join := func(step string, request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
		return noteJoin(step, ask[*kmsg.JoinGroupResponse](s.client, request))
	}
	noteSync := func(step, member string, response *kmsg.SyncGroupResponse) {
		s.note(step, "%s, own assignment %t", codeName(response.ErrorCode), string(response.MemberAssignment) == member)
	}
	join("joining a group with no name", joinRequest("", "", "range"))
	join("joining with an unknown ID", joinRequest("g", "nobody", "range"))
	join("joining with no protocol", joinRequest("g", ""))
	hasty := joinRequest("g", "", "range")
	hasty.SessionTimeoutMillis = 100
	join("joining with a short session", hasty)
	join("joining a group with a name of 300 bytes", joinRequest(strings.Repeat("g", 300), "", "range"))

	request := joinRequest("g", "", "sticky", "range")
	request.Version = 5
	request.MemberID = join("joining with no ID", request).MemberID
	a := join("joining with the ID given", request)
	s.describeGroup("a group that waits for its assignment", "g")
	s.note("a commit before the assignment", "%s", s.commit(commitRequest("g", a.MemberID, a.Generation, "t", 3)))
	noteSync("the leader's sync", a.MemberID, ask[*kmsg.SyncGroupResponse](s.client, syncRequest("g", a)))
	s.describeGroup("a stable group", "g")
	s.note("a heartbeat", "%s", s.heartbeat("g", a.MemberID, a.Generation))
	s.note("a heartbeat of another generation", "%s", s.heartbeat("g", a.MemberID, a.Generation+1))
	s.note("a stranger's heartbeat", "%s", s.heartbeat("g", "nobody", a.Generation))
	join("joining with no protocol in common", joinRequest("g", "", "other"))

	other := dial(s.t, s.addr)
	second := begin[*kmsg.JoinGroupResponse](other, joinRequest("g", "", "range"))
	s.await("a rebalance", func() bool { return s.heartbeat("g", a.MemberID, a.Generation) == kerr.RebalanceInProgress.Message })
	s.describeGroup("a group that rebalances", "g")
	s.note("a commit during a rebalance", "%s", s.commit(commitRequest("g", a.MemberID, a.Generation, "t", 3)))
	noteSync("a sync during a rebalance", a.MemberID, ask[*kmsg.SyncGroupResponse](s.client, syncRequest("g", a)))
	a = join("the leader joins again", request)
	b := noteJoin("the second member's join", second())
	following := begin[*kmsg.SyncGroupResponse](other, syncRequest("g", b))
	noteSync("the leader's second sync", a.MemberID, ask[*kmsg.SyncGroupResponse](s.client, syncRequest("g", a)))
	noteSync("the follower's sync", b.MemberID, following())
	join("a follower joins again, unchanged", joinRequest("g", b.MemberID, "range"))
	s.note("a commit of the generation before", "%s", s.commit(commitRequest("g", a.MemberID, a.Generation-1, "t", 4)))
	s.note("a commit from outside a group that has members", "%s", s.commit(commitRequest("g", "", -1, "t", 4)))
	s.deleteGroup("deleting a group that has members", "g")
	s.deleteOffset("deleting an offset of a topic that is consumed", "g")
	for _, member := range []string{a.MemberID, b.MemberID, "nobody"} {
		s.note("leaving", "%s", codeName(ask[*kmsg.LeaveGroupResponse](s.client, &kmsg.LeaveGroupRequest{Version: 2, Group: "g", MemberID: member}).ErrorCode))
	}
	s.describeGroup("a group that has only offsets", "g")
	s.describeGroup("a missing group", "missing")

	static := joinRequest("static", "", "range")
	static.Version, static.InstanceID = 5, new("instance")
	before := join("a static member joins", static)
	noteSync("its sync", before.MemberID, ask[*kmsg.SyncGroupResponse](s.client, syncRequest("static", before)))
	after := join("it restarts", static)
	noteSync("its sync after that", before.MemberID, ask[*kmsg.SyncGroupResponse](s.client, syncRequest("static", after)))
	fenced := &kmsg.HeartbeatRequest{Version: 3, Group: "static", MemberID: before.MemberID, InstanceID: static.InstanceID, Generation: after.Generation}
	s.note("its old self's heartbeat", "%s", codeName(ask[*kmsg.HeartbeatResponse](s.client, fenced).ErrorCode))
	ask[*kmsg.LeaveGroupResponse](s.client, &kmsg.LeaveGroupRequest{Version: 3, Group: "static", Members: []kmsg.LeaveGroupRequestMember{{InstanceID: static.InstanceID}}})
	s.describeGroup("a group with neither members nor offsets", "static")
}

func (s *script) committed(step, group string, topics []kmsg.OffsetFetchRequestTopic) {
	response := ask[*kmsg.OffsetFetchResponse](s.client, &kmsg.OffsetFetchRequest{Version: 7, Group: group, Topics: topics})
	answer := codeName(response.ErrorCode)
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			answer += fmt.Sprintf(", %s-%d %s at %d %q", t.Topic, p.Partition, codeName(p.ErrorCode), p.Offset, *p.Metadata)
		}
	}
	s.note(step, "%s", answer)
}

func (s *script) commits() {
	s.committed("all of a group's offsets", "g", nil)
	s.committed("some offsets", "g", []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0, 1, 9}}, {Topic: "x", Partitions: []int32{0}}})
	s.committed("the offsets of a missing group", "missing", nil)
	s.note("a commit from outside", "%s", s.commit(commitRequest("tool", "", -1, "t", 5)))
	s.note("a commit below the start", "%s", s.commit(commitRequest("tool", "", -1, "t", 0)))
	s.note("a commit past the end", "%s", s.commit(commitRequest("tool", "", -1, "t", 99)))
	s.note("a commit to a missing topic", "%s", s.commit(commitRequest("tool", "", -1, "x", 0)))
	s.note("a member's commit to a missing group", "%s", s.commit(commitRequest("missing", "nobody", 3, "t", 0)))
	noted := commitRequest("tool", "", -1, "t", 6)
	noted.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
	s.note("a commit with too much metadata", "%s", s.commit(noted))
	noted.Topics[0].Partitions[0].Metadata = new("text")
	require.Equal(s.t, "ok", s.commit(noted))
	s.committed("a commit's metadata", "tool", nil)

	var listed []string
	for _, g := range ask[*kmsg.ListGroupsResponse](s.client, &kmsg.ListGroupsRequest{Version: 5, StatesFilter: []string{"empty"}}).Groups {
		if g.Group == "g" || g.Group == "tool" {
			listed = append(listed, fmt.Sprint(g.Group, " ", g.GroupState, " ", g.GroupType))
		}
	}
	s.note("listing groups", "%q", slices.Sorted(slices.Values(listed)))
	s.deleteOffset("deleting an offset", "tool")
	s.committed("the offsets after that", "tool", nil)
	s.deleteOffset("deleting an offset of a missing group", "missing")
	s.deleteGroup("deleting a group", "g")
	s.deleteGroup("deleting it again", "g")
}

func (s *script) deleting() {
	for _, name := range []string{"t", "t", "a b"} {
		request := &kmsg.DeleteTopicsRequest{Version: 3, TimeoutMillis: 30_000, TopicNames: []string{name}}
		s.note("deleting the topic "+name, "%s", codeName(ask[*kmsg.DeleteTopicsResponse](s.client, request).Topics[0].ErrorCode))
	}
	s.await("the topic to go", func() bool { return s.describe("t").ErrorCode == kerr.UnknownTopicOrPartition.Code })
}
