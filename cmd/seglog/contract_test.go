package main

import (
	"cmp"
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/crc32c"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

const contractFile = "testdata/contract.txt"

var update = flag.Bool("update", false, "write "+contractFile+" again, if it only gains")

func TestContract(t *testing.T) {
	var got strings.Builder
	got.WriteString("# What programs may rely on: each command, its flags, and the fields of its --json output.\n" +
		"# Nothing released may change or go. To record an addition: go test ./cmd/seglog -run Contract -update\n")
	describeCommand(t, &got, new(app).rootCommand(), outputShapes(t))
	want, err := os.ReadFile(contractFile)
	require.NoError(t, err)
	kept := promises(got.String())
	broken := slices.DeleteFunc(promises(string(want)), func(p string) bool { return slices.Contains(kept, p) })
	require.Empty(t, broken, "changing these would break the command's users")
	if *update {
		require.NoError(t, os.WriteFile(contractFile, []byte(got.String()), 0o666))
		return
	}
	require.Equal(t, string(want), got.String())
}

var commandPath = regexp.MustCompile(`^seglog( [a-z-]+)*`)

// promises returns each command of a contract, and each flag and field after its command.
func promises(contract string) (all []string) {
	var command string
	for line := range strings.SplitSeq(contract, "\n") {
		if path := commandPath.FindString(line); path != "" {
			command = path
			all = append(all, command)
		} else if strings.HasPrefix(line, " ") {
			all = append(all, command+line)
		}
	}
	return all
}

func TestEveryJSONFieldIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/command.md")
	require.NoError(t, err)
	for command, fields := range outputShapes(t) {
		for path := range fields {
			if name := regexp.MustCompile(`\w+$`).FindString(path); name != "" {
				require.Contains(t, string(page), "`"+name+"`", "%s: %s", command, path)
			}
		}
	}
}

func describeCommand(t *testing.T, out *strings.Builder, c *cobra.Command, shapes map[string]shape) {
	fmt.Fprintf(out, "\n%s%s\n", c.CommandPath(), strings.TrimPrefix(c.Use, c.Name()))
	c.LocalFlags().VisitAll(func(f *pflag.Flag) { fmt.Fprintf(out, "  %s\n", describeFlag(f)) })
	for _, child := range c.Commands() {
		describeCommand(t, out, child, shapes)
	}
	if !c.HasSubCommands() {
		fields, ran := shapes[c.CommandPath()]
		require.True(t, ran, "outputShapes must run %s", c.CommandPath())
		for _, path := range slices.Sorted(maps.Keys(fields)) {
			fmt.Fprintf(out, "  json %s: %s\n", cmp.Or(path, "."), strings.Join(slices.Sorted(maps.Keys(fields[path])), " or "))
		}
	}
}

// statedDefault finds in the help a default that the command applies itself.
var statedDefault = regexp.MustCompile(`\(default (.*)\)|(\w+)(?:, as Kafka)? \(the default\)`)

func describeFlag(f *pflag.Flag) string {
	text := "--" + f.Name
	if f.Shorthand != "" {
		text += ", -" + f.Shorthand
	}
	text += " " + f.Value.Type()
	if m := statedDefault.FindStringSubmatch(f.Usage); m != nil {
		text += ", default " + m[1] + m[2]
	} else if f.DefValue != "" {
		text += ", default " + f.DefValue
	}
	if f.Annotations[cobra.BashCompOneRequiredFlag] != nil {
		text += ", required"
	}
	return text
}

// shape has the types seen at each path of some JSON, written as for jq.
type shape map[string]map[string]bool

func (s shape) add(path string, value any) {
	kind := "null"
	switch v := value.(type) {
	case map[string]any:
		kind = "object"
		for name, field := range v {
			if strings.Contains(name, ".") { // a setting's
				name = "*"
			}
			s.add(path+"."+name, field)
		}
	case []any:
		kind = "array"
		for _, element := range v {
			s.add(cmp.Or(path, ".")+"[]", element)
		}
	case float64:
		kind = "number"
	case bool:
		kind = "boolean"
	case string:
		kind = "string"
		if _, err := time.Parse("2006-01-02T15:04:05.000Z", v); err == nil {
			kind = "time"
		}
	}
	if s[path] == nil {
		s[path] = map[string]bool{}
	}
	s[path][kind] = true
}

