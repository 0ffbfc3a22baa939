package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/topic"
)

func TestLinesAsPeopleHaveThem(t *testing.T) {
	long := strings.Repeat("x", 5<<20)
	for input, want := range map[string]string{
		"":                                    "",
		"a\n\nb":                              "a\n\nb\n",
		"\ufeffa\r\nb\r\n":                    "a\nb\n",
		"\xff\xfea\x00\r\x00\n\x00":           "a\n",
		"\xfe\xff\x00a\x00\n\xd8\x3d\xdd\x11": "a\n🔑\n",
		"\xff\xfea\x00\x00\xd8":               "a\ufffd\n",
		"\ufeffcaf\xe9":                       "caf\xe9\n",
		"\x00\x00\x00\x07a\n":                 "\x00\x00\x00\x07a\n",
		"\xff":                                "\xff\n",
		"a\rb\n\xff\x00\n":                    "a\rb\n\xff\x00\n",
		"a\n" + long + "\r\nb\n":              "a\n" + long + "\nb\n",
	} {
		s := newShell(t)
		s.ok("topics create t")
		s.feed(input, "produce t")
		require.Equal(t, want, s.ok("consume t"))
	}
}

func TestKeySeparator(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	s.feed("k\ta\tb\n\n  \n\t\n", `produce t --key-separator \t`)
	require.Equal(t, "k=a\tb\n=\n", s.ok("consume t --key-separator ="))
}

func TestWholeNumbersAsOtherProgramsWriteThem(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t --partitions 2")
	s.feed(`{"value":"a","partition":1.0,"time_ms":1743406200000.0}`+"\n"+`{"value":"a","partition":"1","time_ms":"1743406200000"}`, "produce t --json --keep-partitions")
	require.Equal(t, 2, strings.Count(s.ok("consume t --json --partition 1"), `"time":"2025-03-31T07:30:00.000Z"`))
}

func TestABadLineStopsProduceThere(t *testing.T) {
	for _, c := range []struct{ flags, bad, cause string }{
		{"--key-separator :", "no separator", "no key separator"},
		{"", strings.Repeat("x", 2000), "max.message.bytes"},
		{"--json", `{"value":`, "not JSON"},
		{"--json", `[{"value":"a"}]`, "not an object"},
		{"--json", `[`, "split an array"},
		{"--json", `{"value":"a","time_ms":1743406200.5}`, "suggests seconds"},
		{"--json", `{"id":1,"value":"a"}`, `"id"`},
		{"--json", `{"key":"a"}`, `no "value"`},
		{"--json", `{"value":"a","value_base64":"YQ=="}`, "already has a value"},
		{"--json", `{"value":"a","value":"b"}`, "already has a value"},
		{"--json", `{"Value":"a"}`, `"Value"`},
		{"--json", `null`, "not an object"},
		{"--json", `{"value":"a","headers":[null]}`, "not an object"},
		{"--json", `{"value":"a","headers":{}}`, "write a list"},
		{"--json", `{"value_base64":"*"}`, "base64"},
		{"--json", "{\"value\":\"\xe9\"}", "not UTF-8"},
		{"--json", `{"value":"\ud83d"}`, "surrogate"},
		{"--json", `{"value":"a","time":1700000000}`, "seconds or milliseconds"},
		{"--json", `{"value":"a","time":"01/02/2024"}`, "year first"},
		{"--json", `{"value":"a","headers":[{"value":"x"}]}`, "needs a key"},
		{"--json", `{"value":"a","time":"0001-01-01T00:00:00Z"}`, "before 1970"},
		{"--json", `{"value":"a","time_ms":-1}`, "before 1970"},
		{"--json", `{"value":"a","headers":[1]}`, "not an object"},
	} {
		s := newShell(t)
		s.ok("topics create t --config max.message.bytes=1000")
		const good = `{"value":"good"}` + "\n"
		o := s.run(good+c.bad+"\n"+good, "produce t "+c.flags)
		require.Equal(t, 1, o.status, c.bad)
		require.Regexp(t, "line 2: .*"+c.cause+".*every line before", o.messages)
		require.Len(t, s.records("t"), 1, c.bad)
	}
}

