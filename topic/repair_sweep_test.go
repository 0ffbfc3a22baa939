package topic_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

const sweptPartitions = 3

// history is a topic that was grown from two partitions to three and altered, with what it
// acknowledged and what its files held at earlier times.
type history struct {
	withTier bool
	files    fixture.Files
	earlier  []fixture.Files // oldest first
	records  [sweptPartitions][]string
	ids      [sweptPartitions]string
	// firstEnd is where each partition ends in the oldest files that have it.
	firstEnd [sweptPartitions]int64
}

const committed = 2 // the group's position in every partition

func (h *history) options(t *testing.T, disk *sim.Disk) topic.Options {
	if !h.withTier {
		return topic.Options{Defaults: partition.Options{SegmentBytes: 14}}
	}
	opts := tiered(t, disk)
	opts.Defaults.Properties["local.retention.bytes"] = "150" // one sealed segment, and the active one
	return opts
}

func newHistory(t *testing.T, withTier bool) *history {
	h, disk := &history{withTier: withTier}, sim.New().Use(t)
	stage := func(change func(*topic.Topic), each int) {
		d := open(t, disk, h.options(t, disk))
		tp := must(d.Ensure("orders", topic.Config{Partitioner: topic.Jump()}))(t)
		change(tp)
		for n, p := range tp.Partitions() {
			for len(h.records[n]) < each {
				key := fmt.Sprint(n, ":", len(h.records[n]))
				must(tp.AppendTo(n, keyed(key)))(t)
				h.records[n] = append(h.records[n], key)
			}
			require.NoError(t, p.CommitCursor("billing", int64(each-1)))
			h.ids[n], h.firstEnd[n] = p.ID(), cmp.Or(h.firstEnd[n], p.EndOffset())
		}
		must(d.Retain(t.Context()))(t)
		require.NoError(t, d.Close())
		h.files = fixture.Read(t, disk.Path())
		h.earlier = append(h.earlier, h.files)
	}
	stage(func(tp *topic.Topic) { must(tp.Grow(2, topic.GrowOptions{}))(t) }, 1)
	stage(func(tp *topic.Topic) { must(tp.Grow(3, topic.GrowOptions{MoveKeys: true}))(t) }, 2)
	stage(func(tp *topic.Topic) { require.NoError(t, tp.Alter(map[string]string{"retention.ms": "-1"})) }, committed+1)
	for n := range sweptPartitions {
		h.files[fmt.Sprintf("data/orders-%d/seglog.lock", n)] = ""
	}
	return h
}

// fault is one kind of damage to a file, or to every file of a directory.
type fault struct{ kind, target string }

var damages = map[string]func(data string) string{
	"zeroed":    func(data string) string { return strings.Repeat("\x00", len(data)) },
	"shortened": func(data string) string { return data[:len(strings.TrimRight(data, "\x00"))/128] },
	"flipped": func(data string) string {
		at := min(len(data)-1, 66) // in a side file's payload, and in a batch's record
		return data[:at] + string([]byte{data[at] ^ 1}) + data[at+1:]
	},
}

func (f fault) covers(name string) bool { return name == f.target || path.Dir(name) == f.target }

func (h *history) apply(f fault, files fixture.Files) {
	switch f.kind {
	case "deleted":
		maps.DeleteFunc(files, func(name, _ string) bool { return f.covers(name) })
	case "older":
		for _, old := range h.earlier {
			if old = maps.Clone(old); slices.ContainsFunc(slices.Collect(maps.Keys(old)), f.covers) {
				maps.DeleteFunc(files, func(name, _ string) bool { return f.covers(name) })
				maps.DeleteFunc(old, func(name, _ string) bool { return !f.covers(name) })
				maps.Copy(files, old)
				return
			}
		}
	default:
		for name, data := range files {
			if f.covers(name) && data != "" {
				files[name] = damages[f.kind](data)
			}
		}
	}
}

// faults returns those that change anything in the topic's own files, in a partition's whole
// directory, or in one file of each kind in the last partition.
func (h *history) faults() (all []fault) {
	targets := []string{topicFile}
	for n := range sweptPartitions {
		targets = append(targets, fmt.Sprint("data/orders-", n), fmt.Sprintf("data/orders-%d/seglog.topic-copy", n))
	}
	byKind := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(h.files)) {
		if strings.HasPrefix(name, "data/orders-2/") && path.Ext(name) != ".topic-copy" {
			if path.Ext(name) == ".log" {
				byKind["sealed"] = byKind[".log"]
			}
			byKind[path.Ext(name)] = name
		}
	}
	for _, target := range append(targets, slices.Sorted(maps.Values(byKind))...) {
		for _, kind := range []string{"deleted", "zeroed", "shortened", "flipped", "older"} {
			files := maps.Clone(h.files)
			if h.apply(fault{kind, target}, files); !maps.Equal(files, h.files) {
				all = append(all, fault{kind, target})
			}
		}
	}
	return all
}

