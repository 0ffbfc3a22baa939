package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/topic"
)

// remoteRecords returns what a topic in Kafka holds, partition by partition.
func remoteRecords(t *testing.T, addr, name string, partitions int) (all []topic.Record) {
	client := kafkatest.Client(t, addr)
	for i := range partitions {
		all = append(all, kafkatest.Partition(t, client, name, i).All()...)
	}
	return all
}

func startFakeKafka(t *testing.T) (*kfake.Cluster, string) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "orders"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, cluster.ListenAddrs()[0]
}

func TestForwardResumesAndSetsAside(t *testing.T) {
	s := newShell(t)
	cluster, addr := startFakeKafka(t)
	forward := "forward local --to-topic orders --bootstrap-server " + addr
	s.ok("topics create local --partitions 2")
	s.feed("a:1\nb:2\nc:3\nd:4\n", "produce local --key-separator :")
	require.Equal(t, outcome{messages: "got through 4 records; 0 to go\n"}, s.run("", forward))
	s.feed("a:5\n", "produce local --key-separator :")
	require.Equal(t, outcome{messages: "got through 1 record; 0 to go\n"}, s.run("", forward))
	kafkatest.RequireSame(t, s.records("local"), remoteRecords(t, addr, "orders", 2))

	s.feed("refused\n", "produce local")
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: -1})
	require.Regexp(t, `(?s)0 records; 1 to go.*INVALID_RECORD.*--set-aside TOPIC`, s.fails(forward))
	o := s.run("", forward+" --set-aside rejects")
	require.Zero(t, o.status)
	require.Regexp(t, `(?s)set aside: Kafka refuses the record at offset.*0 to go`, o.messages)
	require.Equal(t, "refused\n", s.ok("consume rejects"))
}

func TestForwardAfterRetentionDroppedUnsentRecords(t *testing.T) {
	s := newShell(t)
	_, addr := startFakeKafka(t)
	forward := "forward orders --group uplink --origin --bootstrap-server " + addr
	s.ok("topics create orders")
	s.ok(forward)
	s.feed("dropped\nkept\n", "produce orders")
	d := s.serve(topic.Options{})
	orders, err := d.Topic("orders")
	require.NoError(t, err)
	require.NoError(t, orders.Partitions()[0].DeleteBefore(1))
	require.Contains(t, s.fails(forward), "in use by process")
	require.NoError(t, d.Close())

	require.Contains(t, s.fails(forward), "--skip-missed")
	require.Contains(t, s.run("", forward+" --skip-missed").messages, "retention dropped offsets 0 to 0")
	got := remoteRecords(t, addr, "orders", 1)
	require.Len(t, got, 1)
	require.Equal(t, "kept", string(got[0].Value))
	require.Regexp(t, `^[0-9a-f]{32}\.0:1$`, string(got[0].Headers[0].Value))
}

func TestForwardChecksItsFlags(t *testing.T) {
	s := newShell(t)
	_, addr := startFakeKafka(t)
	t.Setenv(passwordVariable, "")
	s.ok("topics create orders")
	require.Contains(t, s.fails("forward orders"), "name the cluster")
	require.Contains(t, s.fails("forward orders --bootstrap-server PLAINTEXT://"+addr), "write HOST:PORT")
	for _, login := range []string{"SASL_SSL://bob:hunter2@", "bob:hunter2@", "kafka://bob:hunter2,x@", `bob:hunter2"@`} {
		messages := s.fails("forward orders --bootstrap-server", login+addr)
		require.Contains(t, messages, "write HOST:PORT")
		require.NotContains(t, messages, "hunter2")
	}
	forward := "forward orders --bootstrap-server " + addr + " "
	for flags, want := range map[string]string{
		"--compression brotli":                  "write none, gzip",
		"--tls-ca testdata/absent":              "--tls-ca: open",
		"--tls-ca testdata/server.properties":   "holds no certificate",
		"--tls-key testdata/absent":             "needs --tls-cert",
		"--tls-cert testdata/server.properties": "failed to find any PEM data",
		"--sasl-user edge":                      "sasl-mechanism",
		"--sasl-user u --sasl-mechanism plain":  passwordVariable,
		"--set-aside orders":                    "another topic",
		"--set-aside ../up":                     "invalid topic name",
	} {
		require.Contains(t, s.fails(forward+flags), want, flags)
	}
	t.Setenv(passwordVariable, kafkatest.Password)
	require.Contains(t, s.fails(forward+"--sasl-user u --sasl-mechanism GSSAPI"), "write PLAIN")
}

