package kafkatest_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

const committedFixtures = "../../../partition/testdata/kafka"

var fixturesDir = flag.String("fixtures", "", "keep the fixtures that Kafka makes in this new `directory`, given by its full path")

// recipes has the way to make each of the committed fixtures.
var recipes = map[string]func(*writer){
	"plain":  func(w *writer) { w.batches(30, kafkatest.Batch{}) },
	"gzip":   compressed("gzip"),
	"snappy": compressed("snappy"),
	"lz4":    compressed("lz4"),
	"zstd":   compressed("zstd"),

	"high-base-offset": func(w *writer) {
		w.log.StartAt(3<<32 - 70)
		w.batches(15, kafkatest.Batch{Epoch: 5})
		w.batches(15, kafkatest.Batch{Epoch: 6})
	},
	"log-append-time": func(w *writer) {
		for range 8 {
			w.batches(3, kafkatest.Batch{})
			w.append(kafkatest.Batch{Codec: "gzip"}, kafkatest.Varied(w.random, kafkatest.Epoch.AddDate(-13, 0, 0), 4)...)
		}
	},
	"nulls-empties-headers": func(w *writer) {
		for range 25 {
			w.append(kafkatest.Batch{}, kafkatest.Varied(w.random, w.storage.Now, 4)...)
		}
		w.append(kafkatest.Batch{}, partition.Record{Time: w.storage.Now, Headers: slices.Repeat([]partition.Header{{Key: "dup"}}, 70)})
	},
	"out-of-order-timestamps": func(w *writer) {
		for _, shift := range []time.Duration{0, 30 * time.Minute, -time.Hour, 0, -time.Minute} {
			for range 7 {
				records := w.records(5)
				for i := range records {
					records[i].Time = records[i].Time.Add(shift - time.Duration(w.random.IntN(5000))*time.Millisecond)
				}
				w.append(kafkatest.Batch{}, records...)
			}
		}
	},
	"compacted-gaps": func(w *writer) {
		keyed := func(keys ...string) []partition.Record {
			records := w.records(len(keys))
			for i, key := range keys {
				records[i].Key = []byte(key)
			}
			return records
		}
		for i := range 12 {
			w.append(kafkatest.Batch{}, keyed("front", fmt.Sprint("kept ", i), "middle", fmt.Sprint("also ", i), "end")...)
			w.append(kafkatest.Batch{}, keyed("front", "end")...)
			w.append(kafkatest.Batch{Producer: int64(1 + i)}, keyed("middle")...) // the cleaner keeps this batch, emptied, for the producer's state
			w.append(kafkatest.Batch{}, partition.Record{Time: w.storage.Now, Key: fmt.Append(nil, "tombstone ", i)})
		}
		w.log.Roll()
		w.append(kafkatest.Batch{}, keyed("front", "front")...)
		w.log.Compact()
	},
}

func compressed(codec string) func(*writer) {
	return func(w *writer) {
		w.batches(30, kafkatest.Batch{Codec: codec})
		noise, long := w.records(1), w.records(1)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise[0].Value)
		w.append(kafkatest.Batch{Codec: codec}, noise...)
		long[0].Value = make([]byte, 66_000) // more than one block of snappy or lz4
		w.append(kafkatest.Batch{Codec: codec}, long...)
	}
}

type writer struct {
	t       *testing.T
	storage *kafkatest.Storage
	log     kafkatest.Log
	random  *rand.Rand
}

// records generates n records whose times never fall, and moves the clock along.
func (w *writer) records(n int) []partition.Record {
	records := make([]partition.Record, n)
	for i := range records {
		w.storage.Now = w.storage.Now.Add(time.Duration(w.random.IntN(4)) * 250 * time.Millisecond)
		records[i] = partition.Record{
			Time: w.storage.Now, Key: fmt.Append(nil, "key-", w.random.IntN(50)), Value: fmt.Appendf(nil, "%x%040d", w.random.Uint64(), i),
		}
	}
	return records
}

func (w *writer) append(b kafkatest.Batch, records ...partition.Record) {
	require.NoError(w.t, w.log.Append(b, records...))
}

func (w *writer) batches(n int, b kafkatest.Batch) {
	for range n {
		w.append(b, w.records(1+w.random.IntN(9))...)
	}
}

// fixture is a case.json.
type fixture struct {
	Note      string   `json:"note"`
	Config    settings `json:"config"`
	Start     int64    `json:"logStartOffset"`
	End       int64    `json:"logEndOffset"`
	Records   int      `json:"records"`
	Segments  []int64  `json:"segments"`
	Closed    bool     `json:"cleanlyClosed"`
	Differing int      `json:"lookupsDifferingFromScan"`
}

// lookup is an entry of lookups.json.
type lookup struct {
	Timestamp  int64  `json:"timestamp"`
	Offset     *int64 `json:"offset"`
	ScanOffset *int64 `json:"scanOffset,omitempty"`
	Note       string `json:"note,omitempty"`
}

