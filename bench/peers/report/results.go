package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
)

// row identifies one measurement: a benchmark's name up to "/log=", and a unit.
type row struct{ name, unit string }

const rate = "records/s"

var (
	singles       = row{"Append/value=512/batch=1", rate}
	batches       = row{"Append/value=512/batch=100", rate}
	singlesSynced = row{singles.name, "synced-records/s"}
	batchesSynced = row{batches.name, "synced-records/s"}
	oneWriter     = row{"Synced/writers=1", rate}
	manyWriters   = row{"Synced/writers=64", rate}
	async         = row{"Async/writers=1", rate}
	get           = row{"Get/value=512/batch=1", rate}
)

func replay(batch int, records string) row {
	return row{fmt.Sprintf("Replay/value=512/batch=%d/records=%s", batch, records), rate}
}

func isBaseline(log string) bool { return log == "file" || log == "pread" }

func isOurs(log string) bool { return strings.HasPrefix(log, "seglog") }

// isPeer is true of the other logs that a Go program can embed.
func isPeer(log string) bool { return !isOurs(log) && log != "kafka" && !isBaseline(log) }

// results holds each row's samples, by log.
type results map[row]map[string][]float64

func parse(input io.Reader) (results, error) {
	all, reader := results{}, benchfmt.NewReader(input, "input")
	for reader.Scan() {
		switch record := reader.Result().(type) {
		case *benchfmt.SyntaxError:
			return nil, record
		case *benchfmt.Result:
			all.add(record)
		}
	}
	return all, reader.Err()
}

func (all results) add(result *benchfmt.Result) {
	base, parts := result.Name.Parts()
	name := string(base)
	for _, part := range parts {
		log, found := strings.CutPrefix(string(part), "/log=")
		if !found {
			name += string(part)
			continue
		}
		for _, v := range result.Values { // benchfmt has converted ns to sec
			r := row{name, v.Unit}
			if all[r] == nil {
				all[r] = map[string][]float64{}
			}
			all[r][log] = append(all[r][log], v.Value)
		}
	}
}

// figure is one log's median. It has no log if there was no sample.
type figure struct {
	log   string
	value float64
}

func (all results) median(r row, log string) figure {
	samples := slices.Sorted(slices.Values(all[r][log]))
	n := len(samples)
	if n == 0 {
		return figure{}
	}
	return figure{log, (samples[(n-1)/2] + samples[n/2]) / 2}
}

// ranked returns a row's figures, largest first.
func (all results) ranked(r row) (figures []figure) {
	for log := range all[r] {
		figures = append(figures, all.median(r, log))
	}
	slices.SortFunc(figures, func(a, b figure) int {
		return cmp.Or(cmp.Compare(b.value, a.value), cmp.Compare(a.log, b.log))
	})
	return figures
}

func (all results) fastestPeer(r row) figure {
	for _, f := range all.ranked(r) {
		if isPeer(f.log) {
			return f
		}
	}
	return figure{}
}

func formatRate(perSecond float64) string {
	if perSecond >= 999_500 {
		return fmt.Sprintf("%.3gM", perSecond/1e6)
	}
	return fmt.Sprintf("%.3gk", perSecond/1e3)
}

func formatTime(seconds float64) string {
	if seconds >= 999.5e-6 {
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.3g µs", seconds*1e6)
}
