package meta

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/segment"
)

// Listing is the files that a partition's directory held at one time.
type Listing struct {
	dir   *segment.Dir
	names []string
	bases map[segment.FileKind][]int64
}

// List lists dir, and refuses one that is Redpanda's. With an error, the listing is empty.
func List(dir *segment.Dir) (Listing, error) {
	names, err := Root(dir).List()
	l := Listing{dir: dir, names: names, bases: map[segment.FileKind][]int64{}}
	for _, name := range names {
		if base, kind, ok := segment.ParseName(name); ok {
			l.bases[kind] = append(l.bases[kind], base)
		}
	}
	if len(l.bases[segment.Log]) == 0 {
		for _, name := range names {
			if err := segfile.CheckNotRedpandas(Root(dir), name); err != nil {
				return Listing{dir: dir}, err
			}
		}
	}
	return l, err
}

// Bases returns the base offsets of the segment files of one kind, in ascending order.
func (l Listing) Bases(kind segment.FileKind) []int64 { return l.bases[kind] }

// AllBases returns every base offset that has any of a segment's files, in ascending order.
func (l Listing) AllBases() []int64 {
	bases := slices.Clone(l.bases[segment.Log])
	for _, kind := range segfile.Derived {
		bases = append(bases, l.bases[segment.FileKind(kind)]...)
	}
	slices.Sort(bases)
	return slices.Compact(bases)
}

// Without returns the listing without the files of some segments.
func (l Listing) Without(bases []int64) Listing {
	if len(bases) == 0 {
		return l
	}
	l.bases = maps.Clone(l.bases)
	for kind, all := range l.bases {
		l.bases[kind] = slices.DeleteFunc(slices.Clone(all), func(base int64) bool {
			_, found := slices.BinarySearch(bases, base)
			return found
		})
	}
	return l
}

// Has reports whether there is a file with a name.
func (l Listing) Has(name string) bool {
	_, found := slices.BinarySearch(l.names, name)
	return found
}

// HasFile reports whether the segment at base has its file of one kind.
func (l Listing) HasFile(base int64, kind segment.FileKind) bool {
	_, found := slices.BinarySearch(l.bases[kind], base)
	return found
}

// EndingIn returns the names that have a suffix.
func (l Listing) EndingIn(suffix string) []string {
	return slices.DeleteFunc(slices.Clone(l.names), func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

// Adopted reports whether seglog has written to the directory: whether it has a checkpoint,
// or any file that seglog creates only after one.
func (l Listing) Adopted() bool {
	sideFiles := []string{sidefile.CheckpointName, sidefile.SettingsName, truncationName, cold.ManifestName}
	return slices.ContainsFunc(sideFiles, l.Has) || len(l.bases[segment.Seal]) > 0 || len(l.CursorFiles()) > 0
}

// CursorFiles returns the file of each cursor.
func (l Listing) CursorFiles() (files []File) {
	for _, name := range l.EndingIn(cursorSuffix) {
		if strings.HasPrefix(name, cursorPrefix) {
			files = append(files, File{Root(l.dir).Join(name), cursorKind})
		}
	}
	return files
}

// LogAfter returns the base offset of the first .log above base, or limit if that is lower.
func (l Listing) LogAfter(base, limit int64) int64 {
	logs := l.bases[segment.Log]
	if i, _ := slices.BinarySearch(logs, base+1); i < len(logs) {
		return min(logs[i], limit)
	}
	return limit
}

// LogCovering returns the base offset of the last .log at or below offset, or offset if
// there is none.
func (l Listing) LogCovering(offset int64) int64 {
	logs := l.bases[segment.Log]
	i, found := slices.BinarySearch(logs, offset)
	if found || i == 0 {
		return offset
	}
	return logs[i-1]
}

// IsBeingDeleted reports whether the removal of a topic has begun on dir.
func IsBeingDeleted(dir *segment.Dir) bool {
	if marked, _ := Root(dir).Join(sidefile.DeletedName).Exists(); marked {
		return true
	}
	names, err := Root(dir).List() // the mark is removed last
	return len(names) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist))
}
