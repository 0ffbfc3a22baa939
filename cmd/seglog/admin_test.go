package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

func TestTopics(t *testing.T) {
	s := newShell(t)
	require.Contains(t, s.fails("topics list"), "check the path")
	require.Empty(t, s.ok("topics create orders --partitions 3 --config segment.bytes=1MiB,retention.ms=7d"))
	s.ok("topics create audit --partitioner Jump")
	s.ok("topics create orders --if-not-exists")
	require.Equal(t, "audit\norders\n", s.ok("topics list"))
	s.feed("a:1\n", "produce orders --key-separator :")
	require.Equal(t, []string{
		"orders: 3 partitions, keys by murmur2, retention.ms=604800000, segment.bytes=1048576",
		"PARTITION START END SEGMENTS SIZE", "0 0 0 1 0 B", "1 0 1 1 70 B", "2 0 0 1 0 B",
	}, s.table("topics describe orders"))

	require.Regexp(t, `50%.*--move-keys`, s.fails("topics alter orders --partitions 6"))
	s.ok("topics alter orders --partitions 6 --move-keys")
	rows := decode[[]topicRow](t, s.ok("topics describe --json"))
	require.Equal(t, "jump", rows[0].Partitioner)
	require.Len(t, rows[1].Partitions, 6)

	s.ok("topics delete orders")
	s.ok("topics delete orders --if-exists")
	require.Contains(t, s.fails("topics delete orders"), "not found")
	require.JSONEq(t, `["audit"]`, s.ok("topics list --json"))
}

func TestMistakesAreNamed(t *testing.T) {
	s := newShell(t)
	s.ok("topics create orders --partitions 2")
	for line, cause := range map[string]string{
		"topic list":                                        "nearest is seglog topics",
		"topics frobnicate":                                 "no command",
		"topics create":                                     "usage: seglog topics create TOPIC",
		"topics create orders":                              "already exists",
		"topics create ../x":                                "invalid topic name",
		"topics create x --partitions 0":                    "1 or more",
		"topics create x --config a":                        "NAME=VALUE",
		"topics list --dir=":                                "SEGLOG_DIR",
		"groups delete billing --topic=":                    "--topic is empty",
		"consume orders --group=":                           "--group is empty",
		"produce orders --key-separator=":                   "--key-separator is empty",
		"configs alter orders --delete-config=":             "--delete-config is empty",
		"backup orders":                                     "add a destination",
		"topics alter orders":                               "see seglog topics alter --help",
		"groups reset billing":                              "see seglog groups reset --help",
		"produce nope":                                      "not found",
		"produce orders --partition 2":                      "has 0 to 1",
		"consume orders --offset 1":                         "--partition",
		"consume orders --since 01/02/25":                   "year first",
		"groups describe nobody":                            "not found",
		"groups reset nobody --to-latest":                   "not found",
		"verify nowhere":                                    "not a partition",
		"configs alter orders --add-config flush.ms=1000":   "durability",
		"configs alter orders --add-config retention.mss=1": "nearest is retention.ms",
		"configs alter orders --add-config retention.ms=1,retention.ms=2":    "disagrees",
		"consume orders --partition 0 --offset 5":                            "out of range",
		"plan storage --rate 2.000 --size 512 --retention 7d":                "thousands",
		"plan storage --rate 2000 --size 512 --retention 7":                  "unit",
		"plan partitions --target 60MB --producer 10 --consumer 15":          "unit",
		"plan partitions --target 6 --producer 1 --consumer 1 --headroom 20": "percentage",
	} {
		require.Contains(t, s.fails(line), cause, line)
	}
	require.Equal(t, "orders\n", s.ok("topics list"))
}

func TestVersion(t *testing.T) {
	require.Regexp(t, `^seglog version \S+\n$`, newShell(t).ok("--version"))
}