// outputShapes runs every command with --json, on data that brings out each field.
func outputShapes(t *testing.T) map[string]shape {
	s, shapes := aged(t, partition.Options{Properties: map[string]string{"retention.ms": "90m"}}), map[string]shape{}
	run := func(status int, line string, more ...string) {
		t.Helper()
		o := s.run("", "--json "+line, more...)
		require.Equal(t, status, o.status, "%s: %s", line, o.messages)
		c, _, err := new(app).rootCommand().Find(strings.Fields(line))
		require.NoError(t, err)
		if shapes[c.CommandPath()] == nil {
			shapes[c.CommandPath()] = shape{}
		}
		for text := range strings.Lines(o.out) {
			shapes[c.CommandPath()].add("", decode[any](t, text))
		}
	}
	each := func(lines ...string) {
		t.Helper()
		for _, line := range lines {
			run(0, line)
		}
	}

	each("segments orders", "retain orders", "topics create t", "topics alter t --partitions 2", "produce t",
		"configs alter t --add-config retention.ms=-1", "segments t")
	run(1, "serve --listen none") // it prints no data
	_, broker := startFakeKafka(t)
	run(0, "forward t --to-topic orders --bootstrap-server", broker)
	s.feed(`{"key":"k","value":"v","headers":[{"key":"h","value":"v"},{"key":"h","value":null}]}
		{"key_base64":"/w==","value_base64":"/w==","headers":[{"key_base64":"/w==","value_base64":"/w=="}]}
		{"value":null,"time_ms":300000000000000}`, "produce t --json --partition 0")
	each("consume t", "dump t", "topics list", "topics describe", "configs describe t", "configs check testdata/server.properties",
		"groups reset g --topic t --to-earliest", "groups list", "groups describe g", "groups delete g",
		"plan storage --rate 1 --size 1 --retention 1d", "plan partitions --target 1 --producer 1 --consumer 1", "topics delete t")

	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "timeless-0"), 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "timeless-0", "00000000000000000000.log"), timelessBatch(t), 0o666))
	each("consume timeless", "dump timeless")
	require.NoError(t, os.RemoveAll(filepath.Join(s.dir, "timeless-0")))

	s.ok("topics create c --config cleanup.policy=compact")
	s.feed(`{"key":"k","value":"v","headers":[{"key":"h","value":"v"}]}
		{"key_base64":"/w==","value_base64":"/w=="}
		{"key":"deleted","value":null}`, "produce c --json")
	each("compact c", "dump c", "get c k", "get c /w== --key-base64")
	run(1, "get c deleted")
	each("erase c --key k", "topics delete c")
	shapes["seglog topics describe"].add(".[].partitions[]", map[string]any{"error": "failed", "compaction_error": "stuck"}) // as after a fault

	logDir := t.TempDir()
	require.NoError(t, os.CopyFS(logDir, fstest.MapFS{"meta.properties": {}, "orders-0/partition.metadata": {}}))
	run(0, "export orders", logDir)

	damaged := filepath.Join(t.TempDir(), "copy")
	run(0, "backup orders-0", damaged)
	file := filepath.Join(damaged, "00000000000000000001.log")
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	data[80] ^= 1
	require.NoError(t, os.Remove(file)) // it is a link to the original
	require.NoError(t, os.WriteFile(file, data, 0o666))
	run(1, "verify", damaged)
	run(0, "repair", damaged)

	store := filepath.Join(t.TempDir(), "cold")
	s.ok("topics create tiered --config segment.bytes=14")
	s.feed("sealed", "produce tiered")
	s.feed("active", "produce tiered")
	s.ok("retain tiered --tier", store)
	run(0, "restore --tier", store)
	run(0, "purge --tier", store, decode[[]manifestRow](t, s.ok("restore --json --tier", store))[0].Name)
	return shapes
}

// timelessBatch has Kafka's "no timestamp", which no append can store.
func timelessBatch(t *testing.T) []byte {
	const crcAt, attributesAt, timesAt = 17, 21, 27
	encoding := log.Encoding{MaxSize: log.MaxBatchSize, Latest: partition.Latest}
	b, err := encoding.Encode(nil, []log.Record{{}})
	require.NoError(t, err)
	b.SetBaseOffset(0)
	copy(b[timesAt:], strings.Repeat("\xff", 16))
	binary.BigEndian.PutUint32(b[crcAt:], crc32c.Sum(b[attributesAt:]))
	return b
}

func TestSegmentsGiveTheExpiryAsAWord(t *testing.T) {
	expiries := func(s *shell) (words []string) {
		for _, row := range decode[[]segmentRow](t, s.ok("segments orders --json")) {
			words = append(words, strings.TrimSpace(fmt.Sprint(row.Expiry, " ", row.Reason+row.ExpiresAt)))
		}
		return words
	}
	s := aged(t, partition.Options{Properties: map[string]string{"retention.ms": "90m"}})
	require.Equal(t, []string{"due age", "age " + formatTime(s.now.Add(30*time.Minute)), "active"}, expiries(s))
	s.ok("configs alter orders --add-config retention.ms=-1")
	require.Equal(t, []string{"never", "never", "active"}, expiries(s))
	s.ok("configs alter orders --add-config retention.bytes=300")
	require.Equal(t, []string{"due size", "size", "active"}, expiries(s))
	require.Equal(t, []string{"unknown", "unknown", "active"}, expiries(aged(t, partition.Options{Retention: retention.Forever()})))
}
