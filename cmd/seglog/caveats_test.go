package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

// says returns the messages of a command that must succeed.
func (s *shell) says(line string, more ...string) string {
	s.t.Helper()
	o := s.run("", line, more...)
	require.Zero(s.t, o.status, "%s: %s", line, o.messages)
	return o.messages
}

// tieredTopic returns a shell whose topic "orders" has two evicted segments, and its store.
func tieredTopic(t *testing.T) (s *shell, store string) {
	s, store = newShell(t), filepath.Join(t.TempDir(), "cold")
	s.ok("topics create orders --config segment.bytes=14,local.retention.bytes=0,retention.ms=-1")
	s.feed("a\nb\nc\n", "produce orders")
	s.ok("retain --tier", store)
	return s, store
}

const alterRetention = "configs alter orders --add-config retention.ms=1000"

func TestAlterSaysWhenTheServiceNeverRunsRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := aged(t, partition.Options{})
		require.Contains(t, s.says(alterRetention), "nothing is dropped until")
		for range 2 { // what an earlier process did says nothing of this one
			d := s.serve(topic.Options{})
			for _, line := range []string{alterRetention, "configs alter orders --delete-config log.retention.bytes", "configs describe orders"} {
				require.Regexp(t, "nothing will come of retention.* until the service runs retention", s.says(line))
				require.NotContains(t, s.says(line), "applied")
			}
			require.Contains(t, s.says("segments orders"), "nothing expires")
			require.Contains(t, s.says("configs alter orders --add-config segment.ms=2h"), "applied the change")
			require.NotContains(t, s.fails("produce orders"), "retention")

			_, err := d.Retain(t.Context())
			require.NoError(t, err)
			require.Regexp(t, "applied the change\n.*lower segment.ms too", s.says(alterRetention))
			require.Empty(t, s.says("segments orders")+s.says("configs describe orders"))
			require.Contains(t, s.says("configs alter orders --add-config local.retention.ms=500"), "nothing will come of local.retention.ms until retention runs with a cold store")
			s.ok("configs alter orders --delete-config local.retention.ms")
			require.NoError(t, d.Close())
		}
	})
}

func TestAlterSaysWhenTheServiceHasAPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := partition.Options{Retention: retention.Forever()}
		s := aged(t, opts)
		const want = "nothing will come of retention.ms unless the service's own retention policy"
		require.Contains(t, s.says(alterRetention), want)
		_, err := s.serve(topic.Options{Defaults: opts}).Retain(t.Context())
		require.NoError(t, err)
		require.Contains(t, s.says(alterRetention), want)
		require.NotContains(t, s.says(alterRetention), "applied")
		require.Contains(t, s.says("configs describe orders"), want)
	})
}

func TestASuccessSaysWhatItLeftOut(t *testing.T) {
	s, store := tieredTopic(t)
	require.Contains(t, s.says("backup orders", filepath.Join(t.TempDir(), "topic")), "lacks 2 evicted segments")
	require.Contains(t, s.says("backup orders-0", filepath.Join(t.TempDir(), "partition")), "lacks 2 evicted segments")
	require.Contains(t, s.says("repair orders --tier", store), "evicted segments were not checked")
	require.Empty(t, s.says("repair orders --cold --tier", store))
	require.Contains(t, newShell(t).says("restore orders --tier", store), "never uploaded are gone")

	for _, other := range []string{"--partitions 2", "--partitioner jump", "--config segment.bytes=15"} {
		require.Contains(t, s.says("topics create orders --if-not-exists "+other), "not the ones given")
	}
	require.Empty(t, s.says("topics create orders --if-not-exists --partitions 1 --config log.segment.bytes=14"))
	file := filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(file, []byte("broker.id=1\n"), 0o666))
	require.Contains(t, s.says("configs alter orders --add-config-file", file), "as it was")

	untiered := aged(t, partition.Options{})
	require.Contains(t, untiered.says("retain --tier", store), "nothing is uploaded")
	require.Equal(t, 1, strings.Count(untiered.says("backup", t.TempDir()), "\n"))
}

func TestATimeInAnotherUnitGetsAWarning(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	produce := func(field string) outcome {
		line := `{"value":"v",` + field + "}\n"
		return s.run(`{"value":"first"}`+"\n"+line+line, "produce t --json")
	}
	for count, unit := range map[string]string{"1743406200": "seconds", "1743406200000000": "microseconds", "1743406200000000000": "nanoseconds"} {
		o := produce(`"time_ms":` + count)
		require.Zero(t, o.status, o.messages)
		require.Regexp(t, `^warning: line 2: .* like `+unit+` \(2025-03-31T07:30:00.000Z\).*\nwrote 3 records`, o.messages)

		advice := "looks like " + unit + " since 1970; write that with the year first, as 2025-03-31T07:30:00.000Z"
		require.Contains(t, produce(`"time":"`+count+`"`).messages, advice)
		require.Contains(t, s.fails("consume t --since "+count), advice)
		require.Contains(t, s.fails("groups reset g --topic t --to-datetime @"+count), advice)
	}
	for _, fine := range []string{`"time_ms":1743406200000`, `"time_ms":0`, `"time_ms":5000`, `"time":"1970-01-21"`} {
		require.NotContains(t, produce(fine).messages, "warning", fine)
	}
	for _, age := range []string{"1743406200s", "1743406200000ms", "1743406200000000us"} {
		require.Contains(t, s.says("consume t --since "+age), "if it counts from 1970, write 2025-03-31T07:30:00.000Z")
	}
	require.Empty(t, s.says("consume t --since 20000d"))

	s.ok("configs alter t --add-config message.timestamp.type=LogAppendTime")
	require.Equal(t, 1, strings.Count(produce(`"time":"2020-01-01"`).messages, "the times given are replaced"))
}

func TestAMistypedTierIsNotCreated(t *testing.T) {
	s, _ := tieredTopic(t)
	typo := filepath.Join(t.TempDir(), "clod")
	lines := []string{
		"retain", "produce orders", "topics create other", "topics alter orders --partitions 2", "topics delete orders", "repair orders",
		"consume orders --group g", "groups reset g --topic orders --to-latest", "configs alter orders --add-config segment.ms=1h", "restore orders",
	}
	for _, line := range lines {
		require.Contains(t, s.fails(line, "--tier", typo), typo, line)
		require.NoDirExists(t, typo, line)
	}

	s.fails("topics delete orders") // with no store, which leaves the objects for a later run
	require.Contains(t, s.fails("retain --tier", typo), "already has a store")
	require.Contains(t, newShell(t).fails("retain --tier", typo), "check the path")
	require.NoDirExists(t, typo)
}
