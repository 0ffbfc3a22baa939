package main

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

const consumePairs = "consume users --key-separator : --null-marker NULL"

// users has a topic of three partitions, with alice in partition 0 and carol, who is deleted, in 2.
func users(t *testing.T, flags string) *shell {
	s := newShell(t)
	s.ok("topics create users --partitions 3 " + flags)
	s.feed("alice:1\ncarol:1\nalice:2\ncarol:NULL\nalice:3\n", "produce users --key-separator : --null-marker NULL")
	return s
}

func TestATombstoneInEachForm(t *testing.T) {
	s := newShell(t)
	s.ok("topics create users --config cleanup.policy=compact")
	s.feed("a:NULL\nempty:\n", "produce users --key-separator : --null-marker NULL")
	require.Contains(t, s.run("NULL\nNULL \n", "produce users --key b --null-marker NULL").messages, `warning: line 2: "NULL " has spaces`)
	s.feed(`{"key":"c","value":null}`, "produce users --json")
	require.Equal(t, "a:NULL\nempty:\nb:NULL\nb:NULL \nc:NULL\n", s.ok(consumePairs))
	require.Equal(t, 3, strings.Count(s.ok("consume users --json"), `"value":null`))
	require.Equal(t, outcome{0, "\n\n\nNULL \n\n", "printed 3 tombstones with an empty value; --null-marker or --json shows which\n"}, s.run("", "consume users"))
	s.terminal = true
	require.Equal(t, "(tombstone)\n\n", s.ok("consume users --max-messages 2"))

	o := s.run("{\"key\":\"d\",\"value\":1}\n{\"value\":2}\n", "produce users --json")
	require.Contains(t, o.messages, "line 2: it has no key")
	require.Len(t, s.records("users"), 6)
	require.Contains(t, s.fails("produce users --json --null-marker NULL"), `"value": null`)
}

func TestConsumeAndGetByKey(t *testing.T) {
	for _, flags := range []string{"", "--config key.index=true"} {
		s := users(t, flags)
		s.feed("no key", "produce users --partition 0")
		s.feed("of the empty key", "produce users --key-base64 --key", "")
		s.feed("\x1b[2J", "produce users --key-base64 --key /w==")
		s.feed("spaced", "produce users --key", " a,b ")
		s.serve(topic.Options{})

		require.Equal(t, "1\n2\n3\n", s.ok("consume users --key alice"))
		require.Equal(t, "2\n3\n", s.ok("consume users --key alice --last 2"))
		require.Equal(t, "2\n", s.ok("consume users --key alice --partition 0 --offset 1 --max-messages 1"))
		require.Equal(t, "carol:1\ncarol:NULL\n", s.ok(consumePairs+" --key carol --follow --from-beginning --max-messages 2"))
		require.Equal(t, "of the empty key\n", s.ok("consume users --last 5 --key-base64 --key", ""))
		require.Empty(t, s.ok("consume users --key nobody"))
		require.Contains(t, s.fails("consume users --key", ""), "the key is empty")
		require.Contains(t, s.fails("consume users --key a --key b"), "twice")
		require.Contains(t, s.fails("consume users --key a --group g"), "group")

		require.Equal(t, "3\n", s.ok("get users alice"))
		require.Equal(t, "spaced\n", s.ok("get users", " a,b "))
		require.Equal(t, s.ok("consume users --key alice --last 1 --json"), s.ok("get users alice --json"))
		require.Contains(t, s.fails("get users nobody"), `key "nobody" not found`)
		require.Contains(t, s.fails("get users alice --partition 1"), "not found")
		require.Contains(t, s.fails("get users Alice"), "of topic users; consume --key searches them all")
		require.Contains(t, s.fails("get users alice --key-base64"), "not base64")
		require.Contains(t, s.fails("get users carol"), "tombstone, at offset 1 of partition 2")
		require.Contains(t, s.run("", "get users carol --json").out, `"value":null`)
		s.terminal = true
		require.Equal(t, `\x1b[2J`+"\n", s.ok("get users /w== --key-base64"))
	}
}

func TestGetSearchesEveryPartitionForACustomPartitioner(t *testing.T) {
	s := newShell(t)
	d := s.serve(topic.Options{})
	tp, err := d.Create("users", topic.Config{Partitions: 3, Partitioner: topic.Partitioner{Name: "mine", Place: func([]byte, int) int { return 1 }}})
	require.NoError(t, err)
	record := topic.Record{Key: []byte("alice"), Value: []byte("1")}
	_, err = tp.Append(record)
	require.NoError(t, err)
	require.Equal(t, "1\n", s.ok("get users alice"))
	_, err = tp.AppendTo(2, record)
	require.NoError(t, err)
	require.Contains(t, s.fails("get users alice"), "partitions 1 and 2")
}

