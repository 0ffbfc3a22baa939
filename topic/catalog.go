package topic

import (
	"cmp"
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
	// Keyed, KeysMoved and Owned are as in Description.
	Keyed     bool `json:"keyed"`
	KeysMoved bool `json:"moved,omitempty"`
	Owned     bool `json:"owned"`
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
	payload  []byte // of the same
}

func (md *metadata) needsSync() bool { return md.stored && !md.durable }

// isSameTopic reports whether md is a later version of old, and not the metadata of a
// new topic with the same name. Inferred metadata has no ID until it is stored.
func (md *metadata) isSameTopic(old *metadata) bool {
	return md.ID == old.ID || old.ID == "" && strings.HasPrefix(md.ID, adoptedPrefix)
}

// continues reports whether md is a later version of old, which has not been deleted.
func (md *metadata) continues(old *metadata) bool {
	return md.isSameTopic(old) && md.Partitions >= old.Partitions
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
	md.stored, md.durable, md.sequence, md.payload = err == nil, state.Settled, state.Sequence, state.Payload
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
