package cold

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/seglog/seglog/segment"
)

// Prefix is what the names of a partition's objects start with.
type Prefix struct {
	// Label stands for the name that the partition's directory had at first: see func Label.
	Label string
	ID    [16]byte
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

// Entry describes an uploaded segment. It is stored field for field, so a change here
// is a change of format.
type Entry struct {
	segment.Layout
	// Owner is the ID of the partition that uploaded the object, and alone may delete
	// it. A backup or a restored copy inherits the entries and the label, but has an ID
	// of its own.
	Owner        [16]byte
	Epoch, Nonce uint64
}

// WasDamaged reports whether the segment was known to be damaged when it was uploaded. A nonce
// of 32 bits marks that, so that the format needs no field for it.
func (e *Entry) WasDamaged() bool { return e.Nonce <= math.MaxUint32 }

// encode appends what sidefile.Encode would. It avoids reflection, because each remote
// manifest holds every entry.
func (e *Entry) encode(dst []byte) []byte {
	be := binary.BigEndian
	for _, n := range [...]int64{e.Base, e.Next, e.Size, e.MaxTime, e.WrittenAt} {
		dst = be.AppendUint64(dst, uint64(n))
	}
	for _, isSet := range [...]bool{e.Gaps, e.ClockBehind} {
		var flag byte
		if isSet {
			flag = 1
		}
		dst = append(dst, flag)
	}
	for _, n := range [...]uint64{uint64(e.OffsetBytes), uint64(e.TimeBytes), e.Sum, e.IndexSum} {
		dst = be.AppendUint64(dst, n)
	}
	dst = append(dst, e.Owner[:]...)
	return be.AppendUint64(be.AppendUint64(dst, e.Epoch), e.Nonce)
}

const segmentSuffix, manifestSuffix = ".segment", ".manifest"

// Name returns the name of the entry's object.
func (e *Entry) Name(label string) string {
	return fmt.Sprintf("%v/%020d-%d-%016x-%016x%s", Prefix{label, e.Owner}, e.Base, e.Epoch, e.Sum, e.Nonce, segmentSuffix)
}

// Entries are consecutive segments, oldest first. Snapshots share them, so an element
// is never changed in place.
type Entries []Entry

// From returns the entries that cover offset or lie above it.
func (es Entries) From(offset int64) Entries { return es[len(es.Below(offset)):] }

// Below returns the entries that lie wholly below offset.
func (es Entries) Below(offset int64) Entries {
	n := sort.Search(len(es), func(i int) bool { return es[i].Next > offset })
	return es[:n:n]
}

// End returns the offset after the last entry, or ifEmpty if there are no entries.
func (es Entries) End(ifEmpty int64) int64 {
	if len(es) == 0 {
		return ifEmpty
	}
	return es[len(es)-1].Next
}

// GapFreeFrom returns an offset from which the entries have no gap in their offsets.
func (es Entries) GapFreeFrom() int64 {
	for _, e := range slices.Backward(es) {
		if e.Gaps {
			return e.Next
		}
	}
	return 0
}

// Cover reports whether the entries are valid, and hold the offsets from start up to end
// with no entry to spare.
func (es Entries) Cover(start, end int64) bool {
	if len(es) == 0 {
		return start >= end
	}
	for i, e := range es {
		// Positions have 31 bits, so no file of a segment reaches 4 GiB.
		validSizes := min(e.Size, e.OffsetBytes, e.TimeBytes) >= 0 && max(e.Size, e.OffsetBytes, e.TimeBytes) <= math.MaxUint32
		validOffsets := 0 <= e.Base && e.Base < e.Next
		consecutive := i == 0 || e.Base == es[i-1].Next
		if !validSizes || !validOffsets || !consecutive {
			return false
		}
	}
	return es[0].Base <= start && start < es[0].Next && es[len(es)-1].Next == end
}