func TestMovedKeys(t *testing.T) {
	s := users(t, "--config key.index=true")
	require.NotContains(t, s.fails("topics alter users --partitions 4 --move-keys"), "--move-keys")
	s.ok("configs alter users --delete-config key.index")
	s.ok("topics alter users --partitions 4 --move-keys")
	s.feed("4", "produce users --key alice --partition 3")
	require.Contains(t, s.fails("get users alice"), "--partition")
	require.Equal(t, "4\n", s.ok("get users alice --partition 3"))
	require.Equal(t, "1\n2\n3\n4\n", s.ok("consume users --key alice"))
	require.Contains(t, s.run("", "configs alter users --add-config cleanup.policy=compact").messages, "a key that moved")
	s.ok("erase users --key alice")
	require.Empty(t, s.ok("consume users --key alice"))
}

func TestCompact(t *testing.T) {
	s := users(t, "")
	require.Contains(t, s.fails("compact users"), "--add-config cleanup.policy=compact")
	require.Equal(t, outcome{0, "[]\n", "no topic has compact in its cleanup.policy\n"}, s.run("", "compact --json"))
	s.ok("configs alter users --add-config cleanup.policy=compact")
	s.ok("topics create other")

	service := s.serve(topic.Options{})
	require.Contains(t, s.fails("compact"), "in use")
	before := decode[[]operations.CompactedRow](t, s.ok("compact --dry-run --json"))[0]
	require.Equal(t, operations.CompactedRow{Topic: "users", Partition: 0, Removed: 0, Freed: 0, Bytes: before.Bytes, Dirty: before.Bytes}, before)
	require.NoError(t, service.Close())
	require.Len(t, s.records("users"), 5)

	o := s.run("", "compact --json")
	require.Contains(t, o.messages, "removed 3 records")
	after := decode[[]operations.CompactedRow](t, o.out)[0]
	require.Equal(t, operations.CompactedRow{Topic: "users", Partition: 0, Removed: 2, Freed: before.Bytes - after.Bytes, Bytes: after.Bytes, Dirty: 0}, after)
	require.Equal(t, "alice:3\ncarol:NULL\n", s.ok(consumePairs))
	require.Contains(t, s.ok("dump users"), "tombstones kept until "+formatTime(s.now.Add(24*time.Hour)))
	require.Contains(t, s.ok("consume users --key carol --json"), formatTime(s.now))

	s.now = s.now.Add(25 * time.Hour)
	s.ok("compact users")
	require.Equal(t, "alice:3\n", s.ok(consumePairs))
}

func TestBothCleanupPoliciesInOneFlag(t *testing.T) {
	for _, value := range []string{"compact,delete", "delete, compact", "[compact,delete]"} {
		s := newShell(t)
		s.ok("topics create users --config", "cleanup.policy="+value+",segment.bytes=1000")
		require.Contains(t, s.ok("topics describe"), "cleanup.policy=compact,delete, segment.bytes=1000")
		require.Contains(t, s.fails("configs alter users --add-config retention.ms=1h,compact"), "retention.ms")
	}
}

func TestRetentionOfACompactedTopic(t *testing.T) {
	s := newShell(t)
	s.ok("topics create users --config cleanup.policy=compact,segment.bytes=14")
	for range 3 {
		s.feed("value", "produce users --key k")
	}
	s.now = s.now.Add(30 * 24 * time.Hour)
	require.Equal(t, []string{"PARTITION START END SEGMENTS SIZE DIRTY", "0 0 3 3 222 B 148 B"}, s.table("topics describe")[1:])
	require.Equal(t, "never", decode[[]segmentRow](t, s.ok("segments users --json"))[0].Expiry)
	require.Regexp(t, "would drop 0 segments.*\n.*drops no segment by age or size; 148 B of its 222 B is dirty", s.run("", "retain --dry-run").messages)
	require.Contains(t, s.run("", "retain").messages, "compaction freed")
	require.Equal(t, "value\n", s.ok("get users k"))

	require.Contains(t, s.run("", "configs alter users --add-config retention.ms=1h").messages, "while cleanup.policy is compact")
	require.Contains(t, s.run("", "configs alter users --add-config cleanup.policy=delete,delete.retention.ms=1h").messages, "until cleanup.policy has compact")
}

func TestDescribeShowsAStuckCompaction(t *testing.T) {
	s := newShell(t)
	s.ok("topics create users --config cleanup.policy=compact,segment.bytes=14")
	for range 3 {
		s.feed("value", "produce users --key k")
	}
	file, err := os.OpenFile(filepath.Join(s.dir, "users-0", "00000000000000000000.log"), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("X"), 70)
	require.NoError(t, errors.Join(err, file.Close()))
	require.Contains(t, s.ok("topics describe --json"), `"error":null`)
	require.Contains(t, s.ok("topics describe --json"), `"compaction_error":null`)
	require.Contains(t, s.fails("verify users"), "run partition.Repair (seglog repair)")
	require.Contains(t, s.fails("compact users"), "corrupt")
	require.Contains(t, s.ok("topics describe"), "compaction of partition 0 is stuck: ")
	require.NotEmpty(t, decode[[]topicRow](t, s.ok("topics describe --json"))[0].Partitions[0].CompactionError)
	require.Contains(t, s.fails("erase users --key k --dry-run"), "erase may remove more")
	require.Contains(t, s.fails("erase users --key k"), "the erasure is not complete")

	s.ok("repair users")
	require.Contains(t, s.run("", "erase users --key k").messages, "a quarantine file may have erased records")
}

