package partition_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/partition"
)

// model is what a partition should hold, as plain slices.
type model struct {
	records       []Record // from offset 0, except those that Repair discarded
	removable     []Record // what the last step may have removed, if that compacts or erases
	batchEnds     []int64
	start, end    int64
	synced        int64 // what must survive a power cut
	recoveryPoint int64 // damage below this offset must not be taken for a torn tail
	cursors       map[string]int64
	overrides     map[string]string
	backups       map[string]*model
	quarantined   map[string][]byte // the files in which Repair saved damaged bytes
}

func newModel() *model {
	return &model{
		batchEnds: []int64{0}, cursors: map[string]int64{}, overrides: map[string]string{},
		backups: map[string]*model{}, quarantined: map[string][]byte{},
	}
}

func (m *model) clone() *model {
	c := *m
	c.records, c.batchEnds = slices.Clone(m.records), slices.Clone(m.batchEnds)
	c.cursors, c.overrides, c.backups = maps.Clone(m.cursors), maps.Clone(m.overrides), maps.Clone(m.backups)
	c.quarantined = maps.Clone(m.quarantined)
	return &c
}

func (m *model) append(batch []Record) {
	for _, r := range batch {
		r.Offset = m.end
		m.records, m.end = append(m.records, r), m.end+1
	}
	m.batchEnds = append(m.batchEnds, m.end)
}

// syncAll records that the whole log is durable, and that a checkpoint says so.
func (m *model) syncAll() { m.synced, m.recoveryPoint = m.end, m.end }

func (m *model) truncate(offset int64) {
	m.records = slices.DeleteFunc(m.records, func(r Record) bool { return r.Offset >= offset })
	m.batchEnds = append(slices.DeleteFunc(m.batchEnds, func(end int64) bool { return end >= offset }), offset)
	m.end, m.synced, m.recoveryPoint = offset, min(m.synced, offset), min(m.recoveryPoint, offset)
	for name, at := range m.cursors {
		m.cursors[name] = min(at, offset)
	}
}

func (m *model) reset(offset int64) {
	m.truncate(offset)
	m.records, m.batchEnds, m.start = nil, []int64{offset}, offset
	m.syncAll()
}

func (m *model) between(from, to int64) []Record {
	return slices.DeleteFunc(slices.Clone(m.records), func(r Record) bool { return r.Offset < from || r.Offset >= to })
}

// checkState checks p against the model, in which the log may end at any batch from lowestEnd on.
func (m *model) checkState(p *partition.Partition, lowestEnd int64) error {
	start, end := p.StartOffset(), p.EndOffset()
	if start != m.start || end < lowestEnd || !slices.Contains(m.batchEnds, end) {
		return fmt.Errorf("the log is [%d, %d); want it from %d to one of %v, and at least %d", start, end, m.start, m.batchEnds, lowestEnd)
	}
	got, err := collect(p, partition.Earliest)
	if want := m.between(start, end); err != nil || !slices.EqualFunc(got, want, sameRecord) {
		return errors.Join(err, fmt.Errorf("the %d records of [%d, %d) are not the %d appended", len(got), start, end, len(want)))
	}
	cursors, err := p.Cursors()
	offsets := map[string]int64{}
	for _, c := range cursors {
		offsets[c.Name] = c.Offset
	}
	if err != nil || !maps.Equal(offsets, m.cursors) {
		return errors.Join(err, fmt.Errorf("the cursors are %v; want %v", offsets, m.cursors))
	}
	overrides := map[string]string{}
	for _, s := range p.Settings() {
		if s.Source == partition.SourceOverride {
			overrides[s.Name] = s.Value
		}
	}
	if !maps.Equal(overrides, m.overrides) {
		return fmt.Errorf("the overrides are %v; want %v", overrides, m.overrides)
	}
	return nil
}

// checkLookups checks a look-up by offset, a backward read, a read of batches and look-ups by time and by key against a linear scan.
func (m *model) checkLookups(p *partition.Partition, offset int64, at time.Time) error {
	got, err := p.Get(context.Background(), offset)
	switch want := m.between(offset, offset+1); {
	case offset < m.start || offset >= m.end:
		err = expect(err, partition.ErrOutOfRange)
	case len(want) == 0:
		err = expect(err, partition.ErrNotFound)
	case err == nil && !sameRecord(got, want[0]):
		err = errors.New("another record")
	}
	if err != nil {
		return fmt.Errorf("Get(%d): %w", offset, err)
	}
	if offset >= m.start {
		got, err := collectBackward(p, offset)
		if err != nil || !slices.EqualFunc(got, m.between(m.start, offset+1), sameRecord) {
			return errors.Join(err, fmt.Errorf("Backward(%d) yields %d other records", offset, len(got)))
		}
		got, err = collectBatches(p, offset, int(offset%4)*300)
		if err != nil || !slices.EqualFunc(got, m.between(offset, m.end), sameRecord) {
			return errors.Join(err, fmt.Errorf("ReadBatches(%d) returns %d other records", offset, len(got)))
		}
	}
	want, live := m.end, m.between(m.start, m.end)
	if i := slices.IndexFunc(live, func(r Record) bool { return !r.Time.Before(at) }); i >= 0 {
		want = live[i].Offset
	}
	if found, err := p.OffsetAt(context.Background(), at); err != nil || found != want {
		return errors.Join(err, fmt.Errorf("OffsetAt(%v) is %d; want %d", at, found, want))
	}
	return m.checkKeys(p, offset)
}

func expect(err, want error) error {
	if errors.Is(err, want) {
		return nil
	}
	return errors.Join(fmt.Errorf("want %w", want), err)
}

// checkProperty is rapid.Check, with 10 cases in place of rapid's 100 unless this is a
// full sweep or the command line has -rapid.checks.
func checkProperty(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	sampleRapidChecks()
	rapid.Check(t, property)
}

var sampleRapidChecks = sync.OnceFunc(func() {
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid.checks" })
	if !given && !sweep.Full() {
		_ = flag.Set("rapid.checks", "10")
	}
})

// TestModel runs random steps on real files, and checks the writer and a read-only partition after each.
func TestModel(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		t.Parallel()
		checkProperty(t, func(rt *rapid.T) { checkModel(rt, t.TempDir(), opts) })
	})
}

func checkModel(rt *rapid.T, root string, opts Options) {
	w := newWorkload(root, opts, func(n int) int { return rapid.IntRange(0, n-1).Draw(rt, "choice") })
	require.NoError(rt, w.open())
	defer func() { _ = w.p.Close() }()
	watcher, err := partition.Open(w.dir, Options{ReadOnly: true})
	require.NoError(rt, err)
	defer func() { require.NoError(rt, watcher.Close()) }()

	actions := map[string]func(*rapid.T){"": func(rt *rapid.T) {
		offset, at := w.model.end+1-int64(w.choose(int(min(w.model.end, w.model.end-w.model.start+20))+3)), w.someTime()
		for _, p := range []*partition.Partition{w.p, watcher} {
			require.NoError(rt, w.model.checkState(p, w.model.end))
			require.NoError(rt, w.model.checkLookups(p, offset, at))
		}
	}}
	for i, s := range steps {
		actions[fmt.Sprint(i, " ", s.name)] = func(rt *rapid.T) { require.NoError(rt, s.run(w)) }
	}
	rt.Repeat(actions)

	_, err = partition.Verify(context.Background(), w.dir, partition.VerifyOptions{})
	require.NoError(rt, err)
	require.NoError(rt, w.model.checkBackups(w.root, false))
}
