package quarantine

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// The suffixes of quarantine files.
const (
	Torn    segment.FileKind = ".torn"    // written by recovery
	Damaged segment.FileKind = ".damaged" // written by a repair
)

// Files is the quarantine files of one partition.
type Files struct {
	dir   *segment.Dir
	files []file
}

type file struct {
	path         vfs.Path
	offset, size int64
}

// Find returns the quarantine files in a listing of dir.
func Find(dir *segment.Dir, l meta.Listing) *Files {
	q := &Files{dir: dir}
	for _, name := range slices.Concat(l.EndingIn(string(Torn)), l.EndingIn(string(Damaged))) {
		if offset, _, ok := segment.ParseName(name); ok {
			q.track(meta.Root(dir).Join(name), offset)
		}
	}
	return q
}

func (q *Files) track(path vfs.Path, offset int64) {
	info, _ := path.Stat() // even if the size is unknown, the name must count as taken
	q.files = append(q.files, file{path: path, offset: offset, size: info.Size})
}

// Add writes a new file and returns its path. The caller syncs the directory.
func (q *Files) Add(offset int64, suffix segment.FileKind, contents io.Reader) (string, error) {
	path := meta.SegmentFile(q.dir, offset, suffix)
	for n := 2; slices.ContainsFunc(q.files, func(f file) bool { return f.path.Base() == path.Base() }); n++ {
		path = meta.SegmentFile(q.dir, offset, segment.FileKind(fmt.Sprintf("-%d%s", n, suffix)))
	}
	if err := path.ReplaceFile(contents); err != nil {
		return "", err
	}
	q.track(path, offset)
	return path.String(), nil
}

// Space is the disk space that the files take.
func (q *Files) Space() (space int64) {
	for _, f := range q.files {
		space += budget.Blocks(f.size)
	}
	return space
}

// ExpireTornTails removes the torn tails below the start of the log.
func (q *Files) ExpireTornTails(start int64) {
	q.files = slices.DeleteFunc(q.files, func(f file) bool {
		if f.offset >= start || !strings.HasSuffix(f.path.Base(), string(Torn)) {
			return false
		}
		return f.path.Remove() == nil
	})
}

// ForgetDeleted stops counting the files that an operator has deleted.
func (q *Files) ForgetDeleted() {
	q.files = slices.DeleteFunc(q.files, func(f file) bool {
		exists, err := f.path.Exists()
		return err == nil && !exists
	})
}

// Paths returns the path of each file.
func (q *Files) Paths() (paths []string) {
	for _, f := range q.files {
		paths = append(paths, f.path.String())
	}
	return paths
}
