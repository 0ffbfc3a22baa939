package kafkatest_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

const century = 100 * 365 * 24 * time.Hour

// testCompactionInTurn has the broker begin to compact a log, seglog carry on, and the broker serve and
// clean what seglog rewrote. It restarts the broker.
func testCompactionInTurn(t *testing.T, broker *kafkatest.Broker) {
	dirs := rewrittenLogs(t)
	begun := beginCompaction(t, broker)
	dirs["carried-on"], dirs["erased-among-transactions"] = begun.carryOn(t), begun.erase(t)
	for topic := range dirs {
		broker.CreateTopic(topic, 1) // not compacted, so that the files stay as seglog left them
	}
	broker.CreateTopic("horizons", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	stamped, lasting := stampHorizons(t)

	broker.Stop()
	for topic, dir := range dirs {
		install(t, dir, broker.Dir(topic, 0))
	}
	install(t, stamped, broker.Dir("horizons", 0))
	broker.Start()

	client, consumed := kafkatest.Client(t, broker.Addr), broker.Consume(slices.Collect(maps.Keys(dirs))...)
	for topic, dir := range dirs {
		t.Run(topic, func(t *testing.T) {
			p := kafkatest.OpenLocal(t, dir, partition.Options{ReadOnly: true})
			kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), consumed[topic].Records)
			require.Equal(t, p.EndOffset(), consumed[topic].Position)
			if slices.Contains([]string{"carried-on", "erased-among-transactions"}, topic) {
				return // Kafka's look-up of a time also finds markers and aborted records
			}
			kafkatest.RequireSameLookups(t, p, kafkatest.Partition(t, client, topic, 0).OffsetAt)
		})
	}

	// Left to its own setting, the broker would keep both tombstones for a day.
	awaitCleaner(t, broker, "horizons")
	kafkatest.RequireSame(t, []partition.Record{lasting}, kafkatest.Partition(t, client, "horizons", 0).All())
	require.Equal(t, map[int64]int64{lasting.Offset: kafkatest.Epoch.Add(century).UnixMilli()}, horizonsIn(t, broker.Dir("horizons", 0)))
}

// install copies a log over the empty partition of a stopped broker, which will trust its indexes.
func install(t *testing.T, from, to string) {
	for _, path := range kafkatest.Glob(t, from, "[0-9]*") {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(to, filepath.Base(path)), data, 0o600))
	}
	keepModTimes(t, from, to)
}

// stampHorizons returns a log of two tombstones. The horizon of the first is long past, and the second lasts.
func stampHorizons(t *testing.T) (dir string, lasting partition.Record) {
	dir = t.TempDir()
	var records []partition.Record
	for _, retention := range []time.Duration{time.Hour, century} {
		p := kafkatest.OpenLocal(t, dir, partition.Options{Clock: func() time.Time { return kafkatest.Epoch }})
		_, err := p.Append(partition.Record{Key: []byte(retention.String())})
		require.NoError(t, err)
		require.NoError(t, p.Close())
		records = compactAt(t, dir, kafkatest.Epoch, retention)
	}
	require.Len(t, records, 2)
	return dir, records[1]
}

// begunLog has two halves, each with committed and aborted transactions. Kafka has compacted the first.
type begunLog struct {
	dir        string
	secondHalf int64              // its first offset
	records    []partition.Record // as a consumer sees them
}

func beginCompaction(t *testing.T, broker *kafkatest.Broker) begunLog {
	const topic, half = "begun", 5*20 + 2 // five batches and two markers
	broker.CreateTopic(topic, 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "segment.ms=1800000")
	client, random := kafkatest.Client(t, broker.Addr), rand.New(rand.NewPCG(11, 12))
	kept, aborted := kafkatest.Client(t, broker.Addr, kgo.TransactionalID("kept")), kafkatest.Client(t, broker.Addr, kgo.TransactionalID("aborted"))
	remote := kafkatest.Partition(t, client, topic, 0)

	// Kafka rolls by the records' times, so the second half is the active segment, which it never cleans.
	for i, at := range []time.Time{time.Now(), time.Now().Add(45 * time.Minute)} {
		require.NoError(t, kept.BeginTransaction())
		require.NoError(t, aborted.BeginTransaction())
		for _, producer := range []*kgo.Client{client, kept, aborted, kept, aborted} {
			kafkatest.Produce(t, producer, topic, random, func(r *kgo.Record) { r.Key, r.Timestamp = fmt.Append(nil, random.IntN(100)), at })
		}
		require.NoError(t, aborted.EndTransaction(t.Context(), kgo.TryAbort))
		require.NoError(t, kept.EndTransaction(t.Context(), kgo.TryCommit))
		remote.Records(int64(i+1) * half) // which waits for the markers
	}
	awaitCleaner(t, broker, topic)
	return begunLog{kafkatest.CopyLive(t, broker.Dir(topic, 0)), half, remote.All()}
}

// carryOn compacts a copy of the log, before and at Kafka's horizon.
func (l begunLog) carryOn(t *testing.T) (dir string) {
	dir = kafkatest.CopyLive(t, l.dir)
	kafkas, want := horizonsIn(t, dir), newest(l.records)
	require.NotEmpty(t, kafkas)
	horizon := time.UnixMilli(slices.Min(slices.Collect(maps.Values(kafkas))))
	require.Less(t, len(want), len(l.records))

	kafkatest.RequireSame(t, want, compactAt(t, dir, horizon.Add(-time.Millisecond), century))
	for offset, ms := range horizonsIn(t, dir) {
		if offset < l.secondHalf {
			require.Equal(t, kafkas[offset], ms, "the horizon at offset %d", offset)
		}
	}
	kafkatest.RequireSame(t, withoutTombstones(t, want, l.secondHalf), compactAt(t, dir, horizon, century))
	return dir
}

// erase erases every third record of a copy of the log, so that some aborted ones stay.
func (l begunLog) erase(t *testing.T) (dir string) {
	dir = kafkatest.CopyLive(t, l.dir)
	p, isThird := kafkatest.OpenLocal(t, dir, partition.Options{}), func(r partition.Record) bool { return r.Offset%3 == 0 }
	_, err := p.Erase(t.Context(), isThird)
	require.NoError(t, err)
	kafkatest.RequireSame(t, slices.DeleteFunc(slices.Clone(l.records), isThird), kafkatest.ReadAll(t, p))
	require.NoError(t, p.Close())
	return dir
}
