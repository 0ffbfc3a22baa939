package partition_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// TestRepairKeepsItsRuleUnderAnyMixOfFaults tries every fault, every pair of faults and seeded
// triples, on logs that were closed or killed, with and without a store.
func TestRepairKeepsItsRuleUnderAnyMixOfFaults(t *testing.T) {
	t.Parallel()
	for _, tiered := range []bool{false, true} {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprintf("tiered=%v,killed=%v", tiered, killed), func(t *testing.T) {
				t.Parallel()
				newHistory(t, tiered, killed).checkMixes(t)
			})
		}
		t.Run(fmt.Sprintf("tiered=%v,compacted", tiered), func(t *testing.T) {
			t.Parallel()
			newCompactedHistory(t, tiered).checkMixes(t)
		})
	}
}

func (h *history) checkMixes(t *testing.T) {
	failures := 0
	for _, mix := range mixesOf(h.faults()) {
		if err := h.checkRepair(mix); err != nil {
			t.Errorf("%v: %v", mix, err)
			failures++
		}
		require.Less(t, failures, 10)
	}
}

func mixesOf(faults []fault) (mixes [][]fault) {
	random := rand.New(rand.NewPCG(1, 1))
	for i, first := range faults {
		mixes = append(mixes, []fault{first})
		for _, second := range faults[:i] {
			mixes = append(mixes, []fault{first, second})
		}
	}
	for range 3000 {
		picks := random.Perm(len(faults))
		mixes = append(mixes, []fault{faults[picks[0]], faults[picks[1]], faults[picks[2]]})
	}
	mixes = slices.DeleteFunc(mixes, func(mix []fault) bool {
		files := map[string]bool{}
		for _, f := range mix {
			files[f.name] = true
		}
		return len(files) < len(mix)
	})
	random.Shuffle(len(mixes), func(i, j int) { mixes[i], mixes[j] = mixes[j], mixes[i] })
	return mixes[:sweep.Size(100, len(mixes))]
}

// checkRepair applies faults to a copy of the disk, repairs the log, and checks Repair's rule.
func (h *history) checkRepair(faults []fault) error {
	disk := h.disk.Kill()
	defer disk.Mount()()
	for _, f := range faults {
		if err := f.apply(disk); err != nil {
			return err
		}
	}
	ctx, dir := context.Background(), disk.Path("log-0")
	opts := withStore(disk.Path(), Options{Clock: h.clock.Now, MustExist: true, Retention: retention.Forever()})

	repair := partition.RepairOptions{Tier: opts.Tier, Cold: everyOffset}
	report, err := partition.Repair(ctx, dir, repair)
	if err != nil && strings.Contains(err.Error(), "remove seglog.checkpoint and repair") {
		if err = vfs.At(dir).Join("seglog.checkpoint").Remove(); err == nil {
			report, err = partition.Repair(ctx, dir, repair)
		}
	}
	if err != nil && strings.Contains(err.Error(), "--trust-tier") {
		repair.TrustTier = true
		report, err = partition.Repair(ctx, dir, repair)
	}
	if err != nil {
		return fmt.Errorf("no way out: %w", err)
	}
	if _, err := partition.Verify(ctx, dir, partition.VerifyOptions{Tier: opts.Tier}); err != nil {
		return fmt.Errorf("after the repair: %w", err)
	}
	p, err := partition.Open(dir, opts)
	if err != nil {
		return fmt.Errorf("after the repair: %w", err)
	}
	if h.leavesNoEvidence(faults) {
		return p.Close()
	}
	if err := errors.Join(h.checkRepaired(p, report), p.Close()); err != nil {
		return fmt.Errorf("%w; the report: %v", err, strings.ReplaceAll(fmt.Sprint(report.Damage), dir+string(filepath.Separator), ""))
	}
	return nil
}

// leavesNoEvidence reports whether faults may leave files that all agree on an earlier state of the
// log. An older copy shows only because another file contradicts it: the checkpoint, or else the
// segment's own seal or time index.
func (h *history) leavesNoEvidence(faults []fault) bool {
	var older []string
	hitsCheckpoint := false
	for _, f := range faults {
		hitsCheckpoint = hitsCheckpoint || filepath.Base(f.name) == "seglog.checkpoint"
		if strings.HasPrefix(f.kind, "older") {
			older = append(older, f.name)
		}
	}
	if h.compacted && describesItself(older) {
		return true
	}
	if len(faults) == 2 {
		return hitsCheckpoint && len(older) == 2 && slices.Contains(older, h.activeLog)
	}
	return hitsCheckpoint && len(older) >= 2
}

// describesItself reports whether names has a segment's data together with the file that describes
// it. From before a rewrite, the two agree with each other and with the checkpoint.
func describesItself(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		base, isLog := strings.CutSuffix(name, ".log")
		return isLog && slices.Contains(names, base+".seal") || isSegment(name) && slices.Contains(names, filepath.Join("log-0", "seglog.manifest"))
	})
}

func (h *history) checkRepaired(p *partition.Partition, report partition.Report) error {
	got, err := valuesOf(p)
	if err != nil {
		return err
	}
	lost, unknown := report.Lost(), report.Unknown()
	for offset := h.start; offset < max(h.end, p.EndOffset()); offset++ {
		want, found := h.records[offset], got[offset]
		isReported := covers(unknown, offset) || found == "" && covers(lost, offset)
		if found != want && !isReported {
			return fmt.Errorf("offset %d has %q, not %q", offset, found, want)
		}
	}

	// The log goes on working, and no earlier ID gives an offset another record.
	added := Record{Key: []byte("new"), Value: []byte("after the repair")}
	offset, err := p.Append(added)
	if err != nil {
		return err
	}
	got[offset] = string(added.Value)
	for offset, earlier := range h.recordsByID[p.ID()] {
		if found := got[offset]; found != "" && found != earlier {
			return fmt.Errorf("under one ID, offset %d was %q and is %q", offset, earlier, found)
		}
	}
	if !h.tiered {
		return nil
	}
	if err := errors.Join(p.Roll(), p.Alter(map[string]string{"local.retention.bytes": "0", "cleanup.policy": "delete"})); err != nil {
		return err
	}
	if _, err := p.Retain(context.Background()); err != nil {
		return err
	}
	evicted, err := valuesOf(p)
	if err == nil && fmt.Sprint(evicted) != fmt.Sprint(got) {
		err = errors.New("eviction changed the records")
	}
	return err
}

func covers(list ranges, offset int64) bool {
	return slices.ContainsFunc(list, func(r partition.Range) bool { return r.From <= offset && offset < r.To })
}

func valuesOf(p *partition.Partition) (map[int64]string, error) {
	records, err := collect(p, partition.Earliest)
	values := map[int64]string{}
	for _, r := range records {
		values[r.Offset] = string(r.Value)
	}
	return values, err
}
