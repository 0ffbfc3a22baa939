package vfs

import (
	"regexp"
	"slices"
	"strings"
)

// systemName matches what file systems, desktops and file servers put on a volume unasked.
var systemName = regexp.MustCompile(`(?i)^(` + strings.Join([]string{
	`lost\+found`, `\.Trash(-\d+)?`, `\.directory`, `a?quota\.(user|group)`, // Linux
	`\.DS_Store`, `\.Spotlight-V100`, `\.fseventsd`, `\.Trashes`, `\.TemporaryItems`, // macOS
	`\.DocumentRevisions-V100`, `\.VolumeIcon\.icns`, `\.metadata_never_index`, `\.localized`, `\._\.Trashes`,
	`System Volume Information`, `\$RECYCLE\.BIN`, `desktop\.ini`, `Thumbs\.db`, // Windows
	`\.snapshots?`, `\.zfs`, `@eaDir`, `#recycle`, `#snapshot`, // snapshots and file servers
}, "|") + `)$`)

// IsSystemFile reports whether name, which is in the sorted listing of a directory, is a
// file or directory that the system made. It may not be readable.
func IsSystemFile(name string, listing []string) bool {
	// On a volume that has no extended attributes, macOS keeps those of NAME in ._NAME.
	if described, ok := strings.CutPrefix(name, "._"); ok {
		if _, found := slices.BinarySearch(listing, described); found {
			return true
		}
	}
	return systemName.MatchString(name)
}

// ListWithoutSystemFiles is List without the names for which IsSystemFile is true.
func (p Path) ListWithoutSystemFiles() ([]string, error) {
	names, err := p.List()
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return IsSystemFile(name, names) }), err
}
