package topic

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

const journalKind sidefile.Kind = "TRPR"

// journal is what a Repair that has not finished has found. A partition that is repaired no longer
// shows what it lost, so the next run takes that from here.
type journal struct {
	Topic      string                     `json:"topic"` // its ID, if that is known
	Damage     map[int][]partition.Damage `json:"damage"`
	Rebuilding map[int]bool               `json:"rebuilding"`

	path vfs.Path
}

// readJournal returns an empty journal if there is none, or none that is of use.
func (c catalog) readJournal(name, id string) (*journal, error) {
	// The name is a digest, as the longest topic name leaves no room for another suffix.
	path := c.metadataPath(name).Parent().Join(fmt.Sprintf("seglog.%016x.repair", xxhash.Sum64String(name)))
	payload, err := journalKind.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, partition.ErrCorrupt) {
		return nil, err
	}
	j := &journal{path: path}
	err = json.Unmarshal(payload, j)
	otherTopic := j.Topic != id && j.Topic != ""
	if err != nil || otherTopic || j.Damage == nil || j.Rebuilding == nil {
		j.Topic, j.Damage, j.Rebuilding = id, map[int][]partition.Damage{}, map[int]bool{}
	}
	return j, nil
}

func (j *journal) save() error {
	payload, _ := json.Marshal(j) // cannot fail
	if err := j.path.ReplaceFile(bytes.NewReader(journalKind.Wrap(nil, payload))); err != nil {
		return err
	}
	return j.path.Parent().SyncDir()
}

// remove needs no sync. If a crash undoes it, the next repair only repeats the report.
func (j *journal) remove() error { return j.path.Remove() }
