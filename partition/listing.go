package partition

import (
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// listing is the names in a partition's directory, sorted by what they are.
type listing struct {
	names    []string
	segments map[segment.FileKind][]int64 // base offsets, ascending
}

func list(dir string) (listing, error) {
	names, err := vfs.List(dir)
	l := listing{names: names, segments: map[segment.FileKind][]int64{}}
	for _, name := range names {
		if base, kind, ok := segment.ParseName(name); ok {
			l.segments[kind] = append(l.segments[kind], base)
		}
	}
	return l, err
}

func (l listing) logs() []int64 { return l.segments[segment.Log] }

func (l listing) has(name string) bool {
	_, found := slices.BinarySearch(l.names, name)
	return found
}

func (l listing) hasFile(base int64, kind segment.FileKind) bool {
	_, found := slices.BinarySearch(l.segments[kind], base)
	return found
}

func (l listing) endingIn(suffix string) (names []string) {
	for _, name := range l.names {
		if strings.HasSuffix(name, suffix) {
			names = append(names, name)
		}
	}
	return names
}

// isOurs reports whether there is a file that seglog makes only after a checkpoint.
func (l listing) isOurs() bool {
	return l.has(checkpointName) || l.has(settingsName) || l.has(intentName) || l.has(manifestName) ||
		len(l.segments[segment.Seal]) > 0 || len(l.cursors()) > 0
}

func (l listing) cursors() []string {
	return slices.DeleteFunc(l.endingIn(cursorSuffix), func(name string) bool { return !strings.HasPrefix(name, cursorPrefix) })
}

// logAfter returns the first base above base, or limit if that is lower.
func (l listing) logAfter(base, limit int64) int64 {
	if i, _ := slices.BinarySearch(l.logs(), base+1); i < len(l.logs()) {
		return min(l.logs()[i], limit)
	}
	return limit
}

// logCovering returns the last base at or below offset, or offset if there is none.
func (l listing) logCovering(offset int64) int64 {
	i, found := slices.BinarySearch(l.logs(), offset)
	if found || i == 0 {
		return offset
	}
	return l.logs()[i-1]
}

// bases returns every base offset that has any of a segment's files.
func (l listing) bases() []int64 {
	bases := slices.Concat(l.logs(), l.segments[segment.OffsetIndex], l.segments[segment.TimeIndex], l.segments[segment.Seal])
	slices.Sort(bases)
	return slices.Compact(bases)
}