func TestABrokersPropertiesLoad(t *testing.T) {
	s := newShell(t)
	o := s.run("", "topics create orders --config-file testdata/server.properties")
	require.Zero(t, o.status, o.messages)
	require.Regexp(t, `do not apply to seglog: process.roles, .*log.flush.interval.ms\n.*3 partitions`, o.messages)
	require.Contains(t, s.table("configs describe orders"), "retention.ms 259200000 override")
	require.Contains(t, s.table("configs check testdata/server.properties"), "segment.bytes 536870912")
}

func TestAdjustedPropertiesLoadAndSaySo(t *testing.T) {
	s, path := newShell(t), filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(path, []byte("message.max.bytes=2147483647\nlog.retention.ms=-5\n"), 0o666))
	const says = `message.max.bytes=2147483647 is read as 268435456.*\n.*log.retention.ms=-5 is read as -1`
	for _, line := range []string{"topics create t --config-file", "configs alter t --add-config-file", "configs check", "configs check --json"} {
		o := s.run("", line, path)
		require.Zero(t, o.status, o.messages)
		require.Regexp(t, says, o.messages)
	}
	require.Subset(t, s.table("configs describe t"), []string{"max.message.bytes 268435456 override", "retention.ms -1 override"})

	var opts topic.Options
	_, err := opts.Load(path)
	require.NoError(t, err)
	var logged strings.Builder
	opts.Defaults.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	s.serve(opts)
	require.Regexp(t, says, logged.String())
}

func TestBesideARunningService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShell(t)
		d := s.serve(topic.Options{Defaults: partition.Options{SegmentBytes: 5000}})
		tp, err := d.Create("orders", topic.Config{})
		require.NoError(t, err)
		_, err = tp.Append(topic.Record{Value: []byte("live")})
		require.NoError(t, err)
		require.NoError(t, tp.Group("billing").Reset(0))

		require.Equal(t, "live\n", s.ok("consume orders"))
		for _, line := range []string{"topics describe", "groups describe billing", "segments orders", "dump orders", "verify"} {
			require.NotEmpty(t, s.ok(line))
		}
		s.ok("retain --dry-run")
		s.ok("backup", t.TempDir())
		for _, line := range []string{
			"produce orders", "consume orders --group billing", "topics create x", "topics delete orders",
			"topics alter orders --partitions 2", "groups delete billing", "retain", "repair orders",
		} {
			require.Contains(t, s.fails(line), fmt.Sprint("process ", os.Getpid()), line)
		}

		require.Contains(t, s.run("", "configs alter orders --add-config segment.bytes=1kb").messages, "applied the change")
		require.Contains(t, s.table("configs describe orders"), "segment.bytes 1000 override")
		require.Contains(t, s.run("", "configs alter orders --delete-config log.segment.bytes").messages, "applied the change")
		require.Contains(t, s.table("configs describe orders"), "segment.bytes 5000 options")
	})
}

// aged gives "orders" three segments of one record, written an hour apart, and the last just now.
func aged(t *testing.T, opts partition.Options) *shell {
	s := newShell(t)
	opts.SegmentBytes = 100
	d := s.serve(topic.Options{Defaults: opts})
	tp, err := d.Create("orders", topic.Config{})
	require.NoError(t, err)
	for _, size := range []int{130, 30, 30} {
		s.now = s.now.Add(time.Hour)
		_, err = tp.Append(topic.Record{Value: make([]byte, size)})
		require.NoError(t, err)
	}
	require.NoError(t, d.Close())
	return s
}