func TestExportSaysWhatItNeeds(t *testing.T) {
	s, logDir := newShell(t), t.TempDir()
	s.ok("topics create orders --partitioner jump")
	s.feed("one\n", "produce orders")
	s.ok("consume orders --group billing")
	require.Contains(t, s.fails("export orders", logDir), "not a broker's log directory")
	require.NoError(t, os.WriteFile(filepath.Join(logDir, "meta.properties"), nil, 0o600))
	require.Contains(t, s.fails("export orders --to-topic moved", logDir), "kafka-topics.sh --create --topic moved --partitions 1")
	require.Contains(t, s.fails("export orders --to-topic ../up", logDir), "invalid topic name")

	require.NoError(t, os.Mkdir(filepath.Join(logDir, "moved-0"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(logDir, "moved-0", "partition.metadata"), nil, 0o600))
	o := s.run("", "export orders --to-topic moved", logDir)
	require.Zero(t, o.status, o.messages)
	require.Regexp(t, `(?s)exported 1 partition of orders.*placed by jump.*positions of billing`, o.messages)
	require.Contains(t, s.ok("dump", filepath.Join(logDir, "moved-0")), "one")

	s.serve(topic.Options{})
	require.Contains(t, s.fails("export orders", logDir), "in use by process")
}

// This follows the steps in docs/outgrowing.md.
func TestRealKafkaServesAnExport(t *testing.T) {
	broker, s := kafkatest.StartBroker(t), newShell(t)
	s.ok("topics create orders --partitions 3 --config segment.bytes=200")
	for range 5 {
		s.feed("a:paid\nab:shipped\nabc:paid\n", "produce orders --key-separator :") // a key for each partition
	}

	broker.Stop()
	_, advice, _ := strings.Cut(s.fails("export orders", broker.LogDir), "kafka-topics.sh")
	broker.Start()
	broker.Tool("TopicCommand", strings.Fields(strings.TrimSuffix(advice, "--bootstrap-server HOST:PORT\n"))...)
	broker.AwaitTopic("orders")
	require.Contains(t, s.fails("export orders", broker.LogDir), "stop it first")
	broker.Stop()
	s.ok("export orders", broker.LogDir)
	broker.Start()
	kafkatest.RequireSame(t, s.records("orders"), remoteRecords(t, broker.Addr, "orders", 3))

	reset := strings.Fields("--reset-offsets --group billing --topic orders:1 --to-offset 2 --execute")
	require.Regexp(t, `billing +orders +1 +2\s`, broker.Tool("consumer.group.ConsumerGroupCommand", reset...))
}

func TestRealKafkaTakesTLSAndSASL(t *testing.T) {
	broker, s := kafkatest.StartBroker(t), newShell(t)
	broker.CreateTopic("orders", 1)
	s.ok("topics create orders")
	forward := "forward orders --bootstrap-server " + broker.SecureAddr + " --sasl-user " + kafkatest.User + " --sasl-mechanism "
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "scram-sha-512"} {
		s.feed(mechanism+"\n", "produce orders")
		t.Setenv(passwordVariable, "mistyped")
		messages := s.fails(forward+mechanism, "--tls-ca", broker.PEM, "--tls-cert", broker.PEM)
		require.Contains(t, messages, "SASL_AUTHENTICATION_FAILED")
		require.NotContains(t, messages, "mistyped")
		t.Setenv(passwordVariable, kafkatest.Password)
		s.ok(forward+mechanism, "--tls-ca", broker.PEM, "--tls-cert", broker.PEM)
	}
	kafkatest.RequireSame(t, s.records("orders"), remoteRecords(t, broker.Addr, "orders", 1))
	s.feed("unsent\n", "produce orders")
	require.Contains(t, s.fails(forward+"PLAIN", "--tls-ca", kafkatest.NewCertificate(t)), "unknown authority")
}