func TestErase(t *testing.T) {
	s := users(t, "")
	s.feed("no key", "produce users --partition 1")
	all := s.ok(consumePairs)
	for line, want := range map[string]string{
		"erase users":                            "at least one of the flags",
		"erase users --key=":                     "the key is empty",
		"erase users --key alice --key-base64":   "not base64",
		"erase users --key alice --offset 1":     "none of the others",
		"erase users --offset 1":                 "--partition",
		"erase users --offset latest":            "0 or more",
		"erase users --key alice --partition 3":  "partition 3 not found",
		"erase users --key alice --key-file -":   "has no keys",
		"erase users --key alice --key-file nil": "--key-file",
	} {
		require.Contains(t, s.fails(line), want)
	}
	service := s.serve(topic.Options{})
	require.Contains(t, s.fails("erase users --key alice"), "in use")
	want := []operations.ErasedRow{{Topic: "users", Partition: 0, Removed: 3}, {Topic: "users", Partition: 1, Removed: 0}, {Topic: "users", Partition: 2, Removed: 2}}
	require.Equal(t, want, decode[[]operations.ErasedRow](t, s.ok("erase users --key alice --key carol --dry-run --json")))
	require.NoError(t, service.Close())
	require.Contains(t, s.run("", "erase users --key-base64 --key=").messages, "erased 0 records")
	require.Contains(t, s.run("", "erase users --key nobody --key nobody").messages, "no record for 1 key,")
	require.Equal(t, all, s.ok(consumePairs))

	require.Equal(t, "erased 1 record\n", s.run("", "erase users --partition 0 --offset 2").messages)
	require.Equal(t, "erased 0 records\nfound no record at offset 2\n", s.run("", "erase users --partition 0 --offset 2").messages)
	require.Equal(t, "2\n", s.ok("get users alice"))
	o := s.run("\ufeffcarol\r\n\r\nalice \r\n", "erase users --key-file -")
	require.Equal(t, "erased 2 records\nfound no record for 1 key, such as \"alice \"; keys must match byte for byte\n", o.messages)
	require.Equal(t, "alice:1\nalice:2\n:no key\n", s.ok(consumePairs+" --group g"))
	for _, row := range decode[[]operations.Position](t, s.ok("groups describe g --json")) {
		require.Zero(t, row.Lag)
	}
}

func TestCompactAndEraseNeedTheStoreOfATieredTopic(t *testing.T) {
	s, store := newShell(t), filepath.Join(t.TempDir(), "cold")
	s.ok("topics create users --config cleanup.policy=compact,segment.bytes=14,local.retention.bytes=0,min.cleanable.dirty.ratio=1")
	for _, line := range []string{"alice:secret", "bob:1", "bob:2"} {
		s.feed(line, "produce users --key-separator :")
	}
	s.ok("retain --tier", store)
	require.Equal(t, string(partition.TierCold), decode[[]segmentRow](t, s.ok("segments users --json"))[0].Tier)
	for _, line := range []string{"get users alice", "erase users --key alice --dry-run", "erase users --key alice", "compact users"} {
		require.Contains(t, s.fails(line), "--tier")
		s.ok(line+" --tier", store)
	}
	require.Equal(t, "bob:2\n", s.ok(consumePairs+" --tier", store))
}

// writerFunc is an io.Writer.
type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestConsumeMissesNoKeyThatIsCompactedMeanwhile(t *testing.T) {
	s := users(t, "--config cleanup.policy=compact")
	tp, err := s.serve(topic.Options{}).Topic("users")
	require.NoError(t, err)
	var out strings.Builder
	slowPipe := writerFunc(func(p []byte) (int, error) {
		if out.Len() == 0 {
			_, appendErr := tp.Append(topic.Record{Key: []byte("carol"), Value: []byte("2")})
			_, compactErr := tp.Compact(t.Context())
			require.NoError(t, errors.Join(appendErr, compactErr))
		}
		return out.Write(p)
	})
	a := &app{out: bufio.NewWriter(slowPipe), messages: io.Discard, dir: s.dir, now: func() time.Time { return s.now }}
	require.Zero(t, a.run(t.Context(), strings.Fields(consumePairs)))
	require.Contains(t, out.String(), "carol:")
}