func TestInputInAnotherEncodingIsRefused(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	for input, cause := range map[string]string{
		"a\rb\r":           "CR alone",
		"a\x00b\x00\n\x00": "UTF-16",
		"\xff\xfe\x00\x00": "UTF-32",
		"\xff\xfe\x00\x00a\x00\x00\x00\n\x00\x00\x00":                  "UTF-32",
		"\xff\xfe\x00\x00\xe9\x00\x00\x00\r\x00\x00\x00\n\x00\x00\x00": "UTF-32",
		"\xff\xfe\x00\x00a\x00\x00\x00b\x00\x00\x00\n\x00\x00\x00":     "UTF-32",
		"\x00\x00\xfe\xff\x00\x00\x00a\x00\x00\x00\n":                  "UTF-32",
	} {
		o := s.run(input, "produce t")
		require.Equal(t, 1, o.status, "%q", input)
		require.Contains(t, o.messages, cause, "%q", input)
	}
	require.Empty(t, s.records("t"))
}

func TestAShortFirstLineDoesNotWaitForMoreInput(t *testing.T) {
	for input, want := range map[string]string{"\n": "", "1\n": "1", "\xff\xfe\n\x00": ""} {
		reads := 0
		line, err := newLineReader(strings.NewReader(input), 100, func() { reads++ }).next()
		require.NoError(t, err)
		require.Equal(t, want, string(line))
		require.Equal(t, 1, reads, "a second read would block on a terminal")
	}
}

func TestJSONAsPeopleWriteIt(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	s.feed("\ufeff"+` { "value" : {"a": [1, "]}\""]} , "key": 7, "time": "2025-03-31 09:00", "headers": [ ] }`+"\r\n\r\n", "produce t --json")
	require.Equal(t, []topic.Record{{Time: time.UnixMilli(s.now.Add(-3 * time.Hour).UnixMilli()), Key: []byte("7"), Value: []byte(`{"a": [1, "]}\""]}`)}}, s.records("t"))
}

