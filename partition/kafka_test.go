package partition_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// golden is a directory that Kafka wrote, and what Kafka reads from it.
type golden struct {
	LogStartOffset, LogEndOffset int64
	Segments                     []int64
	Config                       map[string]string

	dir     string // a copy
	records []Record
	lookups []struct {
		Timestamp          int64
		Offset, ScanOffset *int64
	}
}

func loadGolden(t *testing.T, name string) *golden {
	t.Helper()
	g, source := new(golden), filepath.Join("testdata", "kafka", name)
	require.NoError(t, json.Unmarshal(contents(t, filepath.Join(source, "case.json")), g))
	require.NoError(t, json.Unmarshal(contents(t, filepath.Join(source, "lookups.json")), &g.lookups))
	for line := range bytes.Lines(contents(t, filepath.Join(source, "expected.jsonl"))) {
		var r struct {
			Record
			Timestamp int64
		}
		require.NoError(t, json.Unmarshal(line, &r))
		r.Time = log.Time(r.Timestamp)
		g.records = append(g.records, r.Record)
	}
	topic := names(t, source, "-0")[0]
	g.dir = filepath.Join(t.TempDir(), topic)
	require.NoError(t, os.CopyFS(g.dir, os.DirFS(filepath.Join(source, topic))))
	return g
}

func (g *golden) check(t *testing.T, p *partition.Partition) {
	t.Helper()
	m := &model{records: g.records, start: g.LogStartOffset, end: g.LogEndOffset, batchEnds: []int64{g.LogEndOffset}}
	require.NoError(t, m.checkState(p, m.end))
	require.Equal(t, g.Segments, bases(p))
	for offset := m.start - 1; offset <= m.end; offset++ {
		require.NoError(t, m.checkLookups(p, offset, time.Time{}))
		if offset >= m.start {
			rest, err := collect(p, offset)
			require.NoError(t, err)
			require.True(t, slices.EqualFunc(rest, m.between(offset, m.end), sameRecord), "from %d", offset)
		}
	}
	for _, l := range g.lookups {
		want := g.LogEndOffset
		if l.ScanOffset != nil {
			want = *l.ScanOffset
		} else if l.Offset != nil {
			want = *l.Offset
		}
		got, err := p.OffsetAt(t.Context(), time.UnixMilli(l.Timestamp))
		require.NoError(t, err)
		require.Equal(t, want, got, "time %d", l.Timestamp)
	}
}

func TestKafkaDirectories(t *testing.T) {
	t.Parallel()
	cases := slices.DeleteFunc(names(t, "testdata/kafka", ""), func(name string) bool { return name == "README.md" })
	require.Len(t, cases, 10)
	for _, name := range cases {
		t.Run(name, func(t *testing.T) {
			g := loadGolden(t, name)
			original := readFiles(t, g.dir)
			g.check(t, open(t, g.dir, Options{ReadOnly: true}))
			_, err := partition.Verify(t.Context(), g.dir, partition.VerifyOptions{})
			require.NoError(t, err)
			require.Equal(t, original, readFiles(t, g.dir), "reading changes nothing")

			p := open(t, g.dir, Options{})
			g.check(t, p)
			p = reopen(t, p, g.dir, Options{SegmentAge: 100 * 365 * day})
			g.check(t, p)
			for name, data := range readFiles(t, g.dir) {
				if ext := filepath.Ext(name); original[name] != "" && ext != ".index" && ext != ".timeindex" {
					require.Equal(t, original[name], data, name)
				}
			}

			added := Record{Offset: g.LogEndOffset, Time: time.UnixMilli(0), Value: []byte("ours")}
			require.NoError(t, p.AppendAt(added.Offset, added))
			got, err := p.Get(t.Context(), added.Offset)
			require.NoError(t, err)
			require.True(t, sameRecord(added, got))
		})
	}
}

func TestKafkaDirectoriesReadTheSameCold(t *testing.T) {
	for _, name := range []string{"compacted-gaps", "high-base-offset", "out-of-order-timestamps", "zstd"} {
		g := loadGolden(t, name)
		p := allCold(t, open(t, g.dir, Options{}), g.dir)
		g.Segments = slices.Compact(append(g.Segments, g.LogEndOffset))
		g.check(t, p)
	}
}

func TestIndexesAreKafkasByteForByte(t *testing.T) {
	for _, name := range []string{"plain", "out-of-order-timestamps", "high-base-offset"} {
		g := loadGolden(t, name)
		original := readFiles(t, g.dir)
		for _, index := range names(t, g.dir, "index") {
			remove(t, filepath.Join(g.dir, index))
		}
		require.NoError(t, open(t, g.dir, Options{Properties: g.Config}).Close())
		rebuilt := readFiles(t, g.dir)
		for name, data := range original {
			require.Equal(t, data, rebuilt[name], name)
		}
	}
}