func TestRetainGoesByTheOwnersSettings(t *testing.T) {
	s := aged(t, partition.Options{Properties: map[string]string{"retention.ms": "90m"}})
	require.Equal(t, []string{
		"PARTITION BASE NEXT TIER AGE EXPIRES SIZE",
		"0 0 1 local 2h0m next pass, by age 200 B " + strings.Repeat("█", 20),
		"0 1 2 local 1h0m in 30m0s 98 B " + strings.Repeat("█", 10),
		"0 2 3 local 0s not while active 98 B " + strings.Repeat("█", 10),
	}, s.table("segments orders"))
	want := []operations.DropRow{{Topic: "orders", Next: 1, Bytes: 200, Reason: retention.ByAge}}
	require.Equal(t, want, decode[[]operations.DropRow](t, s.ok("retain --dry-run --json")))
	require.Len(t, s.records("orders"), 3)
	require.Equal(t, want, decode[[]operations.DropRow](t, s.ok("retain --json")))
	require.Len(t, s.records("orders"), 2)

	s.ok("configs alter orders --add-config retention.ms=1m")
	require.Len(t, decode[[]operations.DropRow](t, s.ok("retain --dry-run --json")), 1)
}

func TestRetainRefusesWhenTheOwnerHasAPolicy(t *testing.T) {
	s := aged(t, partition.Options{Retention: retention.Forever()})
	s.now = s.now.AddDate(1, 0, 0)
	require.Contains(t, s.fails("retain"), "policy")
	require.Contains(t, s.fails("retain --dry-run"), "policy")
	require.Contains(t, s.ok("segments orders"), "unknown")
	require.Len(t, s.records("orders"), 3)
}

func TestRetainRefusesAnUnconfiguredDefaultAge(t *testing.T) {
	for _, made := range []string{"by Kafka", "by the command"} {
		for _, chosen := range []string{"by an override", "by a service"} {
			s := newShell(t)
			if made == "by Kafka" {
				require.NoError(t, os.CopyFS(filepath.Join(s.dir, "t-0"), os.DirFS("../../partition/testdata/kafka/gzip/events.gzip-0")))
			} else {
				s.ok("topics create t")
				s.feed("old\n", "produce t")
				s.ok("retain")
			}
			s.now = s.now.AddDate(100, 0, 0)
			s.ok("configs alter t --add-config retention.bytes=1GB")
			for _, line := range []string{"retain --dry-run", "retain", "retain t"} {
				require.Contains(t, s.fails(line), "configs alter t --add-config retention.ms", made)
			}
			require.NotContains(t, s.ok("segments t"), "next pass")
			require.NotEmpty(t, s.records("t"))

			if chosen == "by an override" {
				s.ok("configs alter t --add-config retention.ms=7d")
			} else {
				require.NoError(t, s.serve(topic.Options{}).Close())
			}
			s.ok("retain")
			require.Empty(t, s.records("t"), "made %s, chosen %s", made, chosen)
		}
	}
}

func TestVerifyRepairAndBackup(t *testing.T) {
	s := aged(t, partition.Options{})
	path, restored := filepath.Join(s.dir, "orders-0"), newShell(t)
	s.ok("backup", restored.dir)
	lone := filepath.Join(t.TempDir(), "copy")
	s.ok("backup", path, lone)
	require.Equal(t, s.records("orders"), restored.records("orders"))
	require.Contains(t, s.table("verify", lone), lone+" ok 3 3 3")

	file := filepath.Join(path, "00000000000000000001.log")
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	data[80] ^= 1
	require.NoError(t, os.Remove(file)) // the backups link to it
	require.NoError(t, os.WriteFile(file, data, 0o666))
	o := s.run("", "verify", path)
	require.Equal(t, 1, o.status)
	require.Contains(t, o.out, "offsets 1 to 1")
	o = s.run("", "dump", path)
	require.Equal(t, 1, o.status)
	require.Contains(t, o.messages, file)
	require.Contains(t, o.out, "offsets 2 to 2")
	require.Contains(t, s.fails("consume orders"), "corrupt")

	require.Equal(t, "repaired", decode[[]reportRow](t, s.ok("repair orders --json"))[0].State)
	s.ok("verify")
	require.Len(t, s.records("orders"), 2)

	require.NoError(t, os.RemoveAll(path))
	require.Contains(t, s.fails("verify"), "orders-0")
	s.ok("backup", filepath.Join(restored.dir, "orders-0"), path)
	require.Len(t, s.records("orders"), 3)
}

