package partition_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
)

func since(offset int64, keys ...string) (c partition.Condition) {
	for _, key := range keys {
		c.Keys = append(c.Keys, []byte(key))
	}
	c.Since = offset
	return c
}

func requireAppendIf(t *testing.T, p *partition.Partition, c partition.Condition, wantFirst int64, wantDuplicate bool) {
	t.Helper()
	first, duplicate, err := p.AppendIf(t.Context(), c, Record{Key: []byte("a")}, Record{Key: []byte("z")})
	require.NoError(t, err)
	require.Equal(t, []any{wantFirst, wantDuplicate}, []any{first, duplicate})
}

func TestAppendIf(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		dir := sim.New().Use(t).Path("log")
		p := open(t, dir, withIndex(opts))
		c := since(0, "a", "b", "a")
		c.Token = "z" // a token is not a key
		putKeys(t, p, "z")
		requireAppendIf(t, p, c, 1, false)
		putKeys(t, p, "a")
		for range 2 {
			requireAppendIf(t, p, c, 1, true)
			_, _, err := p.AppendIf(t.Context(), since(1, "b", "a"), Record{})
			require.ErrorIs(t, err, partition.ErrConflict)
			require.Equal(t, partition.KeyConflictError{Key: []byte("a"), Offset: 3, Since: 1}, *requireAs[*partition.KeyConflictError](t, err))
			p = reopen(t, p, dir, withIndex(opts))
		}
		requireAppendIf(t, p, since(4, "a"), 4, false)
		end, _, err := p.AppendIf(t.Context(), since(5, "a"))
		require.NoError(t, err)
		require.Equal(t, int64(6), end)

		records := readAll(t, p)
		require.Equal(t, []partition.Header{{Key: "seglog.token", Value: []byte("z")}}, records[1].Headers)
		require.Empty(t, records[2].Headers)

		require.NoError(t, p.DeleteBefore(2)) // the token goes with its record
		requireAppendIf(t, p, partition.Condition{Token: "z"}, 6, false)
		require.NoError(t, p.TruncateFrom(5))
		requireAppendIf(t, p, partition.Condition{Token: "z"}, 5, false)
	})
}

func TestSinceEarliestDemandsThatTheKeysAreNew(t *testing.T) {
	p := open(t, sim.New().Use(t).Path("log"), Options{KeyIndex: true})
	requireAppendIf(t, p, since(partition.Earliest, "a"), 0, false)
	_, _, err := p.AppendIf(t.Context(), since(partition.Earliest, "a"), Record{})
	require.ErrorIs(t, err, partition.ErrConflict)
}

func TestAppendIfStoresNoTokenButTheConditions(t *testing.T) {
	p := open(t, sim.New().Use(t).Path("log"), Options{KeyIndex: true})
	token := func(text string) partition.Header { return partition.Header{Key: "seglog.token", Value: []byte(text)} }
	other := partition.Header{Key: "other", Value: []byte("kept")}
	carrier := func() Record { return Record{Headers: []partition.Header{token("old"), other}} }
	given := []Record{carrier(), carrier()}
	for _, c := range []partition.Condition{{Token: "new"}, {}} {
		_, _, err := p.AppendIf(t.Context(), c, given...)
		require.NoError(t, err)
		require.Equal(t, []Record{carrier(), carrier()}, given)
	}
	var stored [][]partition.Header
	for _, r := range readAll(t, p) {
		stored = append(stored, r.Headers)
	}
	require.Equal(t, [][]partition.Header{{other, token("new")}, {other}, {other}, {other}}, stored)
	requireAppendIf(t, p, partition.Condition{Token: "new"}, 0, true)
	requireAppendIf(t, p, partition.Condition{Token: "old"}, 4, false)
}