func TestFixturesCanBeMadeAgain(t *testing.T) {
	storage, root := kafkatest.StartStorage(t), cmp.Or(*fixturesDir, t.TempDir())
	cases := kafkatest.Glob(t, committedFixtures, "*/case.json")
	require.Len(t, cases, len(recipes))
	for _, path := range cases {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			require.Contains(t, recipes, name)
			var f fixture
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &f))
			committed := kafkatest.Glob(t, filepath.Dir(path), "*-0")[0]
			dir := filepath.Join(root, name, filepath.Base(committed))
			require.NoDirExists(t, dir)

			storage.Now = kafkatest.Epoch
			w := &writer{t: t, storage: storage, log: storage.Open(t, dir, f.Config), random: rand.New(rand.NewPCG(1, 2))}
			recipes[name](w)
			records := w.log.Records()
			lookups := w.describe(filepath.Dir(dir), f, records)
			w.log.Close()
			awaitDeletions(t, dir)
			require.Subset(t, traits(t, dir), traits(t, committed))

			p := kafkatest.OpenLocal(t, dir, partition.Options{ReadOnly: true})
			kafkatest.RequireSame(t, records, kafkatest.ReadAll(t, p))
			for _, l := range lookups {
				require.Equal(t, *cmp.Or(l.ScanOffset, l.Offset, new(int64(-1))), kafkatest.LocalOffsetAt(t, p, l.Timestamp), "time %d", l.Timestamp)
			}
		})
	}
}

func awaitDeletions(t *testing.T, dir string) {
	t.Helper()
	kafkatest.Await(t, "the cleaner's old files to go", func() error {
		if left := kafkatest.Glob(t, dir, "*.deleted"); len(left) > 0 {
			return fmt.Errorf("%s is left", left[0])
		}
		return nil
	})
}

// describe writes to dir what Kafka reports about the log: case.json, lookups.json and expected.jsonl.
func (w *writer) describe(dir string, f fixture, records []partition.Record) (lookups []lookup) {
	f.Segments, f.End, f.Records, f.Differing = w.log.Segments(), w.log.EndOffset(), len(records), 0
	f.Start = f.Segments[0]
	for _, ms := range append(kafkatest.ProbeTimes(records), math.MaxInt64) {
		l, answer := lookup{Timestamp: ms}, w.log.OffsetAt(ms)
		if answer >= 0 {
			l.Offset = &answer
		}
		i := slices.IndexFunc(records, func(r partition.Record) bool { return r.Time.UnixMilli() >= ms })
		if i >= 0 && records[i].Offset != answer {
			l.ScanOffset, l.Note = &records[i].Offset, "Kafka searches one segment only, and its largest timestamp belongs to no record"
			f.Differing++
		}
		lookups = append(lookups, l)
	}
	var entries []kafkatest.Entry
	for _, r := range records {
		entries = append(entries, kafkatest.EntryOf(r))
	}
	writeJSON(w.t, filepath.Join(dir, "case.json"), f)
	writeJSON(w.t, filepath.Join(dir, "lookups.json"), lookups)
	writeJSON(w.t, filepath.Join(dir, "expected.jsonl"), entries...)
	return lookups
}

func writeJSON[T fixture | []lookup | kafkatest.Entry](t *testing.T, path string, lines ...T) {
	var text bytes.Buffer
	for _, line := range lines {
		require.NoError(t, json.NewEncoder(&text).Encode(line))
	}
	require.NoError(t, os.WriteFile(path, text.Bytes(), 0o644))
}

// traits lists what makes a directory worth having as a fixture.
func traits(t *testing.T, dir string) (found []string) {
	note := func(trait string, holds bool) {
		if holds && !slices.Contains(found, trait) {
			found = append(found, trait)
		}
	}
	var next, latest int64
	for i, path := range kafkatest.Glob(t, dir, "*.log") {
		note("several segments", i > 0)
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		for len(data) > 0 {
			var b log.Batch
			b, data = log.First(data)
			count := int64(binary.BigEndian.Uint32(b[57:]))
			note(fmt.Sprintf("attributes %#x", b[22]), true)
			note(fmt.Sprint("leader epoch ", binary.BigEndian.Uint32(b[12:])), true)
			note("a producer id", b[43] != 0xff)
			note("an empty batch", count == 0)
			note("a gap in a batch", count > 0 && count < b.NextOffset()-b.BaseOffset())
			note("a gap between batches", next > 0 && b.BaseOffset() > next)
			note("offsets whose low 32 bits wrap", next > 0 && b.NextOffset()>>32 > next>>32)
			next = b.NextOffset()
		}
	}
	for _, r := range kafkatest.ReadAll(t, kafkatest.OpenLocal(t, dir, partition.Options{ReadOnly: true})) {
		if filepath.Base(filepath.Dir(dir)) == "nulls-empties-headers" {
			note("a nil key", r.Key == nil)
			note("an empty key", r.Key != nil && len(r.Key) == 0)
			note("an empty value", r.Value != nil && len(r.Value) == 0)
			note("a nil header", slices.ContainsFunc(r.Headers, func(h partition.Header) bool { return h.Value == nil }))
			note("over 63 headers", len(r.Headers) > 63)
		}
		note("a nil value", r.Value == nil)
		note("a time that falls", r.Time.UnixMilli() < latest)
		latest = r.Time.UnixMilli()
	}
	return found
}
