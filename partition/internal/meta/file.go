package meta

import (
	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// File is a side file of two slots, which can be changed in place: see sidefile.Slots.
type File struct {
	Path vfs.Path
	kind sidefile.Kind
}

// Root is the directory of a partition. Once the directory is open, dir.Path is a vfs.Path.Ref,
// so use this also for messages.
func Root(dir *segment.Dir) vfs.Path { return vfs.At(dir.Path) }

// OpenDir opens a partition's directory, and makes dir find every file through it.
func OpenDir(dir *segment.Dir) (*vfs.Dir, error) {
	handle, err := Root(dir).OpenDir()
	if err == nil {
		dir.Path = handle.Path().Ref()
	}
	return handle, err
}

// SegmentFile is the path of one of a segment's files.
func SegmentFile(dir *segment.Dir, base int64, kind segment.FileKind) vfs.Path {
	return segfile.Path(dir.Path, base, string(kind))
}

// CheckpointFile is the file that holds the Checkpoint of dir.
func CheckpointFile(dir *segment.Dir) File {
	return File{Root(dir).Join(sidefile.CheckpointName), checkpointKind.In(sidefile.Format2)}
}

// SettingsFile is the file that holds the StoredSettings of dir.
func SettingsFile(dir *segment.Dir) File { return File{Root(dir).Join(sidefile.SettingsName), "SETS"} }

// Create makes or replaces the file atomically. The caller syncs the directory.
func (f File) Create(payload []byte) error { return f.kind.CreateSlots(f.Path, payload) }

// Read returns what the file holds. Another process may be writing it.
func (f File) Read() (sidefile.State, error) { return f.kind.ReadSlots(f.Path) }

// Open opens the file for writing.
func (f File) Open() (*sidefile.Slots, error) { return f.kind.OpenSlots(f.Path) }

// KeyIndexSuffix ends the name of each file of the key index. Package keyindex has their codec.
const KeyIndexSuffix = ".keys"

// ManifestPath is the path of the manifest in dir. Package cold has its codec.
func ManifestPath(dir *segment.Dir) vfs.Path { return Root(dir).Join(cold.ManifestName) }

// ReadManifest returns the manifest of dir, and the uploads that c counts. If the
// partition has never used a store, the result has only the prefix that it would use.
func ReadManifest(dir *segment.Dir, c *Checkpoint) (cold.Manifest, cold.Entries, error) {
	if !c.Cold.HasManifest() {
		return cold.Manifest{Prefix: cold.NewPrefix(Root(dir).String(), c.ID)}, nil, nil
	}
	return cold.ReadManifest(ManifestPath(dir), c.ID, c.Cold.Serial, c.Start, c.Cold.Uploaded)
}

// CreateEmptyLog creates a .log with no batches, which is how a directory records the offset
// at which its next record goes. The caller syncs the directory.
func CreateEmptyLog(dir *segment.Dir, base int64) error {
	seg, err := dir.Create(base, 0)
	if err != nil {
		return err
	}
	return seg.Close()
}
