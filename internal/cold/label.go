package cold

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cespare/xxhash/v2"
)

var unsafeInLabel = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// NewPrefix returns the prefix for a partition in dir.
func NewPrefix(dir string, id [16]byte) Prefix {
	return Prefix{Label: Label(filepath.Base(dir)), ID: id}
}

// Label returns the label for a directory's name. If the name has characters that are not
// safe in every store, the label ends in a digest of it, so that no other name has that label.
func Label(name string) string {
	const longest = 255 - len("~0123456789abcdef") // a tier.Dir makes a file name of the label
	plain := PlainLabel(name)
	if plain == name {
		return name
	}
	return fmt.Sprintf("%.*s~%016x", longest, plain, xxhash.Sum64String(name))
}

// PlainLabel is Label without the digest. Older partitions have such labels, and keep them,
// so "a_b" may stand for "a b" as well as for itself.
func PlainLabel(name string) string { return unsafeInLabel.ReplaceAllString(name, "_") }

// Naming says what the name of a remote manifest may leave in doubt. Older manifests lack it.
type Naming struct {
	// Label has the right letter case, which a store that ignores case may not keep.
	Label string `json:"label,omitempty"`
	// Directory is the Label of the name that the partition's directory has now.
	Directory string `json:"directory,omitempty"`
}

// NewNaming returns the Naming of a partition in dir.
func NewNaming(prefix Prefix, dir string) Naming {
	return Naming{Label: prefix.Label, Directory: Label(filepath.Base(dir))}
}

// MayBeNamed reports whether m may be of a partition whose directory was first called name.
func (m *RemoteManifest) MayBeNamed(name string) bool {
	label, directory := m.Prefix.Label, m.Naming.Directory
	if label == Label(name) {
		// An older partition in "a b" has the label of "a_b", and its Directory shows that.
		return !strings.HasPrefix(directory, label+"~")
	}
	return label == PlainLabel(name) && (directory == "" || directory == Label(name))
}
