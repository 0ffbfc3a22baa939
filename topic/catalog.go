package topic

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

const (
	entrySuffix               = sidefile.TopicSuffix
	entryKind   sidefile.Kind = "TOPC"

	// adoptedPrefix starts the ID of a topic that was there before its entry.
	adoptedPrefix = "adopted-"
)

// entry is a topic's file. It has a fixed size, so it can change on a full disk.
//
// The directories numbered from Partitions up to Extent are being made or removed,
// and are no part of the topic. So one write of the entry commits each change:
//
//	create  {0, n}, make the directories, {n, n}
//	grow    {n, m}, make the directories, {m, m}
//	delete  {0, n}, remove the directories, remove the entry
//
// and recovering from any of them is the same sweep.
type entry struct {
	ID         string `json:"id"`
	Partitions int    `json:"partitions"`
	Extent     int    `json:"extent"`
	// Partitioner is empty for an adopted topic, until a program names or uses one.
	Partitioner string `json:"partitioner"`
	Keyed       bool   `json:"keyed"`
	Owned       bool   `json:"owned"`
	// Overrides are set on every partition, and Unset removed from every one.
	Overrides map[string]string `json:"overrides"`
	Unset     []string          `json:"unset"`
	// A backup or a restored topic took its first Copied partitions from the topic whose ID is Source.
	Source string `json:"source,omitempty"`
	Copied int    `json:"copied,omitempty"`

	stored  bool // false for partition directories that have no entry
	durable bool
}

// continues reports whether e is a later entry of the same topic.
func (e *entry) continues(old *entry) bool {
	return e.ID == old.ID || old.ID == "" && strings.HasPrefix(e.ID, adoptedPrefix)
}

// catalog is the absolute path of a data directory.
type catalog string

func (c catalog) join(name string) string { return filepath.Join(string(c), name) }

func (c catalog) partitionPath(topic string, n int) string { return c.join(partitionName(topic, n)) }