func TestRepairUnderEveryPairOfFaults(t *testing.T) {
	for name, withTier := range map[string]bool{"local": false, "tiered": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, chance := newHistory(t, withTier), rand.New(rand.NewPCG(1, 1))
			all := h.faults()
			var cases [][]fault
			for i, first := range all {
				cases = append(cases, []fault{first})
				for _, second := range all[:i] {
					if first.target != second.target {
						cases = append(cases, []fault{second, first})
					}
				}
			}
			chance.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
			cases = cases[:sweep.Size(40, len(cases))]
			for range sweep.Size(10, 500) {
				i := chance.Perm(len(all))
				cases = append(cases, []fault{all[i[0]], all[i[1]], all[i[2]]})
			}
			t.Logf("%d faults, %d cases", len(all), len(cases))
			for _, faults := range cases {
				t.Run(strings.ReplaceAll(fmt.Sprint(faults), "/", "|"), func(t *testing.T) { h.check(t, faults) })
			}
		})
	}
}

func (h *history) check(t *testing.T, faults []fault) {
	files, disk := maps.Clone(h.files), sim.New().Use(t)
	for _, f := range faults {
		h.apply(f, files)
	}
	files.Write(t, disk.Path())
	opts := h.options(t, disk)

	reader := open(t, disk, topic.Options{Defaults: partition.Options{ReadOnly: true}})
	if tp, err := reader.Topic("orders"); err == nil {
		requireSameShape(t, tp)
	} else {
		require.ErrorContains(t, err, "Repair")
	}
	require.NoError(t, reader.Close())

	asked, repairOpts := false, withStore(opts.Defaults.Tier)
	report, err := repair(t, disk, repairOpts)
	if err != nil && strings.Contains(err.Error(), "--partitions") {
		asked, repairOpts.Partitions, repairOpts.Partitioner = true, sweptPartitions, "jump"
		report, err = repair(t, disk, repairOpts)
	}
	if err != nil && strings.Contains(err.Error(), "move its directory away") {
		for _, p := range report.Partitions {
			if p.Err != nil && strings.Contains(p.Err.Error(), "move its directory away") {
				for _, name := range must(vfs.At(p.Path).List())(t) {
					require.NoError(t, vfs.At(p.Path).Join(name).Remove())
				}
			}
		}
		report, err = repair(t, disk, repairOpts)
	}
	require.NoError(t, err)
	require.False(t, report.Inferred)
	must(verify(t, disk, opts.Defaults.Tier))(t)

	tp := must(open(t, disk, opts).Topic("orders"))(t)
	requireSameShape(t, tp)
	if !asked {
		require.Equal(t, "-1 override", setting(t, tp, "retention.ms"))
	}
	for n, p := range tp.Partitions() {
		acknowledged := h.records[n]
		// A directory that is put back whole is a sound log, and no file knows of the later records.
		rolledBack := slices.Contains(faults, fault{"older", fmt.Sprint("data/orders-", n)})
		if rolledBack {
			acknowledged = acknowledged[:h.firstEnd[n]]
		}
		requireAccountedFor(t, p, &report.Partitions[n].Report, acknowledged)
		if p.EndOffset() < int64(len(acknowledged)) {
			require.NotEqual(t, h.ids[n], p.ID(), "an offset is given out again")
		}
	}
}

func requireSameShape(t *testing.T, tp *topic.Topic) {
	t.Helper()
	d := tp.Describe()
	require.Len(t, d.Partitions, sweptPartitions)
	require.Equal(t, "jump", d.Partitioner)
	require.True(t, d.Keyed)
}

// requireAccountedFor checks that each record is in place or in the report, and that the group
// skips none.
func requireAccountedFor(t *testing.T, p *partition.Partition, report *partition.Report, acknowledged []string) {
	t.Helper()
	found := map[int64]string{}
	for r, err := range p.Records(t.Context(), p.StartOffset()) {
		require.NoError(t, err)
		found[r.Offset] = string(r.Value)
	}
	reported := slices.Concat(report.Lost(), report.Unknown())
	for i, want := range acknowledged {
		offset := int64(i)
		if got, ok := found[offset]; ok {
			require.Equal(t, want, got)
		} else {
			isReported := slices.ContainsFunc(reported, func(r partition.Range) bool { return r.From <= offset && offset < r.To })
			require.True(t, isReported, "%s is gone, and the report has %v", want, report.Damage)
		}
	}
	for _, c := range must(p.Cursors())(t) {
		require.LessOrEqual(t, c.Offset, max(committed, p.StartOffset()))
	}
}
