package peers

import (
	"bytes"
	"io"
	"slices"
	"testing"
)

// config is all that an adapter is told.
type config struct {
	Dir          string // exists
	Synced       bool   // an append survives power loss when it returns, and not only a kill
	ValueBytes   int
	SegmentBytes int
	Records      int // about how many will be appended
}

type writer interface {
	// appender returns a function that appends values in one call, each as a record.
	// appender converts them to the log's own types first, so the conversion is not timed.
	// If the log is Synced, several such functions may run at once.
	appender(values [][]byte) func() error
	// finish syncs all that was appended. Only Close may follow it.
	finish() error
	io.Closer
}

type replayer interface {
	// replay visits every value in order. If owned, visit may keep and change them.
	replay(owned bool, visit func([]byte)) error
	io.Closer
}

type getter interface {
	// get returns the value of the nth record, from 0. It is valid until the next get.
	get(n int64) ([]byte, error)
	io.Closer
}

// adapter drives one log. An opener is nil where the log cannot read that way.
type adapter struct {
	name       string
	create     func(config) (writer, error)
	openReplay func(config) (replayer, error)
	openGet    func(config) (getter, error)
}

// The logs that each kind of benchmark runs. benchstat compares the rest with the first.
var (
	unsyncedLogs = []adapter{seglog, tidwall, raftWAL, prometheus, pebble, pebbleWriter, bareFile}
	burstLogs    = append(slices.Clone(unsyncedLogs), seglogPwrite)
	syncedLogs   = []adapter{seglog, tidwall, raftWAL, prometheus, pebble, pebbleRecycled, pebbleWriter, bareFile}
	replayedLogs = []adapter{seglog, tidwall, raftWAL, prometheus, pebble, bareFile}
	randomLogs   = []adapter{seglog, tidwall, raftWAL, pread}
	sizedLogs    = []adapter{seglog, tidwall, raftWAL, prometheus, pebble}
	longLogs     = []adapter{seglog, prometheus, pebbleWriter, bareFile}
	allLogs      = append(slices.Clone(syncedLogs), seglogPwrite, pread)
)

func each(b *testing.B, row string, logs []adapter, run func(*testing.B, adapter)) {
	for _, log := range logs {
		b.Run(row+"/log="+log.name, func(b *testing.B) { run(b, log) })
	}
}

// cloneIf is how a log that reuses its buffer hands out owned values.
func cloneIf(owned bool, value []byte) []byte {
	if owned {
		return bytes.Clone(value)
	}
	return value
}
