// Package cold keeps segments in a tier.Store, for package partition: what they
// are called, the records of which are there, and reading them back.
//
// A partition owns the objects under its Prefix:
//
//	<label>/<id>/<base>-<generation>-<digest>-<nonce>.segment   a segment.Image
//	<label>/<id>/<edition>.manifest                             an RemoteManifest
//
// No name is put twice, so a request that lands long after its caller gave up on
// it can harm nothing.
package cold

import (
	"encoding/hex"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"sort"
	"strings"

	"github.com/seglog/seglog/segment"
)

// Prefix is a partition's place in a store.
type Prefix struct {
	// Label is for people: the name that the partition's directory had at first.
	Label string
	ID    [16]byte
}

var unsafeInLabel = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// NewPrefix returns the home for a partition in dir.
func NewPrefix(dir string, id [16]byte) Prefix {
	return Prefix{Label: unsafeInLabel.ReplaceAllString(filepath.Base(dir), "_"), ID: id}
}

// ParsePrefix is the inverse of String.
func ParsePrefix(text string) (h Prefix, ok bool) {
	label, id, _ := strings.Cut(text, "/")
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != len(h.ID) {
		return h, false
	}
	return Prefix{Label: label, ID: [16]byte(raw)}, true
}

func (h Prefix) String() string { return fmt.Sprintf("%s/%x", h.Label, h.ID) }

// Entry is an uploaded segment. It is stored field for field.
type Entry struct {
	segment.Layout
	// Owner uploaded it, and alone may delete it. A copy of a partition inherits
	// the entries and the label, but has an ID of its own.
	Owner             [16]byte
	Generation, Nonce uint64
}

const segmentSuffix, archiveSuffix = ".segment", ".manifest"

// Name is that of the entry's object.
func (e *Entry) Name(label string) string {
	return fmt.Sprintf("%v/%020d-%d-%016x-%016x%s", Prefix{label, e.Owner}, e.Base, e.Generation, e.Sum, e.Nonce, segmentSuffix)
}

// Entries are in order, with no holes. They are shared, so a change makes new ones.
type Entries []Entry

// From returns those that reach offset or lie above it.
func (es Entries) From(offset int64) Entries { return es[len(es.Below(offset)):] }

// Below returns those that lie wholly below offset.
func (es Entries) Below(offset int64) Entries {
	n := sort.Search(len(es), func(i int) bool { return es[i].Next > offset })
	return es[:n:n]
}

// Cover reports whether the entries hold just the offsets from start up to end.
func (es Entries) Cover(start, end int64) bool {
	if len(es) == 0 {
		return start >= end
	}
	for i, e := range es {
		// Positions have 31 bits, so no file of a segment reaches 4 GiB.
		sized := min(e.Size, e.OffsetBytes, e.TimeBytes) >= 0 && max(e.Size, e.OffsetBytes, e.TimeBytes) <= math.MaxUint32
		if !sized || e.Base < 0 || e.Next <= e.Base || i > 0 && e.Base != es[i-1].Next {
			return false
		}
	}
	return es[0].Base <= start && start < es[0].Next && es[len(es)-1].Next == end
}
