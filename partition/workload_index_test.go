package partition_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// A keyed seed that also has the bit indexedSeed has a workload with the key index on.
const indexedSeed = 1 << 22

// indexedSteps is what such a workload chooses from. Each reopen writes a file of the index.
var indexedSteps = append(slices.Clone(keyedSteps), []step{
	{"append if", (*workload).appendIf}, {"append if", (*workload).appendIf}, {"append if", (*workload).appendIf},
	{"append if", (*workload).appendIf}, {"append if", (*workload).appendIf},
	{"index", (*workload).alterIndex},
	{"reopen", (*workload).reopen}, {"reopen", (*workload).reopen},
	{"reset", (*workload).reset},
}...)

func (w *workload) keyedChoices() []step {
	if w.opts.KeyIndex {
		return indexedSteps
	}
	return keyedSteps
}

func (w *workload) alterIndex() error {
	if w.model.overrides["key.index"] == "" && w.choose(2) == 0 {
		w.model.overrides["key.index"] = "false"
		return w.p.Alter(map[string]string{"key.index": "false"})
	}
	delete(w.model.overrides, "key.index")
	return w.p.Alter(nil, "key.index")
}

func tokenOf(r Record) string {
	if i := slices.IndexFunc(r.Headers, func(h partition.Header) bool { return h.Key == "seglog.token" }); i >= 0 {
		return string(r.Headers[i].Value)
	}
	return ""
}

func (m *model) recordsOf(key []byte) []Record {
	return slices.DeleteFunc(m.between(m.start, m.end), func(r Record) bool { return r.Key == nil || !bytes.Equal(r.Key, key) })
}

func (w *workload) appendIf() error {
	given, stored := w.someBatch()
	key := append([]byte{}, w.someKey()...)
	c := partition.Condition{Keys: [][]byte{key}, Since: max(w.someOffset(), w.someOffset()), Token: []string{"", "a", "b", "c"}[w.choose(4)]}
	live, history := w.model.between(w.model.start, w.model.end), w.model.recordsOf(key)
	original := slices.IndexFunc(live, func(r Record) bool { return c.Token != "" && tokenOf(r) == c.Token })
	var refusal error
	want := w.model.end
	switch {
	case w.model.overrides["key.index"] == "false":
		refusal = partition.ErrSetting
	case original >= 0:
		want = live[original].Offset
	case len(history) > 0 && history[len(history)-1].Offset >= c.Since:
		refusal = partition.ErrConflict
	default:
		if c.Token != "" {
			stored[0].Headers = append(slices.Clip(stored[0].Headers), partition.Header{Key: "seglog.token", Value: []byte(c.Token)})
		}
		w.model.append(stored)
	}
	first, duplicate, err := w.p.AppendIf(context.Background(), c, given...)
	if refusal != nil {
		return expect(err, refusal)
	}
	if err == nil && (first != want || duplicate != (original >= 0)) {
		return fmt.Errorf("AppendIf returned %d and %t; want %d", first, duplicate, want)
	}
	return w.appended(err)
}

// checkKeys checks Last and RecordsOf for the keys of the records near an offset, and for one that may be absent.
func (m *model) checkKeys(p *partition.Partition, offset int64) error {
	keys := [][]byte{[]byte("a")}
	for _, r := range m.between(offset-1, offset+1) {
		keys = append(keys, append([]byte{}, r.Key...))
	}
	for _, key := range keys {
		var got []Record
		for r, err := range p.RecordsOf(context.Background(), key, partition.Earliest) {
			if err != nil {
				return fmt.Errorf("RecordsOf(%q): %w", key, err)
			}
			got = append(got, r)
		}
		want := m.recordsOf(key)
		if !slices.EqualFunc(got, want, sameRecord) {
			return fmt.Errorf("RecordsOf(%q) yields %d records; want %d others", key, len(got), len(want))
		}
		last, err := p.Last(context.Background(), key)
		if len(want) == 0 {
			err = expect(err, partition.ErrNotFound)
		} else if err == nil && !sameRecord(last, want[len(want)-1]) {
			err = errors.New("another record")
		}
		if err != nil {
			return fmt.Errorf("Last(%q): %w", key, err)
		}
	}
	return nil
}

// checkIndexIsExact checks that each file of the key index has just the entries of the records in its range.
func (m *model) checkIndexIsExact(dir string) error {
	all, err := vfs.At(dir).List()
	for _, name := range all {
		if !strings.HasSuffix(name, ".keys") {
			continue
		}
		var header struct {
			_                 [64]byte
			From, To, Entries int64
		}
		data, _ := vfs.At(dir).Join(name).ReadFile() // a failure leaves too little to decode
		if _, err := binary.Decode(data, binary.BigEndian, &header); err != nil {
			return err
		}
		var want int64
		for _, r := range m.between(max(m.start, header.From), header.To) {
			for _, isIndexed := range []bool{r.Key != nil, tokenOf(r) != ""} {
				if isIndexed {
					want++
				}
			}
		}
		if header.Entries != want {
			return fmt.Errorf("%s has %d entries for [%d, %d); want %d", name, header.Entries, header.From, header.To, want)
		}
	}
	return err
}

// TestIndexedCrash is TestCrash with the key index, without a store and with one.
func TestIndexedCrash(t *testing.T) {
	t.Parallel()
	const first = keyedSeed + indexedSeed
	for name, s := range map[string]*crashSweep{
		"local":  {sample: []uint64{first + 1}, nextSeed: first},
		"tiered": {sample: []uint64{first + tieredSeed + 2}, nextSeed: first + tieredSeed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.wantStates = wantedCrashStates() / 3
			s.run(t, []string{"append if", "reopen", "recovery"})
		})
	}
}

func TestIndexedModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(sweep.Size(10, 200)) {
		require.NoError(t, checkKeyedModel(keyedSeed+indexedSeed+seed%2*tieredSeed+seed), "seed %d", seed)
	}
}

// TestEveryOperationFailsWithTheIndex is TestEveryOperationFails for the steps that use or change the key index.
func TestEveryOperationFailsWithTheIndex(t *testing.T) {
	t.Parallel()
	tested := []step{{"append if", (*workload).appendIf}, {"reopen", (*workload).reopen}, {"index", (*workload).alterIndex}, {"erase", (*workload).erase}}
	for seed := range uint64(sweep.Size(1, 3)) {
		for _, s := range tested {
			t.Run(fmt.Sprint(s.name, " ", seed), func(t *testing.T) {
				t.Parallel()
				failEachOperation(t, keyedSeed+indexedSeed+seed, s)
			})
		}
	}
}
