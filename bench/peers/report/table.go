package main

import (
	"fmt"
	"math"
	"strings"
)

// allocationLimit is in allocations for each append. Rolls allocate, so the average is above
// zero even if appends never do. One in a hundred appends is more than rolls explain.
const allocationLimit = 0.01

// table sets seglog against each target. A ratio above 1 is in seglog's favour.
// A line whose benchmarks were not run is left out.
func table(all results) string {
	t := lines{"| work | seglog | against | its figure | ratio | target |", "|---|--:|---|--:|--:|---|"}
	peer := func(work string, ours, theirs row, target float64) {
		t.rates(work, all.median(ours, "seglog"), all.fastestPeer(theirs), target)
	}

	peer("single appends that survive a kill", singles, singles, 6)
	peer("the same, final sync counted", singlesSynced, singlesSynced, 0)
	tail := row{"Latency/value=512/batch=1", "p99.9-sec"}
	t.times("p99.9 of a single append", all.median(tail, "seglog"), all.median(tail, all.fastestPeer(singles).log), 1)
	if f := all.median(row{singles.name, "allocs/record"}, "seglog"); f.log != "" {
		t = append(t, fmt.Sprintf("| allocations for each single append, rolls included | %.4f | | | | under %g, %s |",
			f.value, allocationLimit, verdict(f.value < allocationLimit)))
	}
	small := row{"SmallPages/value=512/batch=1", rate}
	peer("single appends with 4 KiB page faults and no AVX-512", small, small, 3)
	t.rates("single appends by system call", all.median(singles, "seglog-pwrite"), all.median(singles, "wlog"), 1)
	peer("batches of 100", batches, batches, 2)
	peer("the same, final sync counted", batchesSynced, batchesSynced, 0)
	peer("every append synced, one writer", oneWriter, oneWriter, 1)
	peer("every append synced, 64 writers", manyWriters, manyWriters, 1.3)
	peer("every append synced, one asynchronous writer", async, async, 1)
	waiting := all.median(manyWriters, "seglog")
	if waiting.log != "" {
		waiting.log = "64 writers that wait"
	}
	t.rates("the same", all.median(async, "seglog"), waiting, 2)
	onePartition, sixteen := row{"Keyed/partitions=1", rate}, all.median(row{"Keyed/partitions=16", rate}, "seglog")
	t.rates("64 keyed writers on 16 partitions, against one", sixteen, all.median(onePartition, "seglog"), 0)
	t.rates("the same, against one stream", sixteen, all.median(onePartition, "jetstream"), 0)
	for _, written := range []struct {
		as    string
		batch int
	}{{"single appends", 1}, {"batches of 100", 100}} {
		reused, owned := replay(written.batch, "reused"), replay(written.batch, "owned")
		peer("replay of "+written.as+", buffers reused", reused, reused, 2)
		peer("the same through `Records`, against reused buffers", owned, reused, 1)
		t.rates("the same in a heap of 64 MiB", all.median(owned, "seglog-64MiB-heap"), all.fastestPeer(reused), 0)
		t.rates("the same through `Records`, against Kafka's copies", all.median(owned, "seglog"), all.median(owned, "kafka"), 1)
		peer("the same through `Records`, against copies", owned, owned, 0)
	}
	t.rates("random `Get`, against one `pread` and CRC", all.median(get, "seglog"), all.median(get, "pread"), 1.1)
	peer("random `Get`, against the fastest peer", get, get, 0)
	reading := all.median(row{"Reopen", "read-sec"}, "seglog")
	reading.log = "reading the segment"
	t.times("open after `kill -9`", all.median(row{"Reopen", "open-sec"}, "seglog"), reading, 5)
	long := row{"Long/value=512/batch=1", singlesSynced.unit}
	peer("single appends past the page cache, final sync counted", long, long, 0)
	t.keys(all)
	return strings.Join(t, "\n") + "\n"
}

// keys adds the lines of look-ups by key, conditional appends and compaction.
func (t *lines) keys(all results) {
	against := func(work string, ours, theirs row, log string, target float64) {
		t.rates(work, all.median(ours, "seglog"), all.median(theirs, log), target)
	}
	for _, batch := range []int{1, 100} {
		work := fmt.Sprintf("`Last`, in batches of %d", batch)
		ours, theirs := row{fmt.Sprintf("Last/batch=%d", batch), rate}, row{"Last/batch=1", rate}
		against(work, ours, theirs, "pebble", 1)
		against(work, ours, theirs, "pebble-default", 0)
		against(work, ours, theirs, "jetstream", 10)
	}
	for _, keys := range []string{"new", "reused"} {
		work, r := "`AppendIf`, "+keys+" keys", row{"AppendIf/keys=" + keys, rate}
		against(work, r, r, "seglog-append", 0.7)
		against(work, r, r, "jetstream", 10)
	}
	for _, value := range []int{100, 1024} {
		for _, batch := range []int{1, 100} {
			r := row{fmt.Sprintf("Compact/value=%d/batch=%d", value, batch), rate}
			against(fmt.Sprintf("compacting values of %d bytes, in batches of %d", value, batch), r, r, "kafka", 3)
		}
	}
}

// lines is a table being written. A target of 0 is none.
type lines []string

func (t *lines) rates(work string, ours, theirs figure, target float64) {
	t.add(work, ours, theirs, func(v float64) string { return formatRate(v) + "/s" }, ours.value/theirs.value, target)
}

func (t *lines) times(work string, ours, theirs figure, target float64) {
	t.add(work, ours, theirs, formatTime, theirs.value/ours.value, target)
}

func (t *lines) add(work string, ours, theirs figure, format func(float64) string, ratio, target float64) {
	if ours.log == "" || theirs.log == "" {
		return
	}
	outcome := ""
	if target > 0 {
		outcome = fmt.Sprintf("%g, %s", target, verdict(ratio >= target))
	}
	// Rounded down, so that a miss never prints as its target.
	*t = append(*t, fmt.Sprintf("| %s | %s | %s | %s | %.2f | %s |",
		work, format(ours.value), theirs.log, format(theirs.value), math.Floor(ratio*100)/100, outcome))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
