package peers

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

var errDuplicate, errConflict = errors.New("the token is known"), errors.New("the key has another version")

// eventStore makes durable appends.
type eventStore struct {
	// appendIf appends if the token is new and the key is at a version, which is 0 for a new key.
	// It returns the key's next version.
	appendIf func(key, value []byte, version int64, token string) (int64, error)
	count    func() int
}

// BenchmarkAppendIf has 64 writers make durable appends, each with a new token and a check of its
// key's version. Either every key is new, or each writer reuses one. None conflicts.
func BenchmarkAppendIf(b *testing.B) {
	for _, keys := range []string{"new", "reused"} {
		run := func(log string, open func(*testing.B) eventStore, isConditional bool) {
			b.Run("keys="+keys+"/log="+log, func(b *testing.B) {
				touchMemory(b)
				store := open(b)
				appendEvents(b, store, keys == "new")
				require.Equal(b, b.N, store.count())
				if isConditional {
					requireRefusals(b, store)
				}
			})
		}
		run("seglog", seglogEvents, true)
		run("seglog-append", plainEvents, false)
		run("jetstream", natsEvents, true)
	}
}

func appendEvents(b *testing.B, store eventStore, newKeys bool) {
	value := values(1, valueBytes)[0]
	shareAppends(b, 64, func(writer int) func(int) error {
		key, version := keyOf(nil, writer), int64(0)
		return func(n int) (err error) {
			if newKeys {
				key, version = keyOf(key, n), 0
			}
			version, err = store.appendIf(key, value, version, "request-"+strconv.Itoa(n))
			return err
		}
	})
}

// requireRefusals shows that both checks were on.
func requireRefusals(b *testing.B, store eventStore) {
	key := []byte("account.checked")
	version, err := store.appendIf(key, key, 0, "first")
	require.NoError(b, err)
	_, err = store.appendIf(key, key, version, "first")
	require.ErrorIs(b, err, errDuplicate)
	_, err = store.appendIf(key, key, 0, "second")
	require.ErrorIs(b, err, errConflict)
}

func openEvents(b *testing.B, indexed bool) (p *partition.Partition, count func() int) {
	p, err := partition.Open(b.TempDir(), partition.Options{SegmentBytes: segmentBytes, KeyIndex: indexed})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, p.Close()) })
	return p, func() int { return int(p.EndOffset()) }
}

func seglogEvents(b *testing.B) eventStore {
	p, count := openEvents(b, true)
	return eventStore{func(key, value []byte, version int64, token string) (int64, error) {
		condition := partition.Condition{Keys: [][]byte{key}, Since: version, Token: token}
		offset, duplicate, err := p.AppendIf(context.Background(), condition, partition.Record{Key: key, Value: value})
		switch {
		case duplicate:
			err = errDuplicate
		case errors.Is(err, partition.ErrConflict):
			err = errConflict
		}
		return offset + 1, err
	}, count}
}

// plainEvents is the baseline: Append on a log with no index, which checks nothing and stores no token.
func plainEvents(b *testing.B) eventStore {
	p, count := openEvents(b, false)
	return eventStore{func(key, value []byte, _ int64, _ string) (int64, error) {
		return p.Append(partition.Record{Key: key, Value: value})
	}, count}
}

// natsEvents remembers a token for two minutes, which is the default.
func natsEvents(b *testing.B) eventStore {
	s := openNATS(b, b.TempDir(), true)
	b.Cleanup(s.close)
	return eventStore{func(key, value []byte, version int64, token string) (int64, error) {
		ack, err := s.client.Publish(b.Context(), string(key), value, jetstream.WithMsgID(token), jetstream.WithExpectLastSequencePerSubject(uint64(version)))
		switch {
		case isNATSConflict(err):
			return 0, errConflict
		case err != nil:
			return 0, err
		case ack.Duplicate:
			return 0, errDuplicate
		}
		return int64(ack.Sequence), nil
	}, func() int { return s.count(b) }}
}
