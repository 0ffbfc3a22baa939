package topic

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

// The first partitions of a topic each hold a copy of its .topic file. Without one, a topic that
// had lost that file would pass for partitions to adopt, and might come back with fewer of them
// or with another partitioner.
//
// A copy is written after the change that it shows has been committed. So a copy may be behind
// or missing, but one that is ahead proves that the .topic file is not the latest.
const (
	copyName                = "seglog.topic-copy"
	copyKind  sidefile.Kind = "TCPY"
	maxCopies               = 3 // so that a change costs the same for any number of partitions
)

const repairAdvice = "run topic.Repair (seglog repair)"

// metadataCopy is one copy: the sequence number of the .topic file's slot, and then its JSON.
type metadataCopy struct {
	path vfs.Path
	data []byte
}

// readCopies leaves out a copy that the disk cannot read, so that it does not stop the topic.
func (c catalog) readCopies(name string) (copies []metadataCopy) {
	for n := range maxCopies {
		path := c.partitionDir(name, n).Join(copyName)
		if data, err := path.ReadFile(); err == nil {
			copies = append(copies, metadataCopy{path, data})
		}
	}
	return copies
}

func (m metadataCopy) equal(other metadataCopy) bool { return bytes.Equal(m.data, other.data) }

func (m metadataCopy) decode() (md metadata, err error) {
	var sequence uint64
	payload, err := copyKind.Unwrap(m.path.String(), m.data)
	if err == nil {
		payload, err = sidefile.Decode(m.path.String(), payload, &sequence)
	}
	if err == nil {
		md, err = decodeMetadata(m.path.String(), payload)
	}
	md.sequence = sequence
	return md, err
}

func (md *metadata) encode() []byte {
	payload, _ := json.Marshal(md) // cannot fail
	return payload
}

// saveCopies brings the copies up to md, which must be durable. The caller holds seglog.edit.lock.
func (c catalog) saveCopies(name string, md *metadata) (err error) {
	if md.Partitions != md.Extent {
		return nil // a later write commits the change, or rolls it back
	}
	data := copyKind.Wrap(nil, append(binary.BigEndian.AppendUint64(nil, md.sequence), md.encode()...))
	for n := range min(md.Partitions, maxCopies) {
		dir := c.partitionDir(name, n)
		if old, _ := dir.Join(copyName).ReadFile(); bytes.Equal(old, data) {
			continue
		}
		oneErr := dir.Join(copyName).ReplaceFile(bytes.NewReader(data))
		if oneErr == nil {
			oneErr = dir.SyncDir()
		}
		err = errors.Join(err, oneErr)
	}
	return err
}

// renewCopies writes the copies that are missing, damaged or behind.
func (c catalog) renewCopies(name string) error {
	return c.withEditLock(func() error {
		md, err := c.read(name)
		if err != nil || !md.durable {
			return err
		}
		return c.saveCopies(name, &md)
	})
}

// read returns a topic's metadata. If there is no such topic, Partitions is 0. It fails
// with partition.ErrCorrupt if a copy shows that the .topic file is lost or is not the latest.
func (c catalog) read(name string) (metadata, error) {
	if err := checkName(name); err != nil {
		return metadata{}, err
	}
	// The copies are read first, so that a concurrent change cannot put them ahead.
	for copies := c.readCopies(name); ; {
		md, err := c.readOrInfer(name)
		if err != nil {
			return md, err
		}
		if err = c.checkCopies(name, &md, copies); err == nil {
			return md, nil
		}
		// A concurrent Delete may have removed both the copies and the file.
		now := c.readCopies(name)
		if slices.EqualFunc(now, copies, metadataCopy.equal) {
			return metadata{}, fmt.Errorf("%w; %s", err, repairAdvice)
		}
		copies = now
	}
}

// checkCopies fails if any copy contradicts md. It takes KeysMoved from the copies, since a release
// that knows neither drops it from the .topic file.
func (c catalog) checkCopies(name string, md *metadata, copies []metadataCopy) error {
	path := c.metadataPath(name).String()
	if !md.stored && len(copies) > 0 {
		return sidefile.Corrupt(path, "it is missing")
	}
	for _, m := range copies {
		other, err := m.decode()
		if err == nil && other.ID == md.ID && other.KeysMoved {
			md.KeysMoved = true
		}
		switch {
		case err != nil, md.isBackupPair(&other):
		case other.ID != md.ID:
			return sidefile.Corrupt(path, fmt.Sprintf("it describes another topic than %s does", m.path))
		// A power cut can take the second slot's number, which says nothing new.
		case other.sequence > md.sequence && !bytes.Equal(other.encode(), md.encode()):
			return sidefile.Corrupt(path, fmt.Sprintf("it is older than %s", m.path))
		}
	}
	return nil
}

// isBackupPair reports whether one topic was made from the other by Backup or Restore. A
// partition's directory may be moved between them, to replace one that is lost.
func (md *metadata) isBackupPair(other *metadata) bool {
	return md.ID != other.ID && (md.Source == other.ID || other.Source == md.ID)
}
