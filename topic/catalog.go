package topic

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

const (
	metadataSuffix               = sidefile.TopicSuffix
	metadataKind   sidefile.Kind = "TOPC"

	// adoptedPrefix starts the ID of a topic whose partitions existed before its .topic
	// file.
	adoptedPrefix = "adopted-"
)

// metadata is the content of a .topic file. The file has a fixed size, so it can be
// changed on a full disk.
//
// The partition directories numbered from Partitions up to Extent are being created or
// removed, and are not part of the topic. So one write of the file commits each change.
// With the file written as {Partitions, Extent}:
//
//	create  {0, n}, make the directories, {n, n}
//	grow    {n, m}, make the directories, {m, m}
//	delete  {0, n}, remove the directories, remove the file
//
// Recovery from all three is the same: catalog.reconcile removes those directories.
type metadata struct {
	ID         string `json:"id"`
	Partitions int    `json:"partitions"`
	Extent     int    `json:"extent"`
	// Partitioner is empty for an adopted topic, until a program names or uses one.
	Partitioner string `json:"partitioner"`
	// Keyed and Owned are as in Description.
	Keyed bool `json:"keyed"`
	Owned bool `json:"owned"`
	// Overrides are set on every partition. Unset names the overrides that Alter has
	// removed, which must be removed from every partition too.
	Overrides map[string]string `json:"overrides"`
	Unset     []string          `json:"unset"`
	// In a topic made by Backup or Restore, Source is the ID of the original topic, and
	// Copied is the number of partitions that came from it.
	Source string `json:"source,omitempty"`
	Copied int    `json:"copied,omitempty"`

	stored  bool // read from a .topic file, and not inferred from the partition directories
	durable bool // the file is known to be synced

	sequence uint64 // of the file's current slot
}

func (md *metadata) needsSync() bool { return md.stored && !md.durable }

// isSameTopic reports whether md is a later version of old, and not the metadata of a
// new topic with the same name. Inferred metadata has no ID until it is stored.
func (md *metadata) isSameTopic(old *metadata) bool {
	return md.ID == old.ID || old.ID == "" && strings.HasPrefix(md.ID, adoptedPrefix)
}

// readOrInfer is read without the check against the copies.
func (c catalog) readOrInfer(name string) (metadata, error) {
	md, err := c.readStored(name)
	if errors.Is(err, fs.ErrNotExist) {
		found, findErr := c.inferMetadata(name)
		// A Create that began after the first read may have made the directories that
		// inferMetadata saw. Create writes the .topic file first, so look for that again.
		md, err = c.readStored(name)
		if errors.Is(err, fs.ErrNotExist) {
			return found, findErr
		}
	}
	return md, err
}

// find is read for a topic that must exist.
func (c catalog) find(name string) (metadata, error) {
	md, err := c.read(name)
	if err == nil && md.Partitions == 0 {
		err = c.errNoTopic()
	}
	return md, err
}

func (c catalog) readStored(name string) (metadata, error) {
	path := c.metadataPath(name)
	state, err := metadataKind.ReadSlots(path)
	if !errors.Is(err, fs.ErrNotExist) {
		err = cmp.Or(c.checkSpelling(name), err)
	}
	if errors.Is(err, partition.ErrCorrupt) {
		return metadata{}, fmt.Errorf("%w; %s", err, repairAdvice)
	} else if err != nil {
		return metadata{}, err
	}
	md, err := decodeMetadata(path.String(), state.Payload)
	md.stored, md.durable, md.sequence = err == nil, state.Settled, state.Sequence
	return md, err
}

func decodeMetadata(path string, payload []byte) (md metadata, err error) {
	err = json.Unmarshal(payload, &md)
	validCounts := 0 <= md.Partitions && md.Partitions <= md.Extent && md.Extent <= maxPartitions
	if err != nil || !validCounts {
		return metadata{}, sidefile.Corrupt(path, "it does not describe a topic")
	}
	if err := new(metadata).alter(md.Overrides, md.Unset); err != nil {
		return metadata{}, fmt.Errorf("%s needs a newer seglog: %w: %w", path, errors.ErrUnsupported, err)
	}
	return md, nil
}

// inferMetadata derives metadata from partition directories that have no .topic file,
// because Kafka or package partition wrote them.
func (c catalog) inferMetadata(name string) (metadata, error) {
	md := metadata{Keyed: true}
	numbers, err := c.partitionNumbers(name)
	for _, n := range slices.Backward(numbers) {
		if holdsLog(c.partitionDir(name, n)) {
			md.Partitions, md.Extent = n+1, n+1
			break
		}
	}
	return md, err
}

// holdsLog reports whether dir holds a file of a log, or permission to list it is denied.
func holdsLog(dir vfs.Path) bool {
	files, err := dir.List()
	return errors.Is(err, fs.ErrPermission) || slices.ContainsFunc(files, isLogFile)
}