func TestTruncateCompactedLogAtEveryOffset(t *testing.T) {
	t.Parallel()
	g := loadGolden(t, "compacted-gaps")
	m := newModel()
	m.records, m.end = g.records, g.LogEndOffset
	dir := sim.New().Use(t).Path(filepath.Base(g.dir))
	fixture.Read(t, g.dir).Write(t, dir)
	p := open(t, dir, Options{})
	for offset := m.end - 1; offset >= 0; offset-- {
		require.NoError(t, p.TruncateFrom(offset))
		m.truncate(offset)
		added := []Record{{Time: epoch, Value: value(offset)}}
		require.NoError(t, p.AppendAt(offset, added...))
		m.append(added)
		if offset%3 == 0 {
			p = reopen(t, p, dir, Options{})
		}
		require.NoError(t, m.checkState(p, m.end), "truncated at %d", offset)
	}
}

func TestAdoptionHonoursTheBrokersFiles(t *testing.T) {
	parentFile := func(g *golden, name, text string) { replace(t, filepath.Join(g.dir, "..", name), []byte(text)) }

	t.Run("start offset", func(t *testing.T) {
		g := loadGolden(t, "plain")
		parentFile(g, "log-start-offset-checkpoint", "0\n2\norders 1 7\norders 0 50\n")
		for _, opts := range []Options{{ReadOnly: true}, {}} {
			records := readAll(t, open(t, g.dir, opts))
			require.True(t, slices.EqualFunc(g.records[50:], records, sameRecord))
		}
	})
	t.Run("running broker", func(t *testing.T) {
		g := loadGolden(t, "plain")
		path := filepath.Join(g.dir, "..", ".lock")
		lock, err := vfs.At(path).LockSilently()
		require.NoError(t, err)
		defer lock.Close()
		requireRefused(t, g.dir, partition.ErrLocked, "Kafka broker")
		g.check(t, open(t, g.dir, Options{ReadOnly: true}))
	})
	t.Run("swap files", func(t *testing.T) {
		g := loadGolden(t, "plain")
		replace(t, file(g.dir, 0, ".log.swap"), nil)
		requireRefused(t, g.dir, nil, "stopped while compacting")
	})
	t.Run("bit rot below the recovery point", func(t *testing.T) {
		g := loadGolden(t, "plain")
		parentFile(g, "recovery-point-offset-checkpoint", "0\n1\norders 0 156\n")
		flip(t, file(g.dir, 133, ".log"), 2066)
		requireRefused(t, g.dir, partition.ErrCorrupt, "synced it up to offset 156")
	})
	t.Run("bit rot before good batches", func(t *testing.T) {
		for _, base := range []int64{45, 133} {
			g := loadGolden(t, "plain")
			flip(t, file(g.dir, base, ".log"), 70)
			requireRefused(t, g.dir, partition.ErrCorrupt, file(g.dir, base, ".log"))
		}
	})
	t.Run("a copy taken while it wrote", func(t *testing.T) {
		g := loadGolden(t, "plain")
		path := file(g.dir, 133, ".log")
		overwrite(t, path, 2067, contents(t, path)[:80])
		overwrite(t, file(g.dir, 88, ".log"), 4022, make([]byte, 1000))
		replace(t, file(g.dir, 133, ".timeindex"), make([]byte, 12_000))
		p := open(t, g.dir, Options{})
		g.check(t, p)
		require.Len(t, p.TornTails(), 1)
		require.Len(t, contents(t, file(g.dir, 88, ".log")), 4022)
	})
}

// requireRefused checks that Open fails, says why, and changes nothing.
func requireRefused(t *testing.T, dir string, want error, says string) {
	t.Helper()
	before := readFiles(t, dir)
	_, err := partition.Open(dir, Options{})
	require.ErrorContains(t, err, says)
	if want != nil {
		require.ErrorIs(t, err, want)
	}
	require.Equal(t, before, readFiles(t, dir))
}

func TestFormatsBeforeV2AreRefused(t *testing.T) {
	for magic, timestamp := range [][]byte{nil, make([]byte, 8)} {
		body := slices.Concat([]byte{byte(magic), 0}, timestamp, []byte("\xff\xff\xff\xff\x00\x00\x00\x01v"))
		message := binary.BigEndian.AppendUint32(make([]byte, 8), uint32(4+len(body)))
		message = append(binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(body)), body...)
		for _, upgraded := range []bool{false, true} {
			dir := t.TempDir()
			replace(t, file(dir, 0, ".log"), message)
			if upgraded {
				replace(t, file(dir, 1, ".log"), encode(t, 1, Record{}))
			}
			requireRefused(t, dir, errors.ErrUnsupported, "before v2")
			_, err := partition.Open(dir, Options{ReadOnly: true})
			require.ErrorIs(t, err, errors.ErrUnsupported)
		}
	}
}

