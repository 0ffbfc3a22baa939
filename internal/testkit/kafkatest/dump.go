package kafkatest

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Dumped is what DumpLogSegments reported for one directory.
type Dumped struct {
	// Batches has the line for each batch, and Offsets and Times those of each record.
	Batches        []string
	Offsets, Times []int64
	IndexEntries   int
	// Gaps counts the places inside a segment where offsets are skipped.
	Gaps int
}

var (
	recordLine = regexp.MustCompile(`^\| offset: (\d+) (?:CreateTime|LogAppendTime): (-?\d+) `)
	batchLine  = regexp.MustCompile(`^baseOffset: .* isvalid: true$`)
	entryLine  = regexp.MustCompile(`^(offset: \d+ position|timestamp: -?\d+ offset): \d+$`)
	gapLine    = regexp.MustCompile(`^  \d+ is followed by \d+$`)
	// The tool reports a gap after -1 for any segment that starts above 0, even one that Kafka wrote.
	harmlessLine = regexp.MustCompile(`^$|^  -1 is followed by \d+$|^Log starting offset: \d+$|index is empty\.$|index passed sanity check\.$`)
)

// Dump runs DumpLogSegments over every segment in dirs, with deep iteration and
// each of its index checks. As the tool reports faults only in prose, every line
// that is not known to be harmless comes back as a complaint.
func Dump(t testing.TB, dirs ...string) (dumped map[string]*Dumped, complaints []string) {
	t.Helper()
	dumped = map[string]*Dumped{}
	var all, indexes []string
	for _, dir := range dirs {
		logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
		require.NoError(t, err)
		for _, log := range logs {
			base := strings.TrimSuffix(log, ".log")
			all, indexes = append(all, log, base+".index", base+".timeindex"), append(indexes, base+".index", base+".timeindex")
		}
		dumped[dir] = &Dumped{}
	}

	var current *Dumped
	for _, line := range append(dump(t, "--deep-iteration", all), dump(t, "--index-sanity-check", indexes)...) {
		file, isFile := strings.CutPrefix(line, "Dumping ")
		if !isFile {
			file, isFile = strings.CutPrefix(line, "Non-consecutive offsets in ")
		}
		switch record := recordLine.FindStringSubmatch(line); {
		case isFile:
			current = dumped[filepath.Dir(file)]
		case record != nil:
			offset, _ := strconv.ParseInt(record[1], 10, 64)
			ms, _ := strconv.ParseInt(record[2], 10, 64)
			current.Offsets, current.Times = append(current.Offsets, offset), append(current.Times, ms)
		case batchLine.MatchString(line):
			current.Batches = append(current.Batches, line)
		case entryLine.MatchString(line):
			current.IndexEntries++
		case gapLine.MatchString(line):
			current.Gaps++
		case !harmlessLine.MatchString(line):
			complaints = append(complaints, line)
		}
	}
	return dumped, complaints
}

func dump(t testing.TB, flag string, files []string) (lines []string) {
	t.Helper()
	// Linux bounds one argument at 128 KiB.
	for some := range slices.Chunk(files, 600) {
		stdout, stderr, err := run(java(t, "org.apache.kafka.tools.DumpLogSegments", flag, "--files", strings.Join(some, ",")), "")
		if err != nil {
			stderr += "\n" + err.Error()
		}
		lines = append(lines, strings.Split(stdout+stderr, "\n")...)
	}
	return lines
}