// names returns the names that have an entry or a partition directory, sorted.
func (c catalog) names() ([]string, error) {
	files, err := vfs.List(string(c))
	names := map[string]bool{}
	for _, file := range files {
		if name, ok := strings.CutSuffix(file, entrySuffix); ok && checkName(name) == nil {
			names[name] = true
		} else if name, _, ok := parsePartitionName(file); ok {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), err
}

// read returns a topic's entry, which has no partitions if there is no such topic.
func (c catalog) read(name string) (entry, error) {
	if err := checkName(name); err != nil {
		return entry{}, err
	}
	e, err := c.readStored(name)
	if errors.Is(err, fs.ErrNotExist) {
		found, findErr := c.discover(name)
		// What it found may be the work of a Create that began meanwhile.
		if e, err = c.readStored(name); errors.Is(err, fs.ErrNotExist) {
			return found, findErr
		}
	}
	return e, err
}

// find is read for a topic that must exist.
func (c catalog) find(name string) (entry, error) {
	e, err := c.read(name)
	if err == nil && e.Partitions == 0 {
		err = c.errNoTopic()
	}
	return e, err
}

func (c catalog) errNoTopic() error { return fmt.Errorf("%w in %s", ErrNotFound, c) }

func (c catalog) readStored(name string) (entry, error) {
	path := c.join(name + entrySuffix)
	state, err := entryKind.ReadSlots(path)
	if errors.Is(err, partition.ErrCorrupt) {
		return entry{}, fmt.Errorf("%w; restore the file, or remove it to have the partitions adopted", err)
	} else if err != nil {
		return entry{}, err
	}
	e, err := decodeEntry(path, state.Payload)
	e.stored, e.durable = err == nil, state.Settled
	return e, err
}

func decodeEntry(path string, payload []byte) (e entry, err error) {
	if json.Unmarshal(payload, &e) != nil || e.Partitions < 0 || e.Extent < e.Partitions || e.Extent > maxPartitions {
		return entry{}, sidefile.Corrupt(path, "it does not describe a topic")
	}
	if err := new(entry).alter(e.Overrides, e.Unset); err != nil {
		return entry{}, fmt.Errorf("%s needs a newer seglog: %w: %w", path, errors.ErrUnsupported, err)
	}
	return e, nil
}

// discover makes up the entry for partitions that Kafka or package partition wrote.
func (c catalog) discover(name string) (entry, error) {
	isSegment := func(file string) bool { _, _, ok := segment.ParseName(file); return ok }
	e := entry{Keyed: true}
	dirs, err := vfs.List(string(c))
	for _, dir := range dirs {
		if topic, n, ok := parsePartitionName(dir); ok && topic == name && n >= e.Partitions {
			if files, err := vfs.List(c.join(dir)); errors.Is(err, fs.ErrPermission) || slices.ContainsFunc(files, isSegment) {
				e.Partitions, e.Extent = n+1, n+1
			}
		}
	}
	return e, err
}

// edit changes an entry durably. Any process may, beside the directory's writer.
func (c catalog) edit(name string, change func(*entry) error) (e entry, err error) {
	err = c.exclusively(func() error {
		if e, err = c.read(name); err != nil {
			return err
		}
		if err := change(&e); err != nil {
			return err
		}
		return c.write(name, &e)
	})
	return e, err
}

func (c catalog) exclusively(work func() error) error {
	held, err := awaitLock(c.join(editLock))
	if err != nil {
		return err
	}
	defer held.Close()
	return work()
}

func (c catalog) write(name string, e *entry) error {
	path, existed := c.join(name+entrySuffix), e.stored
	if e.stored, e.durable = true, true; e.ID == "" {
		e.ID = adoptedPrefix + rand.Text()
	}
	payload, _ := json.Marshal(e) // cannot fail
	if existed {
		slots, err := entryKind.OpenSlots(path)
		if err != nil {
			return err
		}
		return errors.Join(slots.Commit(payload), slots.Close())
	}
	temp := c.join("seglog.topic.new") // the longest name has no room for another suffix
	if err := entryKind.CreateSlots(temp, payload); err != nil {
		return err
	}
	if err := vfs.At(path).Rename(temp, path); err != nil {
		return err
	}
	return vfs.SyncDir(string(c))
}

// sweep leaves a topic as its entry says, and that durable: what the writer acts
// on must not be undone by a power cut. It needs the writer's lock.
func (c catalog) sweep(name string) (entry, error) {
	e, err := c.read(name)
	if err == nil && e.stored && !e.durable {
		e, err = c.edit(name, func(*entry) error { return nil })
	}
	if err != nil || !e.stored || e.Partitions == e.Extent {
		return e, err
	}
	for n := e.Partitions; n < e.Extent; n++ {
		if err := c.removePartition(name, n); err != nil {
			return e, err
		}
	}
	if err := vfs.SyncDir(string(c)); err != nil {
		return e, err
	}
	if e.Partitions > 0 {
		return c.edit(name, func(e *entry) error { e.Extent = e.Partitions; return nil })
	}
	return entry{}, c.exclusively(func() error {
		return errors.Join(vfs.Remove(c.join(name+entrySuffix)), vfs.SyncDir(string(c)))
	})
}

// extend gives a topic n partitions, or leaves it as it was. prepare sees the entry
// first, and build makes the directories from a number on. It needs the writer's lock.
func (c catalog) extend(name string, n int, prepare func(*entry) error, build func(from int) error) error {
	if _, err := c.sweep(name); err != nil {
		return err
	}
	e, err := c.edit(name, func(e *entry) error {
		if err := prepare(e); err != nil {
			return err
		}
		e.Extent = n
		return c.checkVacant(name, e.Partitions, n)
	})
	if err == nil {
		err = build(e.Partitions)
	}
	if err == nil {
		_, err = c.edit(name, func(e *entry) error { e.Partitions = n; return nil })
	}
	if err != nil {
		_, _ = c.sweep(name) // the next one takes what this one cannot
	}
	return err
}

// checkVacant keeps a sweep from ever removing what seglog did not make.
func (c catalog) checkVacant(name string, from, to int) error {
	for n := from; n < to; n++ {
		if exists, err := vfs.Exists(c.partitionPath(name, n)); err != nil {
			return err
		} else if exists {
			return fmt.Errorf("%s %w, and is no part of this topic; move it away", c.partitionPath(name, n), ErrExists)
		}
	}
	return nil
}

// removeAll follows no symbolic link, since it looks inside only what it cannot unlink.
func removeAll(path string) error {
	err := vfs.Remove(path)
	if err == nil {
		return nil
	}
	if errors.Is(err, fs.ErrPermission) {
		return err
	}
	names, _ := vfs.List(path)
	if len(names) == 0 {
		return err
	}
	for _, name := range names {
		if err := removeAll(filepath.Join(path, name)); err != nil {
			return err
		}
	}
	return vfs.Remove(path)
}