// withAttributes returns b as a producer's, with other attributes.
func withAttributes(b log.Batch, attributes uint16, producer uint64) log.Batch {
	binary.BigEndian.PutUint16(b[21:], attributes)
	binary.BigEndian.PutUint64(b[43:], producer)
	return withCRC(b)
}

func withCRC(b log.Batch) log.Batch {
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func transactional(t *testing.T, offset int64, producer uint64) log.Batch {
	return withAttributes(encode(t, offset, Record{Value: value(offset)}), 0x10, producer)
}

const abort, commit = 0, 1

func marker(t *testing.T, offset int64, producer uint64, kind byte) log.Batch {
	return withAttributes(encode(t, offset, Record{Key: []byte{0, 0, 0, kind}, Value: make([]byte, 6)}), 0x30, producer)
}

func TestOnlyCommittedTransactionsAreRead(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "orders-0")
	require.NoError(t, os.Mkdir(dir, 0o700))
	replace(t, file(dir, 0, ".log"), slices.Concat(transactional(t, 0, 1), transactional(t, 1, 2), marker(t, 2, 1, abort), transactional(t, 3, 1), transactional(t, 4, 3)))
	replace(t, file(dir, 5, ".log"), slices.Concat(marker(t, 5, 2, commit), transactional(t, 6, 2), marker(t, 7, 1, commit), marker(t, 8, 2, abort),
		encode(t, 9, Record{Value: value(9)})))

	path := filepath.Join(dir, "..", ".lock")
	broker, err := vfs.At(path).LockSilently()
	require.NoError(t, err)
	_, err = collect(open(t, dir, Options{ReadOnly: true}), 0)
	require.ErrorIs(t, err, partition.ErrUnavailable, "the third producer may yet commit")
	require.NoError(t, broker.Close())

	m := &model{end: 10, batchEnds: []int64{10}}
	for _, offset := range []int64{1, 3, 9} {
		m.records = append(m.records, Record{Offset: offset, Time: epoch, Value: value(offset)})
	}
	check := func(p *partition.Partition) *partition.Partition {
		require.NoError(t, m.checkState(p, m.end))
		for offset := range m.end {
			require.NoError(t, m.checkLookups(p, offset, epoch))
		}
		return p
	}
	check(open(t, dir, Options{ReadOnly: true}))
	check(allCold(t, check(open(t, dir, Options{})), dir))
}

func TestRepairLetsNoOtherMarkerEndATransaction(t *testing.T) {
	for kind := range byte(2) {
		dir := t.TempDir()
		replace(t, file(dir, 0, ".log"), slices.Concat(transactional(t, 0, 1), transactional(t, 1, 2), marker(t, 2, 2, commit)))
		replace(t, file(dir, 3, ".log"), slices.Concat(marker(t, 3, 1, kind), transactional(t, 4, 1), marker(t, 5, 1, commit)))
		require.NoError(t, open(t, dir, Options{}).Close())
		flip(t, file(dir, 3, ".log"), 70)
		report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.NoError(t, err)
		require.Equal(t, []partition.Range{{From: 0, To: 1}, {From: 3, To: 4}}, report.Lost())
		records := readAll(t, open(t, dir, Options{}))
		require.Len(t, records, 2)
		require.Equal(t, []int64{1, 4}, []int64{records[0].Offset, records[1].Offset})
	}
}

func TestNoTimestampReadsAsZeroAndAgesByWriteTime(t *testing.T) {
	dir, batch := t.TempDir(), encode(t, 0, Record{Value: value(0)})
	copy(batch[27:43], bytes.Repeat([]byte{0xff}, 16))
	replace(t, file(dir, 0, ".log"), withCRC(batch))
	require.NoError(t, os.Chtimes(file(dir, 0, ".log"), epoch, epoch))
	var c clock
	p := open(t, dir, Options{Clock: c.Now})
	require.True(t, readAll(t, p)[0].Time.IsZero())
	require.NoError(t, p.Roll())

	c.Add(7 * day)
	require.Empty(t, retain(t, p).Dropped)
	c.Add(time.Millisecond)
	require.Len(t, retain(t, p).Dropped, 1)
}

func TestRollsBeforeARelativeOffsetOverflows(t *testing.T) {
	dir := t.TempDir()
	const last = 1<<31 - 1
	replace(t, file(dir, 0, ".log"), encode(t, last-1, Record{Value: value(last - 1)}))
	p := open(t, dir, Options{Properties: map[string]string{"index.interval.bytes": "0"}})
	fill(t, p, 2)
	require.Equal(t, []int64{0, last + 1}, bases(p))
	requireValues(t, readAll(t, reopen(t, p, dir, Options{})), last-1, last+2)
}