func TestAnyRecordSurvivesJSON(t *testing.T) {
	data := rapid.OneOf(rapid.Just[[]byte](nil), rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	header := rapid.Custom(func(t *rapid.T) topic.Header {
		return topic.Header{Key: string(data.Draw(t, "name")), Value: data.Draw(t, "value")}
	})
	rapid.Check(t, func(t *rapid.T) {
		r := topic.Record{Time: time.UnixMilli(rapid.Int64Min(0).Draw(t, "time")), Key: data.Draw(t, "key"), Value: data.Draw(t, "value")}
		r.Headers = append(r.Headers, rapid.SliceOfN(header, 0, 3).Draw(t, "headers")...)
		line := appendRecord([]byte("{"), &r)
		require.False(t, strings.ContainsFunc(string(line), isTerminalControl))
		got, _, err := parseRecord(line, time.UTC)
		require.NoError(t, err)
		got.Time = got.Time.Local()
		require.Equal(t, r, got)
	})
}

func FuzzParseRecord(f *testing.F) {
	f.Add(`{"partition":1,"time_ms":5,"key":null,"value":{"a":["}"]},"headers":[{"key":"\u00e9","value_base64":"/w=="}]}`)
	f.Fuzz(func(t *testing.T, line string) {
		r, _, err := parseRecord([]byte(line), time.UTC)
		if err != nil {
			return
		}
		r.Time = time.Time{}
		again, _, err := parseRecord(appendRecord([]byte("{"), &r), time.UTC)
		require.NoError(t, err)
		require.Equal(t, r, again)
	})
}

func TestConsumeIntoProduce(t *testing.T) {
	s := newShell(t)
	d := s.serve(topic.Options{Partitions: 2})
	tp, err := d.Create("from", topic.Config{})
	require.NoError(t, err)
	for n := range 2 {
		_, err = tp.AppendTo(n, topic.Record{}, topic.Record{Key: []byte{}, Value: []byte{}},
			topic.Record{Time: time.UnixMilli(1), Key: []byte("\xff\n"), Value: []byte("é\x00"), Headers: []topic.Header{{Key: "h"}, {Key: "h", Value: []byte{0x80}}}})
		require.NoError(t, err)
	}
	require.NoError(t, d.Close())
	s.ok("topics create to --partitions 2")
	s.feed(s.ok("consume from --json"), "produce to --json --keep-partitions")
	require.Equal(t, s.records("from"), s.records("to"))
}

func TestControlBytesNeverReachATerminal(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t")
	const hostile = "\x1b[2J\x07\u009b\x7f\u202e"
	s.feed(hostile+":"+hostile+"\x9b\n"+hostile+":"+hostile+"\n", "produce t --key-separator :")
	s.terminal = true
	require.Equal(t, `\x1b[2J\a\u009b\x7f\u202e\x9b`+"\n", s.ok("consume t --max-messages 1"))
	for _, line := range []string{"consume t --key-separator =", "consume t --json", "dump t", "dump t --json"} {
		require.False(t, strings.ContainsFunc(strings.ReplaceAll(s.ok(line), "\n", ""), isTerminalControl), line)
	}
	require.NotContains(t, s.fails("consume", hostile), "\x1b")
}

func TestWhereConsumeStarts(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t --partitions 2")
	for i := range 4 {
		s.now = s.now.Add(time.Hour)
		s.feed(fmt.Sprintln(i), fmt.Sprint("produce t --partition ", i%2))
	}
	for flags, want := range map[string]string{
		"": "0 2 1 3", "--from-beginning --max-messages 3": "0 2 1", "--partition 1": "1 3", "--partition 0 --offset 1": "2",
		"--offset latest": "", "--since 90m": "2 3", "--since 2025-03-31T14:00": "2 1 3", "--since 2025-04-01": "",
		"--follow --from-beginning --partition 1 --max-messages 2": "1 3",
	} {
		require.Equal(t, want, strings.Join(s.table("consume t "+flags), " "), flags)
	}
}

func TestGroups(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t --config segment.bytes=100,retention.bytes=0")
	s.feed("a\nb\nc\nd\n", "produce t")
	require.Equal(t, "a\n", s.ok("consume t --group billing --max-messages 1"))
	require.Equal(t, []string{"TOPIC PARTITION OFFSET END LAG MISSED", "t 0 1 4 3 0"}, s.table("groups describe billing"))
	require.Equal(t, "b\nc\nd\n", s.ok("consume t --group billing --from-beginning"))
	require.Empty(t, s.ok("consume t --group billing"))
	for flags, want := range map[string]int64{"--to-earliest": 0, "--to-latest": 4, "--to-offset 2": 2, "--to-datetime 1h": 0} {
		require.Equal(t, want, decode[[]operations.Position](t, s.ok("groups reset audit --topic t --json "+flags))[0].Offset, flags)
	}
	require.Equal(t, "audit\nbilling\n", s.ok("groups list"))
	s.ok("groups delete audit")
	require.Equal(t, "billing\n", s.ok("groups list"))

	s.ok("groups reset billing --to-offset 1")
	s.ok("retain")
	require.Contains(t, s.table("groups describe billing"), "t 0 1 4 1 2")
	require.Contains(t, s.fails("consume t --group billing"), "records that the group has not read")
	o := s.run("", "consume t --group billing --from-beginning")
	require.Equal(t, "d\n", o.out)
	require.Contains(t, o.messages, "offsets 1 to 2")
}

func TestDates(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	for text, want := range map[string]string{
		"2025-07-01": "2025-06-30T22:00:00.000Z", "2025/1/2 3:04": "2025-01-02T02:04:00.000Z", "2025-07-01 UTC": "2025-07-01T00:00:00.000Z",
		"2025-07-01t10:00:00,5z": "2025-07-01T10:00:00.500Z", "2025-07-01 10:00 +07": "2025-07-01T03:00:00.000Z",
		"2025-07-01 10:00:00 -0330 NST": "2025-07-01T13:30:00.000Z", "2025-03-30 12:00": "2025-03-30T10:00:00.000Z",
	} {
		got, err := parseDate(text, berlin)
		require.NoError(t, err, text)
		require.Equal(t, want, formatTime(got), text)
	}
	for text, cause := range map[string]string{
		"2025-02-30": "no such date", "2025-10-26 02:30": "twice", "2025-03-30 02:30": "skipped",
		"2025-07-01 10:00 CST": "year first", "2025-07-01 10:00 PM": "year first", "1700000000": "year first",
		"2025-07-01-14:30": "year first", "2025-07-01-14": "year first",
	} {
		_, err := parseDate(text, berlin)
		require.ErrorContains(t, err, cause, text)
	}
}