func TestAppendIfRefusesBadArguments(t *testing.T) {
	dir := sim.New().Use(t).Path("log")
	p := open(t, dir, Options{KeyIndex: true})
	one, carrier := []Record{{}}, Record{Headers: []partition.Header{{Key: "seglog.token", Value: []byte("copied")}}}
	for name, c := range map[string]struct {
		condition partition.Condition
		records   []Record
		want      error
	}{
		"nil key":            {partition.Condition{Keys: [][]byte{nil}}, one, fs.ErrInvalid},
		"negative Since":     {since(-1, "a"), one, partition.ErrOutOfRange},
		"Since past the end": {since(1, "a"), one, partition.ErrOutOfRange},
		"token, no records":  {partition.Condition{Token: "t"}, nil, fs.ErrInvalid},
		"long token":         {partition.Condition{Token: strings.Repeat("t", 1025)}, one, fs.ErrInvalid},
	} {
		_, _, err := p.AppendIf(t.Context(), c.condition, c.records...)
		require.ErrorIs(t, err, c.want, name)
	}
	require.Zero(t, p.EndOffset())

	_, err := p.Append(carrier)
	require.NoError(t, err)
	requireAppendIf(t, p, partition.Condition{Token: "copied"}, 0, true)

	headers := make([]partition.Header, 1, 2)
	given := []Record{{Headers: headers}}
	_, _, err = p.AppendIf(t.Context(), partition.Condition{Token: strings.Repeat("t", 1024)}, given...)
	require.NoError(t, err)
	require.Len(t, given[0].Headers, 1)
	require.Zero(t, headers[:2][1], "the caller's memory was changed")

	_, _, err = open(t, dir, Options{ReadOnly: true}).AppendIf(t.Context(), partition.Condition{}, one...)
	require.ErrorIs(t, err, partition.ErrReadOnly)
	p = reopen(t, p, dir, Options{})
	_, _, err = p.AppendIf(t.Context(), partition.Condition{}, one...)
	require.ErrorIs(t, err, partition.ErrSetting)
	require.ErrorContains(t, err, "Options.KeyIndex")
}

func TestAppendIfSeesWhatIsNotYetDurable(t *testing.T) {
	for _, codec := range []string{"uncompressed", "gzip"} {
		synctest.Test(t, func(t *testing.T) {
			disk := partitiontest.NewDisk(t)
			p := open(t, disk.Path("log"), Options{KeyIndex: true, Properties: map[string]string{"compression.type": codec}})
			putKeys(t, p, "first")
			resume := disk.StallSyncs()
			p.AppendAsync(t.Context(), Record{Key: []byte("written")})
			synctest.Wait()
			p.AppendAsync(t.Context(), Record{Key: []byte("queued")})
			results := map[string]<-chan error{}
			for _, key := range []string{"written", "queued", "free"} {
				results[key] = background(func() error {
					_, _, err := p.AppendIf(t.Context(), since(0, key), Record{})
					return err
				})
			}
			synctest.Wait()
			resume()
			require.Equal(t, int64(1), requireAs[*partition.KeyConflictError](t, <-results["written"]).Offset)
			require.Equal(t, int64(2), requireAs[*partition.KeyConflictError](t, <-results["queued"]).Offset)
			require.NoError(t, <-results["free"])
		})
	}
}

func TestTokenMakesARetrySafe(t *testing.T) {
	c := since(0, "a")
	c.Token = "request"
	try := func(ctx context.Context, p *partition.Partition) error {
		_, _, err := p.AppendIf(ctx, c, Record{Key: []byte("a")}, Record{Key: []byte("z")})
		return err
	}
	test := func(name string, f func(t *testing.T, disk *partitiontest.Disk, p *partition.Partition)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := partitiontest.NewDisk(t)
				f(t, disk, open(t, disk.Path("log"), Options{KeyIndex: true}))
			})
		})
	}
	test("after a timeout", func(t *testing.T, disk *partitiontest.Disk, p *partition.Partition) {
		resume := disk.StallSyncs()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, try(ctx, p), partition.ErrUnknownOutcome)
		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, context.DeadlineExceeded, try(ctx, p), "the second was never written")

		retry := background(func() error { return try(t.Context(), p) })
		synctest.Wait()
		require.Empty(t, retry, "the original is not durable")
		resume()
		require.NoError(t, <-retry)
		require.Equal(t, int64(2), p.EndOffset())
	})
	test("after a power cut", func(t *testing.T, disk *partitiontest.Disk, p *partition.Partition) {
		require.NoError(t, try(t.Context(), p))
		disk.PowerCut()
		requireAppendIf(t, open(t, disk.Path("log"), Options{KeyIndex: true}), c, 0, true)
	})
	test("after a failed sync", func(t *testing.T, disk *partitiontest.Disk, p *partition.Partition) {
		disk.FailSyncs(syscall.EIO)
		require.ErrorIs(t, try(t.Context(), p), partition.ErrUnknownOutcome)
		require.ErrorIs(t, try(t.Context(), p), partition.ErrFailed)
		disk.FailSyncs(nil)
		require.ErrorIs(t, p.Close(), partition.ErrUnknownOutcome)
		p = open(t, disk.Path("log"), Options{KeyIndex: true})
		requireAppendIf(t, p, c, 0, p.EndOffset() > 0)
		require.Equal(t, int64(2), p.EndOffset())
	})
}

func TestAppendIfReturnsWhileAReadHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), Options{KeyIndex: true})
		putKeys(t, p, "a")
		resumed := make(chan struct{})
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Read {
				<-resumed
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err := p.AppendIf(ctx, since(0, "b"), Record{})
		require.Equal(t, context.DeadlineExceeded, err)
		close(resumed)
		synctest.Wait()
		require.Equal(t, int64(1), p.EndOffset())
	})
}

// keyCall is a call of Last, Append or AppendIf on one key, and keyResult what it returned.
type (
	keyCall struct {
		method, key, token string
		since              int64
	}
	keyResult struct {
		offset              int64 // of the record that was found, written or in the way; or -1
		duplicate, conflict bool
	}
	keyState struct {
		newest int64
		tokens string // each as " token=offset "
	}
)

var keyRegister = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(keyCall).key
			byKey[key] = append(byKey[key], op)
		}
		for _, ops := range byKey {
			parts = append(parts, ops)
		}
		return parts
	},
	Init: func() any { return keyState{newest: -1} },
	Step: func(state, input, output any) (bool, any) {
		s, call, result := state.(keyState), input.(keyCall), output.(keyResult)
		note := fmt.Sprintf(" %s=%d ", call.token, result.offset)
		switch {
		case call.method == "Last":
			return result.offset == s.newest, s
		case call.token != "" && strings.Contains(s.tokens, " "+call.token+"="):
			return result.duplicate && strings.Contains(s.tokens, note), s
		case call.method == "AppendIf" && s.newest >= call.since:
			return result.conflict && result.offset == s.newest, s
		}
		return !result.duplicate && !result.conflict && result.offset > s.newest, keyState{result.offset, s.tokens + note}
	},
}

func (c keyCall) run(ctx context.Context, p *partition.Partition) (result keyResult, err error) {
	record := Record{Key: []byte(c.key)}
	switch c.method {
	case "Last":
		if record, err = p.Last(ctx, record.Key); errors.Is(err, partition.ErrNotFound) {
			return keyResult{offset: -1}, nil
		}
		result.offset = record.Offset
	case "Append":
		result.offset, err = p.Append(record)
	default:
		condition := partition.Condition{Keys: [][]byte{record.Key}, Since: c.since, Token: c.token}
		result.offset, result.duplicate, err = p.AppendIf(ctx, condition, record)
		if conflict, ok := errors.AsType[*partition.KeyConflictError](err); ok {
			return keyResult{offset: conflict.Offset, conflict: true}, nil
		}
	}
	return result, err
}

func TestAppendIfAndLastAreLinearizable(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		store := newStore(t) // with a store, each retention run writes a file of the index
		opts.KeyIndex, opts.SegmentBytes, opts.Tier = true, 4000, store
		p := open(t, store.disk.Path("log"), opts)
		var now atomic.Int64
		histories := make([][]porcupine.Operation, 8)
		var clients sync.WaitGroup
		for client := range histories {
			clients.Go(func() {
				random, seen := rand.New(rand.NewPCG(1, uint64(client))), map[string]int64{}
				ctx := []context.Context{t.Context(), context.Background()}[client%2]
				for i := range 400 {
					call := keyCall{method: []string{"Last", "Last", "Append", "AppendIf", "AppendIf", "AppendIf"}[random.IntN(6)], key: fmt.Sprint(random.IntN(3))}
					call.since = seen[call.key]
					if call.method == "AppendIf" && random.IntN(2) == 0 {
						call.token = fmt.Sprint(call.key, "/", i/4)
					}
					began := now.Add(1)
					result, err := call.run(ctx, p)
					histories[client] = append(histories[client], porcupine.Operation{Input: call, Call: began, Output: result, Return: now.Add(1)})
					seen[call.key] = result.offset + 1
					if err == nil && client == 0 && i%20 == 0 {
						_, err = p.Retain(ctx)
					}
					assert.NoError(t, err)
				}
			})
		}
		clients.Wait()
		var history []porcupine.Operation
		for _, ops := range histories {
			history = append(history, ops...)
		}
		require.True(t, porcupine.CheckOperations(keyRegister, history))
	})
}
