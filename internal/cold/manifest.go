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

// ManifestName is the name of the manifest in a partition's directory.
const ManifestName = "seglog.manifest"

const (
	headerKind sidefile.Kind = "COLD"
	entryKind  sidefile.Kind = "CSEG"

	block = 4096
	// A manifest with room for fewer than lowRoom more entries is rewritten longer.
	lowRoom = 8
)

var entrySize = int64(len(entryKind.Wrap(nil, make([]byte, binary.Size(Entry{})))))

// Manifest is the local file that lists the uploads: a header, an envelope for
// each upload, and then zeros, so that an upload can be recorded on a full disk.
//
// Each upload has a serial number, and counts only once the partition's checkpoint has
// that number. Entries after the checkpoint's number are ignored, so a torn write there
// is harmless, and a broken entry up to that number is damage. After a truncation the
// same offsets are uploaded again: an entry replaces every earlier one that ends above
// its base offset.
type Manifest struct {
	Prefix Prefix
	// Size is the length of the file, or zero if there is no file.
	Size int64

	path      vfs.Path
	entriesAt int64
	before    int64 // the serial number before that of the first entry
}

// header is followed by the label.
type header struct {
	ID     [16]byte
	Before int64
}

// OpenManifest reads the header of the file at path. It does not decode the entries, but
// fails with errors.ErrUnsupported if one of them is in a newer format.
func OpenManifest(path vfs.Path) (Manifest, error) {
	m, data, err := readHeader(path)
	for at := m.entriesAt; err == nil && at < m.Size; at += entrySize {
		if _, err := entryKind.Unwrap(path.String(), data[at:]); errors.Is(err, errors.ErrUnsupported) {
			return Manifest{}, err
		}
	}
	return m, err
}

func readHeader(path vfs.Path) (m Manifest, data []byte, err error) {
	if data, err = path.ReadFile(); errors.Is(err, fs.ErrNotExist) {
		return m, nil, sidefile.Corrupt(path.String(), "it is missing")
	} else if err != nil {
		return m, nil, err
	}
	payload, err := headerKind.Unwrap(path.String(), data)
	if err != nil {
		return m, nil, err
	}
	var h header
	label, err := sidefile.Decode(path.String(), payload, &h)
	return Manifest{
		Prefix: Prefix{string(label), h.ID}, Size: int64(len(data)),
		path: path, entriesAt: int64(len(headerKind.Wrap(nil, payload))), before: h.Before,
	}, data, err
}

// ReadManifest returns the file at path, and its entries for the offsets from start
// up to end, as they were after the upload with the given serial number.
func ReadManifest(path vfs.Path, id [16]byte, serial, start, end int64) (Manifest, Entries, error) {
	m, data, err := readHeader(path)
	if err != nil {
		return Manifest{}, nil, err
	}
	if m.Prefix.ID != id || serial < m.before || m.room(serial) < 0 {
		return Manifest{}, nil, sidefile.Corrupt(path.String(), "it does not belong with the checkpoint")
	}
	entries, err := m.replay(data, serial)
	if err != nil {
		return Manifest{}, nil, err
	}
	if entries = entries.Below(end).From(start); !entries.Cover(start, end) {
		return Manifest{}, nil, sidefile.Corrupt(path.String(), "it lacks segments that the checkpoint counts as cold")
	}
	return m, entries, nil
}

// Recorded returns the entries of a partition's manifest as far as it can be read, and the serial
// number of the last. They may include uploads that were never committed, or were truncated.
func Recorded(path vfs.Path, id [16]byte) (entries Entries, serial int64) {
	m, data, err := readHeader(path)
	if err != nil || m.Prefix.ID != id {
		return nil, 0
	}
	for serial = m.before; m.room(serial) > 0; serial++ {
		if _, err := entryKind.Unwrap(path.String(), data[m.after(serial):]); err != nil {
			break
		}
	}
	entries, _ = m.replay(data, serial) // what is too short to decode counts as not recorded
	for i := len(entries) - 1; i > 0; i-- {
		if entries[i-1].Next != entries[i].Base { // retention dropped segments that were never uploaded
			return entries[i:], serial
		}
	}
	return entries, serial
}

// replay returns the entries as they were after the upload with the given serial number.
// If an entry is damaged, it returns those before it, and the error.
func (m *Manifest) replay(data []byte, serial int64) (entries Entries, err error) {
	for n := m.before; n < serial; n++ {
		var e Entry
		payload, err := entryKind.Unwrap(m.path.String(), data[m.after(n):]) // an entry in a newer format may be longer
		if err == nil {
			_, err = sidefile.Decode(m.path.String(), payload, &e)
		}
		if err != nil {
			return entries, err
		}
		entries = append(entries[:len(entries.Below(e.Base))], e)
	}
	return entries, nil
}

// WriteManifest atomically writes a file in which the last of entries has the given serial
// number. The caller syncs the directory.
func WriteManifest(path vfs.Path, prefix Prefix, serial int64, entries Entries) (Manifest, error) {
	m := Manifest{Prefix: prefix, path: path, before: serial - int64(len(entries))}
	data := headerKind.Wrap(nil, append(sidefile.Encode(nil, &header{prefix.ID, m.before}), prefix.Label...))
	m.entriesAt = int64(len(data))
	for i := range entries {
		data = entryKind.Wrap(data, entries[i].encode(nil))
	}
	m.Size = (m.after(serial+2*lowRoom+int64(len(entries))/4) + block - 1) / block * block
	return m, path.ReplaceFile(bytes.NewReader(append(data, make([]byte, m.Size-int64(len(data)))...)))
}

// after returns the file position that follows the entry with a serial number.
func (m *Manifest) after(serial int64) int64 { return m.entriesAt + (serial-m.before)*entrySize }

func (m *Manifest) room(serial int64) int64 {
	return (m.Size-m.entriesAt)/entrySize - (serial - m.before)
}

// Room reports whether the file can take an entry after a serial number, and
// whether it should be written anew because it can take only a few.
func (m *Manifest) Room(serial int64) (some, low bool) {
	if m.Size == 0 || serial < m.before { // beside an older checkpoint, the file may begin after serial
		return false, true
	}
	return m.room(serial) > 0, m.room(serial) < lowRoom
}

// Add durably writes the entry that follows a serial number.
func (m *Manifest) Add(serial int64, e *Entry) error {
	file, err := m.path.Open(os.O_RDWR)
	if err != nil {
		return err
	}
	err = m.path.WithReserve(func() error {
		_, err := file.WriteAt(entryKind.Wrap(nil, e.encode(nil)), m.after(serial))
		return err
	})
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
