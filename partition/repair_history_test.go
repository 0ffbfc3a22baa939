package partition_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// history is a log that has been through every kind of change, with all that it acknowledged and
// the earlier versions of its files.
type history struct {
	disk       *sim.Disk
	clock      clock
	tiered     bool
	compacted  bool
	start, end int64
	activeLog  string
	records    map[int64]string
	// recordsByID has every record that was ever read under each ID.
	recordsByID map[string]map[int64]string
	// versions has the contents of each file over time, oldest first, by its path on the disk.
	versions map[string][]string
	final    map[string]string
}

func newHistory(t *testing.T, tiered, killed bool) *history {
	disk := sim.New().Use(t)
	h := &history{tiered: tiered, recordsByID: map[string]map[int64]string{}, versions: map[string][]string{}}
	opts := Options{SegmentBytes: 4 * batchSize, Clock: h.clock.Now, Properties: map[string]string{"index.interval.bytes": "150", "retention.ms": "-1"}}
	if tiered {
		store, err := tier.Dir(disk.Path("cold"))
		require.NoError(t, err)
		opts.Tier, opts.Properties["local.retention.bytes"] = store, "1000"
	}
	p := open(t, disk.Path("log-0"), opts)
	written := int64(0)
	add := func(n int) (err error) {
		for ; n > 0 && err == nil; n-- {
			h.clock.Add(time.Second)
			written++
			_, err = p.Append(Record{Value: value(written)})
		}
		return err
	}
	retain := func() error {
		_, err := p.Retain(t.Context())
		return err
	}
	note := func(errs ...error) {
		require.NoError(t, errors.Join(errs...))
		h.noteRecords(t, p)
		h.noteFiles(t, disk)
	}
	restart := func() { p = reopen(t, p, disk.Path("log-0"), opts) }

	first := int64(5)
	if tiered { // two more segments, which are evicted
		note(add(8), retain())
	}
	end := p.EndOffset()
	note(add(15), p.CommitCursor("reader", 6), retain())
	restart()
	note(p.DeleteBefore(first), p.Alter(map[string]string{"segment.ms": "86400000"}), retain())
	disk.SetHook(func(op sim.Op) error { // the record of the truncation exists only meanwhile
		if op.Kind == sim.Remove && filepath.Base(op.Path) == "seglog.truncate" {
			name := filepath.Join("log-0", "seglog.truncate")
			h.versions[name] = []string{string(contents(t, disk.Path(name)))}
		}
		return nil
	})
	note(p.TruncateFrom(end + 10))
	disk.SetHook(nil)
	note(add(3), retain())
	restart()
	note(add(2), p.CommitCursor("reader", end+13))
	h.activeLog = file("log-0", slices.Max(bases(p)), ".log")
	if !killed {
		require.NoError(t, p.Close())
	}
	h.disk = disk.Kill()
	h.noteFiles(t, disk)
	return h
}

// newCompactedHistory is newHistory for a log whose segments were compacted, merged and erased.
func newCompactedHistory(t *testing.T, tiered bool) *history {
	disk := sim.New().Use(t)
	h := &history{tiered: tiered, compacted: true, recordsByID: map[string]map[int64]string{}, versions: map[string][]string{}}
	opts := Options{SegmentBytes: 5 * batchSize, Clock: h.clock.Now, Properties: map[string]string{"cleanup.policy": "compact"}}
	if tiered {
		store, err := tier.Dir(disk.Path("cold"))
		require.NoError(t, err)
		opts.Tier, opts.Properties["local.retention.bytes"] = store, "1000"
	}
	p := open(t, disk.Path("log-0"), opts)
	note := func(err error) {
		require.NoError(t, err)
		h.noteRecords(t, p)
		h.noteFiles(t, disk)
	}
	add := func(keys string) {
		for _, key := range keys {
			h.clock.Add(time.Second)
			require.NoError(t, p.AppendAt(p.EndOffset(), Record{Key: []byte{byte(key)}, Value: value(p.EndOffset())}))
		}
		note(nil)
	}
	add("axxxxbxxcdxefgxh")
	_, err := p.Compact(t.Context())
	note(err)
	add("ij")
	_, err = p.Erase(t.Context(), func(r Record) bool { return string(r.Key) == "f" })
	note(err)
	add("k")
	h.activeLog = file("log-0", slices.Max(bases(p)), ".log")
	require.NoError(t, p.Close())
	h.disk = disk.Kill()
	h.noteFiles(t, disk)
	return h
}

func (h *history) noteRecords(t *testing.T, p *partition.Partition) {
	values, err := valuesOf(p)
	require.NoError(t, err)
	h.start, h.end, h.records = p.StartOffset(), p.EndOffset(), values
	if h.recordsByID[p.ID()] == nil {
		h.recordsByID[p.ID()] = map[int64]string{}
	}
	maps.Copy(h.recordsByID[p.ID()], values)
}

func (h *history) noteFiles(t *testing.T, disk *sim.Disk) {
	h.final = map[string]string{}
	var walk func(name string)
	walk = func(name string) {
		children, err := vfs.At(disk.Path(name)).List()
		if err != nil {
			h.final[name] = string(contents(t, disk.Path(name)))
		}
		for _, child := range children {
			walk(filepath.Join(name, child))
		}
	}
	walk("")
	for name, data := range h.final {
		if !slices.Contains(h.versions[name], data) {
			h.versions[name] = append(h.versions[name], data)
		}
	}
}

// fault gives one file other contents, or deletes it.
type fault struct {
	name, kind string
	data       []byte
}

func (f fault) String() string {
	return strings.ReplaceAll(filepath.Base(f.name), "000000000000000000", "") + " " + f.kind
}

func (f fault) apply(disk *sim.Disk) error {
	path := vfs.At(disk.Path(f.name))
	if f.kind == "deleted" {
		return path.Remove()
	}
	return path.WriteFile(bytes.NewReader(f.data))
}

// faults returns each kind of fault in each file. An older copy may be of a file that is gone.
func (h *history) faults() (faults []fault) {
	for _, name := range slices.Sorted(maps.Keys(h.versions)) {
		data, exists := h.final[name]
		if filepath.Base(name) == "seglog.lock" {
			faults = append(faults, fault{name, "deleted", nil})
			continue
		}
		for i, older := range h.versions[name] {
			if !exists || older != data {
				faults = append(faults, fault{name, fmt.Sprint("older#", i), []byte(older)})
			}
		}
		if exists {
			faults = append(faults, fault{name, "deleted", nil})
		}
		used := len(strings.TrimRight(data, "\x00"))
		if used == 0 {
			continue
		}
		flipped := []byte(data)
		flipped[used*7/8] ^= 0x10
		faults = append(faults,
			fault{name, "zeroed", make([]byte, len(data))},
			fault{name, "shortened", []byte(data[:(used+1)/2])},
			fault{name, "flipped", flipped})
	}
	return faults
}
