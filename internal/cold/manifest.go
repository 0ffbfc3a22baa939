package cold

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

// ManifestName is that of the file in a partition's directory.
const ManifestName = "seglog.manifest"

const (
	headerKind sidefile.Kind = "COLD"
	entryKind  sidefile.Kind = "CSEG"

	block = 4096
	// lowRoom is how few spare entries call for a longer file.
	lowRoom = 8
)

var entrySize = int64(len(entryKind.Wrap(nil, make([]byte, binary.Size(Entry{})))))

// Manifest is the local file that says what is cold: a header, an envelope for
// each upload, and then zeros, so that an upload can be recorded on a full disk.
//
// Uploads are numbered, and one counts once the partition's checkpoint has its
// serial number. So what follows that one in the file is ignored, and damage up to
// it is never taken for a torn write. An entry replaces all that reach its base.
type Manifest struct {
	Prefix Prefix
	// Size is that of the file, or zero if there is none.
	Size int64

	path      string
	entriesAt int64
	before    int64 // the serial number before that of the first entry
}

// header is followed by the label.
type header struct {
	ID     [16]byte
	Before int64
}

// OpenManifest reads the header of the file at path. Of the entries it asks only
// that none is from a newer version.
func OpenManifest(path string) (Manifest, error) {
	m, data, err := readHeader(path)
	for at := m.entriesAt; err == nil && at < m.Size; at += entrySize {
		if _, err := entryKind.Unwrap(path, data[at:]); errors.Is(err, errors.ErrUnsupported) {
			return Manifest{}, err
		}
	}
	return m, err
}

func readHeader(path string) (m Manifest, data []byte, err error) {
	if data, err = vfs.ReadFile(path); errors.Is(err, fs.ErrNotExist) {
		return m, nil, sidefile.Corrupt(path, "it is missing")
	} else if err != nil {
		return m, nil, err
	}
	payload, err := headerKind.Unwrap(path, data)
	if err != nil {
		return m, nil, err
	}
	var h header
	label, err := sidefile.Decode(path, payload, &h)
	return Manifest{
		Prefix: Prefix{string(label), h.ID}, Size: int64(len(data)),
		path: path, entriesAt: int64(len(headerKind.Wrap(nil, payload))), before: h.Before,
	}, data, err
}

// ReadManifest returns the file at path, and its entries for the offsets from start
// up to end, as they stood after an upload.
func ReadManifest(path string, id [16]byte, serial, start, end int64) (Manifest, Entries, error) {
	m, data, err := readHeader(path)
	if err != nil {
		return Manifest{}, nil, err
	}
	if m.Prefix.ID != id || serial < m.before || m.room(serial) < 0 {
		return Manifest{}, nil, sidefile.Corrupt(path, "it does not belong with the checkpoint")
	}
	entries, err := m.replay(data, serial)
	if err != nil {
		return Manifest{}, nil, err
	}
	if entries = entries.Below(end).From(start); !entries.Cover(start, end) {
		return Manifest{}, nil, sidefile.Corrupt(path, "it lacks segments that the checkpoint counts as cold")
	}
	return m, entries, nil
}

// Recorded returns the entries of the file at path as far as it can be read. Without a
// checkpoint to bound them, they may include some that never counted or were truncated.
func Recorded(path string) Entries {
	m, data, err := readHeader(path)
	if err != nil {
		return nil
	}
	entries, _ := m.replay(data, m.before+m.room(m.before)) // it ends in zeros
	return entries
}

// replay returns the entries as they stood after an upload, or before the first that is damaged.
func (m *Manifest) replay(data []byte, serial int64) (entries Entries, err error) {
	for n := m.before; n < serial; n++ {
		var e Entry
		payload, err := entryKind.Unwrap(m.path, data[m.after(n):]) // an entry from the future may be longer
		if err == nil {
			_, err = sidefile.Decode(m.path, payload, &e)
		}
		if err != nil {
			return entries, err
		}
		entries = append(entries[:len(entries.Below(e.Base))], e)
	}
	return entries, nil
}

// WriteManifest makes a file atomically, in which the last of entries has a serial
// number. The caller syncs the directory.
func WriteManifest(path string, home Prefix, serial int64, entries Entries) (Manifest, error) {
	m := Manifest{Prefix: home, path: path, before: serial - int64(len(entries))}
	data := headerKind.Wrap(nil, append(sidefile.Encode(nil, &header{home.ID, m.before}), home.Label...))
	m.entriesAt = int64(len(data))
	for i := range entries {
		data = entryKind.Wrap(data, sidefile.Encode(nil, &entries[i]))
	}
	m.Size = (m.after(serial+2*lowRoom+int64(len(entries))/4) + block - 1) / block * block
	return m, vfs.ReplaceFile(path, bytes.NewReader(append(data, make([]byte, m.Size-int64(len(data)))...)))
}

// after returns the byte that follows an entry.
func (m *Manifest) after(serial int64) int64 { return m.entriesAt + (serial-m.before)*entrySize }

func (m *Manifest) room(serial int64) int64 {
	return (m.Size-m.entriesAt)/entrySize - (serial - m.before)
}

// Room reports whether the file can take an entry after a serial number, and
// whether it should be written anew because it can take only a few.
func (m *Manifest) Room(serial int64) (some, low bool) {
	return m.Size > 0 && m.room(serial) > 0, m.Size == 0 || m.room(serial) < lowRoom
}

// Add durably writes the entry that follows a serial number.
func (m *Manifest) Add(serial int64, e *Entry) error {
	file, err := vfs.Open(m.path, os.O_RDWR)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(entryKind.Wrap(nil, sidefile.Encode(nil, e)), m.after(serial)); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
