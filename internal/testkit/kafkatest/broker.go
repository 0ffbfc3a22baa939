package kafkatest

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/testkit/loopback"
	"github.com/seglog/seglog/partition"
)

const properties = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s,SASL_SSL://%[4]s
advertised.listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s,SASL_SSL://%[4]s
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%[6]s="%[7]s";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
ssl.keystore.type=PEM
ssl.keystore.location=%[5]s
ssl.truststore.type=PEM
ssl.truststore.location=%[5]s
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
auto.create.topics.enable=false
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
log.cleaner.backoff.ms=100
log.cleaner.dedupe.buffer.size=4194304
log.retention.ms=-1
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
`

// The account at Broker.SecureAddr.
const (
	User     = "edge"
	Password = "made-up"
)

// Broker is a KRaft cluster of one node, which listens on loopback only. It keeps
// records for ever, and is killed when the test ends.
type Broker struct {
	// Addr and LogDir stay the same across restarts.
	Addr, LogDir string
	// SecureAddr asks for TLS, a client certificate, and User and Password by PLAIN or SCRAM.
	// The file PEM has the one certificate that both sides use and trust, and its key.
	SecureAddr, PEM string

	t              testing.TB
	config, output string
	process        *os.Process
	input          io.Writer
	exited         chan struct{}
}

// StartBroker returns a new broker that serves requests. It takes settings as "name=value".
func StartBroker(t testing.TB, settings ...string) *Broker {
	t.Helper()
	Require(t)
	dir := t.TempDir()
	b := &Broker{
		Addr: loopback.Reserve(t).String(), LogDir: filepath.Join(dir, "logs"), SecureAddr: loopback.Reserve(t).String(), PEM: NewCertificate(t),
		t: t, config: filepath.Join(dir, "server.properties"), output: filepath.Join(dir, "output"),
	}
	config := fmt.Appendf(nil, properties, b.Addr, loopback.Reserve(t), filepath.ToSlash(b.LogDir), b.SecureAddr, filepath.ToSlash(b.PEM), User, Password)
	config = append(config, strings.Join(settings, "\n")...)
	require.NoError(t, os.WriteFile(b.config, config, 0o600))
	t.Cleanup(func() {
		b.Kill()
		if t.Failed() {
			t.Logf("the broker's output ends:\n%s", b.lastOutput())
		}
	})
	b.Start()
	return b
}

// Start starts a stopped broker, and waits until it leads all its partitions.
func (b *Broker) Start() {
	b.t.Helper()
	require.NoError(b.t, b.TryStart())
}

// TryStart is Start, but returns the end of the broker's output as an error if it exits.
func (b *Broker) TryStart() (err error) {
	b.t.Helper()
	output, err := os.Create(b.output)
	require.NoError(b.t, err)
	defer output.Close()
	cmd, exited := java(b.t, "Broker.java", b.config, fmt.Sprintf("[name=%s,password=%s]", User, Password)), make(chan struct{})
	cmd.Stdout, cmd.Stderr = output, output
	b.input, err = cmd.StdinPipe()
	require.NoError(b.t, err)
	require.NoError(b.t, cmd.Start())
	b.process, b.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // Kill and Stop both end in an error
		close(exited)
	}()

	Await(b.t, "the broker to start", func() error {
		select {
		case <-exited:
			err = fmt.Errorf("the broker exited:\n%s", b.lastOutput())
			return nil
		default:
			return b.leadsAll()
		}
	})
	return err
}

func (b *Broker) lastOutput() []byte {
	text, _ := os.ReadFile(b.output)
	return text[max(0, len(text)-8000):]
}

// leadsAll asks every partition for its end offset, which only its leader gives. It
// also fails if a topic named in including does not exist yet.
func (b *Broker) leadsAll(including ...string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, topic := range metadata.Topics {
		including = slices.DeleteFunc(including, func(name string) bool { return name == *topic.Topic })
		for _, p := range topic.Partitions {
			if _, err := listOffset(ctx, client, *topic.Topic, p.Partition, latest); err != nil {
				return err
			}
		}
	}
	if len(metadata.Brokers) == 0 || len(including) > 0 {
		return kerr.LeaderNotAvailable
	}
	return nil
}

// Stop shuts the broker down cleanly.
func (b *Broker) Stop() {
	b.t.Helper()
	_, err := b.input.Write([]byte{0})
	require.NoError(b.t, err)
	select {
	case <-b.exited:
	case <-time.After(timeout):
		b.t.Fatal("the broker did not stop")
	}
}

// Kill ends the broker at once, if it runs.
func (b *Broker) Kill() {
	if b.process != nil {
		_ = b.process.Kill() // it may have exited
		<-b.exited
	}
}

// CreateTopic takes settings as "name=value", and waits until the topic is served.
func (b *Broker) CreateTopic(name string, partitions int, settings ...string) {
	b.t.Helper()
	client := Client(b.t, b.Addr)
	defer client.Close()
	CreateTopic(b.t, client, name, partitions, settings...)
	b.AwaitTopic(name)
}

// CreateTopic creates a topic in any cluster. It takes settings as "name=value".
func CreateTopic(t testing.TB, client *kgo.Client, name string, partitions int, settings ...string) {
	t.Helper()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, int32(partitions), 1
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(t.Context(), client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(response.Topics[0].ErrorCode), "create %s", name)
}

// ProductionCommand returns the command for a stopped broker, with the heap and the collector that
// kafka-server-start.sh gives it. It is killed when the test ends.
func (b *Broker) ProductionCommand() *exec.Cmd {
	return exec.CommandContext(b.t.Context(), "java", "-Xmx1G", "-Xms1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath(), "kafka.Kafka", b.config)
}

// AwaitTopic waits until a topic is served.
func (b *Broker) AwaitTopic(name string) {
	b.t.Helper()
	Await(b.t, "topic "+name, func() error { return b.leadsAll(name) })
}

// Dir is where the broker keeps a partition.
func (b *Broker) Dir(topic string, number int) string {
	return filepath.Join(b.LogDir, topic+"-"+strconv.Itoa(number))
}

// ProduceKeys sends each key to each topic with Kafka's Java producer, and
// returns by topic the partitions that it chose.
func (b *Broker) ProduceKeys(keys [][]byte, topics ...string) map[string][]int {
	b.t.Helper()
	var input strings.Builder
	for _, key := range keys {
		input.WriteString(hex.EncodeToString(key) + "\n")
	}
	stdout, stderr, err := run(java(b.t, "Producer.java", append([]string{b.Addr}, topics...)...), input.String())
	require.NoError(b.t, err, stderr)
	chosen := map[string][]int{}
	for i, field := range strings.Fields(stdout) {
		number, err := strconv.Atoi(field)
		require.NoError(b.t, err)
		topic := topics[i/len(keys)]
		chosen[topic] = append(chosen[topic], number)
	}
	return chosen
}

// Consumed is what a consumer read, and the offset at which it then stood.
type Consumed struct {
	Records  []partition.Record
	Position int64
}

// Consume reads the first partition of each topic to its end with Kafka's Java consumer, which
// skips aborted transactions.
func (b *Broker) Consume(topics ...string) map[string]Consumed {
	b.t.Helper()
	stdout, stderr, err := run(java(b.t, "Consumer.java", append([]string{b.Addr, fmt.Sprint(timeout.Milliseconds())}, topics...)...), "")
	require.NoError(b.t, err, stderr)
	var answers map[string]struct {
		Records  []Entry
		Position int64
	}
	require.NoError(b.t, json.Unmarshal([]byte(stdout), &answers))
	consumed := map[string]Consumed{}
	for topic, answer := range answers {
		consumed[topic] = Consumed{recordsOf(answer.Records), answer.Position}
	}
	return consumed
}

// Tool runs one of Kafka's tools against the broker, and returns what it printed.
// The class TopicCommand is kafka-topics.sh.
func (b *Broker) Tool(class string, args ...string) string {
	b.t.Helper()
	stdout, stderr, err := run(java(b.t, "org.apache.kafka.tools."+class, append(args, "--bootstrap-server", b.Addr)...), "")
	require.NoError(b.t, err, stdout+stderr)
	return stdout
}
