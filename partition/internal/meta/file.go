package meta

import (
	"path/filepath"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/segment"
)

// File is a side file of two slots, which can be changed in place: see sidefile.Slots.
type File struct {
	Path string
	kind sidefile.Kind
}

// CheckpointFile is the file that holds the Checkpoint of dir.
func CheckpointFile(dir string) File {
	return File{filepath.Join(dir, sidefile.CheckpointName), "CKPT"}
}

// SettingsFile is the file that holds the StoredSettings of dir.
func SettingsFile(dir string) File { return File{filepath.Join(dir, sidefile.SettingsName), "SETS"} }

// Create makes or replaces the file atomically. The caller syncs the directory.
func (f File) Create(payload []byte) error { return f.kind.CreateSlots(f.Path, payload) }

// Read returns what the file holds. Another process may be writing it.
func (f File) Read() (sidefile.State, error) { return f.kind.ReadSlots(f.Path) }

// Open opens the file for writing.
func (f File) Open() (*sidefile.Slots, error) { return f.kind.OpenSlots(f.Path) }

// ManifestPath is the path of the manifest in dir. Package cold has its codec.
func ManifestPath(dir string) string { return filepath.Join(dir, cold.ManifestName) }

// ReadManifest returns the manifest of dir, and the uploads that c counts. If the
// partition has never used a store, the result has only the prefix that it would use.
func ReadManifest(dir string, c *Checkpoint) (cold.Manifest, cold.Entries, error) {
	if !c.Cold.HasManifest() {
		return cold.Manifest{Prefix: cold.NewPrefix(dir, c.ID)}, nil, nil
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
