package kafkatest_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

type settings = map[string]string

// logPair is a log of Kafka's and one of seglog's, with one clock and the same settings.
type logPair struct {
	t       *testing.T
	storage *kafkatest.Storage
	kafka   kafkatest.Log
	seglog  *partition.Partition
}

// batchSize is that of the batch that logPair.append writes.
const batchSize = 100

func newLogPair(t *testing.T, storage *kafkatest.Storage, config settings, policy retention.Policy) logPair {
	storage.Now = kafkatest.Epoch
	all := settings{"segment.bytes": strconv.Itoa(2 * batchSize)}
	maps.Copy(all, config)
	w := logPair{t: t, storage: storage, kafka: storage.Open(t, filepath.Join(t.TempDir(), "twin-0"), all)}
	t.Cleanup(w.kafka.Close)
	w.seglog = kafkatest.OpenLocal(t, t.TempDir(), partition.Options{
		Properties: all, Retention: policy, SyncInterval: time.Hour, Clock: func() time.Time { return storage.Now },
	})
	return w
}

func (w logPair) wait(d time.Duration) { w.storage.Now = w.storage.Now.Add(d) }

// append writes a batch for each duration, dated that far from the clock.
func (w logPair) append(fromNow ...time.Duration) {
	w.t.Helper()
	for _, d := range fromNow {
		w.appendBatch(partition.Record{Time: w.storage.Now.Add(d), Value: make([]byte, 32)})
	}
}

func (w logPair) appendBatch(records ...partition.Record) {
	w.t.Helper()
	require.NoError(w.t, w.kafka.Append(kafkatest.Batch{}, records...))
	_, err := w.seglog.Append(records...)
	require.NoError(w.t, err)
}

func (w logPair) retain() {
	w.t.Helper()
	w.kafka.Retain()
	_, err := w.seglog.Retain(w.t.Context())
	require.NoError(w.t, err)
}

func (w logPair) requireSegments(kafka, seglog []int64) {
	w.t.Helper()
	require.Equal(w.t, kafka, w.kafka.Segments(), "Kafka's segments")
	require.Equal(w.t, seglog, bases(w.seglog), "seglog's segments")
}

func bases(p *partition.Partition) (offsets []int64) {
	for _, s := range p.Segments() {
		offsets = append(offsets, s.BaseOffset)
	}
	return offsets
}

func TestTheSameSegmentsAreDropped(t *testing.T) {
	storage := kafkatest.StartStorage(t)
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			config, policy := settings{"segment.bytes": "3000", "retention.ms": strconv.Itoa(8000 + random.IntN(20_000))}, retention.Configured()
			if limit := 3000 + random.Int64N(12_000); seed%2 == 1 {
				config["retention.ms"], config["retention.bytes"], policy = "-1", strconv.FormatInt(limit, 10), retention.KeepBytes(limit)
			}
			w := newLogPair(t, storage, config, policy)
			for range 120 {
				w.wait(time.Duration(random.IntN(1500)) * time.Millisecond)
				w.appendBatch(kafkatest.Varied(random, storage.Now.Add(-3*time.Second), 1+random.IntN(5))...)
				w.retain()
				require.Equal(t, w.kafka.Segments(), bases(w.seglog))
			}
			require.Positive(t, w.seglog.StartOffset())
		})
	}

	t.Run("to the millisecond", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"retention.ms": "60000"}, nil)
		w.append(0, -time.Second)
		w.wait(time.Minute)
		w.append(0)
		w.retain()
		w.requireSegments([]int64{0, 2}, []int64{0, 2})
		w.wait(time.Millisecond)
		w.retain()
		w.requireSegments([]int64{2}, []int64{2})
	})
	t.Run("up to the first that stays", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"retention.ms": "60000"}, nil)
		w.append(-time.Hour, -time.Hour, 0, -time.Hour, -time.Hour, -time.Hour, 0)
		w.retain()
		w.requireSegments([]int64{2, 4, 6}, []int64{2, 4, 6})
	})
}

// Each case is a row of a table in docs/retention.md or docs/outgrowing.md.
func TestWhereSeglogDiffersFromKafka(t *testing.T) {
	storage := kafkatest.StartStorage(t)

	t.Run("a time in the future", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"retention.ms": "60000"}, nil)
		w.append(30*time.Minute, 0, 0, 0)
		w.wait(2 * time.Minute)
		w.append(0)
		w.retain()
		w.requireSegments([]int64{0, 2, 4}, []int64{4})
	})
	t.Run("retention.bytes", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"retention.bytes": "400"}, nil)
		w.append(0, 0, 0, 0, 0, 0, 0)
		w.retain()
		w.requireSegments([]int64{2, 4, 6}, []int64{4, 6}) // 500 bytes, and 300
	})
	t.Run("an expired segment behind one that goes for size", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"retention.bytes": "300", "retention.ms": "60000"}, nil)
		w.append(0, 0, -time.Hour, -time.Hour, 0)
		w.retain()
		w.requireSegments([]int64{4}, []int64{2, 4})
		w.retain()
		w.requireSegments([]int64{4}, []int64{4})
	})
	t.Run("the active segment", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"retention.ms": "60000"}, nil)
		w.append(0)
		w.wait(2 * time.Minute)
		w.retain()
		w.requireSegments([]int64{1}, []int64{0})
	})
	t.Run("segment.ms on a quiet log", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"segment.ms": "60000"}, nil)
		w.append(0)
		w.wait(2 * time.Minute)
		w.retain()
		w.requireSegments([]int64{0}, []int64{0, 1})
	})
	t.Run("segment.ms and record times", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"segment.ms": "60000"}, nil)
		w.append(-time.Hour, 0)
		w.requireSegments([]int64{0, 1}, []int64{0})
	})
	t.Run("LogAppendTime when the clock steps back", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"message.timestamp.type": "LogAppendTime"}, nil)
		w.append(0)
		w.wait(-time.Minute)
		w.append(0)
		require.Equal(t, kafkatest.Epoch.Add(-time.Minute), w.kafka.Records()[1].Time)
		require.Equal(t, kafkatest.Epoch.UnixMilli(), kafkatest.ReadAll(t, w.seglog)[1].Time.UnixMilli())
	})
	t.Run("message.timestamp.after.max.ms by default", func(t *testing.T) {
		w := newLogPair(t, storage, nil, nil)
		w.append(time.Hour)
		later := partition.Record{Time: storage.Now.Add(time.Hour + time.Millisecond)}
		require.ErrorContains(t, w.kafka.Append(kafkatest.Batch{}, later), "RecordValidationException")
		_, err := w.seglog.Append(later)
		require.NoError(t, err)
	})
	t.Run("max.message.bytes by default", func(t *testing.T) {
		w := newLogPair(t, storage, settings{"segment.bytes": "4194304"}, nil)
		large := partition.Record{Time: storage.Now, Value: make([]byte, 1<<20)}
		require.ErrorContains(t, w.kafka.Append(kafkatest.Batch{}, large), "RecordTooLargeException")
		_, err := w.seglog.Append(large)
		require.NoError(t, err)
	})
	t.Run("a batch larger than a segment", func(t *testing.T) {
		w := newLogPair(t, storage, nil, nil)
		large := partition.Record{Time: storage.Now, Value: make([]byte, 2*batchSize)}
		require.ErrorContains(t, w.kafka.Append(kafkatest.Batch{}, large), "RecordBatchTooLargeException")
		_, err := w.seglog.Append(large)
		require.NoError(t, err)
	})
}