// isLogFile reports whether a file shows that its directory is, or was, a partition.
func isLogFile(name string) bool {
	_, _, isSegment := segment.ParseName(name)
	return isSegment || name == sidefile.CheckpointName || name == sidefile.SettingsName || name == copyName
}

// edit changes a topic's metadata durably. Any process may call it, even while the
// directory has a writer.
func (c catalog) edit(name string, change func(*metadata) error) (md metadata, err error) {
	err = c.withEditLock(func() error {
		md, err = c.read(name)
		if err != nil {
			return err
		}
		if err := change(&md); err != nil {
			return err
		}
		if err := c.write(name, &md); err != nil {
			return err
		}
		_ = c.saveCopies(name, &md) // the change is committed, and opening the topic tries this again
		return nil
	})
	return md, err
}

func (c catalog) withEditLock(work func() error) error {
	held, err := lockWithRetry(c.join(editLock))
	if err != nil {
		return err
	}
	defer held.Close()
	return work()
}

func (c catalog) write(name string, md *metadata) error {
	path, existed := c.metadataPath(name), md.stored
	md.stored, md.durable = true, true
	if md.ID == "" {
		md.ID = adoptedPrefix + rand.Text()
	}
	payload, after := md.encode(), md.sequence
	md.sequence += 2 // one for each slot
	if existed {
		slots, err := metadataKind.OpenSlots(path)
		if err != nil {
			return err
		}
		return errors.Join(slots.Commit(payload), slots.Close())
	}
	c.index.add(name)
	temp := c.join("seglog.topic.new") // a fixed name, as the longest topic name leaves no room for another suffix
	if err := metadataKind.CreateSlotsAfter(temp, after, payload); err != nil {
		return err
	}
	if err := temp.Rename(path); err != nil {
		return err
	}
	return c.sync()
}

// reconcile rolls back an unfinished Create or Grow, or finishes a Delete, by removing
// the directories from Partitions up to Extent. It first syncs the metadata, so that a
// power cut cannot undo what the writer goes on to act on. The caller holds
// seglog.writer.lock.
func (c catalog) reconcile(name string) (metadata, error) {
	md, err := c.read(name)
	if err == nil && md.needsSync() {
		md, err = c.edit(name, func(*metadata) error { return nil })
	}
	if err != nil || !md.stored || md.Partitions == md.Extent {
		return md, err
	}
	for n := md.Partitions; n < md.Extent; n++ {
		if err := c.removePartition(name, n); err != nil {
			return md, err
		}
	}
	if err := c.sync(); err != nil {
		return md, err
	}
	if md.Partitions > 0 {
		return c.edit(name, func(md *metadata) error { md.Extent = md.Partitions; return nil })
	}
	return metadata{}, c.withEditLock(func() error {
		if err := c.metadataPath(name).Remove(); err != nil {
			return err
		}
		c.index.remove(name)
		return c.sync()
	})
}

// extend raises a topic to n partitions, or on failure leaves it as it was. prepare can
// change the metadata or refuse, before anything is created. build creates the
// partition directories in [from, n). The caller holds seglog.writer.lock.
func (c catalog) extend(name string, n int, prepare func(*metadata) error, build func(from int) error) error {
	if _, err := c.reconcile(name); err != nil {
		return err
	}
	md, err := c.edit(name, func(md *metadata) error {
		if err := prepare(md); err != nil {
			return err
		}
		md.Extent = n
		return c.checkNoDirectories(name, md.Partitions, n)
	})
	if err == nil {
		err = build(md.Partitions)
	}
	if err == nil {
		_, err = c.edit(name, func(md *metadata) error { md.Partitions = n; return nil })
	}
	if err != nil {
		_, _ = c.reconcile(name) // if the rollback fails, the next reconcile repeats it
	}
	return err
}

// checkNoDirectories fails if the path of any partition in [from, to) exists. Once
// Extent covers such a path, reconcile could remove files that seglog did not create.
func (c catalog) checkNoDirectories(name string, from, to int) error {
	for n := from; n < to; n++ {
		if exists, err := c.partitionDir(name, n).Exists(); err != nil {
			return err
		} else if exists {
			return fmt.Errorf("%s %w, and is not part of this topic; move it away", c.partitionDir(name, n), ErrExists)
		}
	}
	return nil
}

// removeAll removes path and its contents. It never follows a symbolic link, because it
// lists only what it failed to unlink.
func removeAll(path vfs.Path) error {
	err := path.Remove()
	if err == nil || errors.Is(err, fs.ErrPermission) {
		return err
	}
	names, _ := path.List()
	if len(names) == 0 {
		return err
	}
	for _, name := range names {
		if err := removeAll(path.Join(name)); err != nil {
			return err
		}
	}
	return path.Remove()
}