func TestALocalNameDoesNotShadowATopic(t *testing.T) {
	s := aged(t, partition.Options{})
	inDir := filepath.Join(s.dir, "orders-0")
	examined := func(line string, more ...string) string {
		return decode[[]reportRow](t, s.ok(line+" --json", more...))[0].Path
	}
	t.Chdir(t.TempDir())

	require.NoError(t, os.WriteFile("orders", nil, 0o666)) // as a service's program might be named
	require.Equal(t, inDir, examined("verify orders"))
	require.Contains(t, s.ok("dump orders"), inDir)
	require.NoError(t, os.Remove("orders"))
	require.NoError(t, os.Mkdir("orders", 0o777)) // or its source
	require.Equal(t, inDir, examined("verify orders"))

	s.ok("backup orders-0 ./orders")
	for _, line := range []string{"repair orders", "verify orders", "dump orders", "backup orders copy"} {
		require.Contains(t, s.fails(line), "write ./orders or "+filepath.Join(s.dir, "orders"), line)
	}
	require.Equal(t, "./orders", examined("repair ./orders"))
	require.Equal(t, inDir, examined("repair", filepath.Join(s.dir, "orders")))
	s.ok("backup", filepath.Join(s.dir, "orders"), "copy")
	require.Equal(t, "orders\n", s.ok("topics list --dir copy"))

	t.Chdir(s.dir) // where both are the same
	require.Equal(t, "orders-0", examined("verify orders"))
	require.Equal(t, "orders-0", examined("verify orders-0"))
}

func TestRepairLeavesABrokersMetadataAlone(t *testing.T) {
	s := aged(t, partition.Options{})
	metadata := filepath.Join(s.dir, "__cluster_metadata-0")
	require.NoError(t, os.Mkdir(metadata, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(metadata, "00000000000000000000.log"), []byte("not a batch"), 0o666))

	require.NotContains(t, s.ok("repair", s.dir), metadata)
	require.Contains(t, s.fails("repair __cluster_metadata"), "not a partition")
	entries, err := os.ReadDir(metadata)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestReadsWhatKafkaWrote(t *testing.T) {
	cases, err := filepath.Glob("../../partition/testdata/kafka/*/expected.jsonl")
	require.NoError(t, err)
	require.NotEmpty(t, cases)
	for _, path := range cases {
		expected, err := os.ReadFile(path)
		require.NoError(t, err)
		s, records := newShell(t), strings.Count(string(expected), "\n")
		require.NoError(t, os.CopyFS(s.dir, os.DirFS(filepath.Dir(path))))
		require.Equal(t, records, strings.Count(s.ok("consume --json", strings.TrimSpace(s.ok("topics list"))), "\n"), path)
		require.EqualValues(t, records, decode[[]reportRow](t, s.ok("verify --json"))[0].Records, path)
		dumped := 0
		for line := range strings.Lines(s.ok("dump --json", s.dir)) {
			dumped += len(decode[struct{ Records []struct{} }](t, line).Records)
		}
		require.Equal(t, records, dumped, path)
	}
}

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for terminal, want := range map[bool]string{false: "", true: clearLine + "working (0s)" + clearLine} {
			var messages strings.Builder
			a := &app{messages: &messages, terminal: terminals{messages: terminal}}
			stop := a.progress(func() string { return "working" })
			time.Sleep(300 * time.Millisecond)
			stop()
			require.Equal(t, want, messages.String())
		}
	})
}

func TestPlan(t *testing.T) {
	s := newShell(t)
	require.Contains(t, s.table("plan storage --rate 2000 --size 512 --retention 7d"), "keys and values 619,315,200,000 619.3 GB 577")
	require.Equal(t, "6 partitions: producers need 6, and consumers need 4\n", s.ok("plan partitions --target 60MB --producer 10MB --consumer 15MB/s"))
	require.JSONEq(t, `{"for_producers":9,"for_consumers":6,"partitions":9}`, s.ok("plan partitions --target 60 --producer 10 --consumer 15 --headroom 50% --json"))
}
