package kafka_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/partition"
)

func openCompacted(t *testing.T) *partition.Partition {
	return open(t, partition.Options{SyncInterval: time.Hour, Properties: map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "1h"}})
}

// put appends each "key=value" as a batch. A key alone is a tombstone.
func put(t *testing.T, p *partition.Partition, pairs ...string) {
	t.Helper()
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		r := Record{Key: []byte(key)}
		if hasValue {
			r.Value = []byte(value)
		}
		_, err := p.Append(r)
		require.NoError(t, err)
	}
}

// pairsOf is the inverse of put.
func pairsOf(records []Record) (pairs []string) {
	for _, r := range records {
		pair := string(r.Key)
		if r.Value != nil {
			pair += "=" + string(r.Value)
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

func compact(t *testing.T, p *partition.Partition) (removed int64) {
	t.Helper()
	result, err := p.Compact(t.Context())
	require.NoError(t, err)
	return result.RemovedRecords
}

func erase(t *testing.T, p *partition.Partition, key string) {
	t.Helper()
	_, err := p.Erase(t.Context(), func(r Record) bool { return string(r.Key) == key })
	require.NoError(t, err)
}

func TestForwardingCarriesOnThroughACompactionAndAnErasure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), openCompacted(t)
		stop := start(t, f.client, p, kafka.Options{OnMissed: func(_ int, r partition.Range) { t.Errorf("missed %v", r) }})
		put(t, p, "a=1", "b=1", "a=2")
		time.Sleep(time.Minute)
		require.EqualValues(t, 1, compact(t, p))
		put(t, p, "b", "c=")
		time.Sleep(time.Minute)
		erase(t, p, "c")
		put(t, p, "a=3")
		time.Sleep(time.Minute)
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, []string{"a=1", "b=1", "a=2", "b", "c=", "a=3"}, pairsOf(f.records(0)))
		require.Equal(t, p.EndOffset(), cursor(t, p))
	})
}

func TestOffsetsWithoutRecordsArePassedAndNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), openCompacted(t)
		put(t, p, "a=1", "b=1", "a=2", "secret=1")
		compact(t, p)
		erase(t, p, "secret")
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
		require.Equal(t, p.EndOffset(), cursor(t, p))

		put(t, p, "secret=2")
		erase(t, p, "secret")
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
		require.Equal(t, p.EndOffset(), cursor(t, p))
		require.Equal(t, []string{"b=1", "a=2"}, pairsOf(f.records(0)))
	})
}

func TestATombstoneStaysUntilItIsForwarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), openCompacted(t)
		put(t, p, "a=1")
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))

		outage := f.failProduce(kerr.NotEnoughReplicas, -1)
		put(t, p, "a")
		stop := start(t, f.client, p, kafka.Options{})
		require.EqualValues(t, 1, compact(t, p))
		time.Sleep(2 * time.Hour)
		require.Zero(t, compact(t, p))
		require.Equal(t, context.Canceled, stop())

		outage.Remove()
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
		require.Equal(t, []string{"a=1", "a"}, pairsOf(f.records(0)))
		require.EqualValues(t, 1, compact(t, p))
	})
}
