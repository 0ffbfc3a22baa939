package cold

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/tier"
)

const archiveKind sidefile.Kind = "ARCH"

// RemoteManifest is the copy of a manifest that the store holds, with all else that it
// takes to make the partition again. Of a home's archives the last edition counts.
//
// Its payload is the Facts, a u32 count, the entries, and the Extras as JSON.
type RemoteManifest struct {
	Prefix Prefix
	Facts
	Entries Entries
	Extras
}

// Facts are the fixed part of an RemoteManifest. Times are in milliseconds.
type Facts struct {
	Version, Start  int64
	Generation      uint64
	Time, LastWrite int64
	OwnFrom         int64 // as in the partition's checkpoint
}

// Extras are the rest of an RemoteManifest.
type Extras struct {
	Settings      json.RawMessage  `json:"settings"`
	Cursors       map[string]int64 `json:"cursors"`
	TopicMetadata json.RawMessage  `json:"note,omitempty"`
}

// TopicStore is a store under which a partition adds a note to its archives.
type TopicStore struct {
	tier.Store
	TopicMetadata func() json.RawMessage
}

// End is one past the last offset that the archive holds.
func (a *RemoteManifest) End() int64 {
	if len(a.Entries) == 0 {
		return a.Start
	}
	return a.Entries[len(a.Entries)-1].Next
}

func (a *RemoteManifest) name() string {
	return fmt.Sprintf("%v/%020d%s", a.Prefix, a.Version, archiveSuffix)
}

// RemoteManifestBytes is about the size of an archive of so many entries.
func RemoteManifestBytes(entries int) int64 { return int64(entries) * entrySize }

// Publish stores and verifies an archive.
func (s Store) Publish(ctx context.Context, a *RemoteManifest) error {
	payload := binary.BigEndian.AppendUint32(sidefile.Encode(nil, &a.Facts), uint32(len(a.Entries)))
	for i := range a.Entries {
		payload = sidefile.Encode(payload, &a.Entries[i])
	}
	extras, err := json.Marshal(a.Extras)
	if err != nil {
		return err
	}
	data := archiveKind.Wrap(nil, append(payload, extras...))
	return s.put(ctx, a.name(), bytes.NewReader(data), int64(len(data)), xxhash.Sum64(data))
}

// parseArchiveName reports whether an object is an archive, finished or not.
func parseArchiveName(name string) (home Prefix, edition int64, ok bool) {
	number, isArchive := strings.CutSuffix(path.Base(name), archiveSuffix)
	edition, err := strconv.ParseInt(number, 10, 64)
	home, ok = ParsePrefix(path.Dir(name))
	return home, edition, ok && isArchive && err == nil
}

// Version is an archive in a listing.
type Version struct {
	Number int64
	object tier.Object
}

// LatestManifests returns the last edition of each home in a listing.
func LatestManifests(listing []tier.Object) map[Prefix]Version {
	last := map[Prefix]Version{}
	for _, o := range listing {
		if home, number, ok := parseArchiveName(o.Name); ok && !o.Unfinished && number > last[home].Number {
			last[home] = Version{number, o}
		}
	}
	return last
}

// RemoteManifests returns the last archive of each home under a prefix whose label is wanted,
// in the order of their names. With an error, it returns those that it could read.
func (s Store) RemoteManifests(ctx context.Context, prefix string, wanted func(label string) bool) (found []*RemoteManifest, err error) {
	if h, ok := s.Tier.(holding); ok {
		return []*RemoteManifest{h.archive}, nil
	}
	listing, err := s.List(ctx, prefix)
	if err != nil {
		return nil, err
	}
	for home, edition := range LatestManifests(listing) {
		if wanted(home.Label) && !errors.Is(err, ErrUnavailable) {
			a, fetchErr := s.Fetch(ctx, edition)
			if err = errors.Join(err, fetchErr); fetchErr == nil {
				found = append(found, a)
			}
		}
	}
	slices.SortFunc(found, func(a, b *RemoteManifest) int { return strings.Compare(a.Prefix.String(), b.Prefix.String()) })
	return found, err
}

// Prefetched returns a store that serves only RemoteManifests, with one that was fetched
// already. A restore from it makes no request.
func Prefetched(a *RemoteManifest) tier.Store { return holding{archive: a} }

type holding struct {
	tier.Store
	archive *RemoteManifest
}

// Fetch reads an archive. It believes in damage only if a second download has the same.
func (s Store) Fetch(ctx context.Context, edition Version) (*RemoteManifest, error) {
	a, first, err := s.download(ctx, edition.object)
	if !errors.Is(err, log.ErrCorrupt) {
		return a, err
	}
	a, second, err := s.download(ctx, edition.object)
	if errors.Is(err, log.ErrCorrupt) && !bytes.Equal(first, second) {
		return nil, InconsistentDownload(edition.object.Name)
	}
	return a, err
}

func (s Store) download(ctx context.Context, o tier.Object) (*RemoteManifest, []byte, error) {
	data := make([]byte, min(max(o.Size, 1), 1<<30))
	n, err := s.readAt(ctx, o.Name, -1, data, 0)
	if err != nil {
		return nil, nil, err
	}
	a, err := decodeArchive(o.Name, data[:n])
	return a, data[:n], err
}

func decodeArchive(name string, data []byte) (*RemoteManifest, error) {
	a := new(RemoteManifest)
	a.Prefix, _, _ = parseArchiveName(name)
	var head struct {
		Facts Facts
		Count uint32
	}
	rest, err := archiveKind.Unwrap(name, data)
	if err == nil {
		rest, err = sidefile.Decode(name, rest, &head)
	}
	for a.Facts = head.Facts; err == nil && head.Count > 0; head.Count-- {
		var e Entry
		rest, err = sidefile.Decode(name, rest, &e)
		a.Entries = append(a.Entries, e)
	}
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(rest, &a.Extras) != nil || a.name() != name || a.Start < 0 || !a.Entries.Cover(a.Start, a.End()) {
		return nil, sidefile.Corrupt(name, "it contradicts itself")
	}
	for cursor, offset := range a.Cursors {
		if offset < 0 {
			return nil, sidefile.Corrupt(name, fmt.Sprintf("the cursor %q is negative", cursor))
		}
	}
	return a, nil
}

// Garbage returns the names in a listing of the archive's home that it has no use
// for. The caller knows that no upload is under way, or newer than the archive.
func (a *RemoteManifest) Garbage(listing []tier.Object) (names []string) {
	live := make(map[string]bool, len(a.Entries))
	for i := range a.Entries {
		live[a.Entries[i].Name(a.Prefix.Label)] = true
	}
	for _, o := range listing {
		_, edition, isArchive := parseArchiveName(o.Name)
		if path.Dir(o.Name) == a.Prefix.String() && (isArchive && edition < a.Version || strings.HasSuffix(o.Name, segmentSuffix) && !live[o.Name]) {
			names = append(names, o.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Lacking returns the entries that a listing does not have whole.
func (es Entries) Lacking(label string, listing []tier.Object) (lacking []Entry) {
	sizes := make(map[string]int64, len(listing))
	for _, o := range listing {
		if !o.Unfinished {
			sizes[o.Name] = o.Size
		}
	}
	for _, e := range es {
		if size, ok := sizes[e.Name(label)]; !ok || size != e.Bytes() {
			lacking = append(lacking, e)
		}
	}
	return lacking
}

// AnyListed reports whether a listing has the object of any entry, of whatever size.
func (es Entries) AnyListed(label string, listing []tier.Object) bool {
	names := make(map[string]bool, len(es))
	for i := range es {
		names[es[i].Name(label)] = true
	}
	return slices.ContainsFunc(listing, func(o tier.Object) bool { return names[o.Name] && !o.Unfinished })
}

// Purge deletes all that is in a home. The archives go first, oldest first, so that
// what an interruption leaves either restores as it was or not at all. It calls
// beforeLast when one object is left, and so never for a home that is empty.
func (s Store) Purge(ctx context.Context, home Prefix, beforeLast func() error) error {
	listing, err := s.List(ctx, home.String()+"/")
	slices.SortFunc(listing, func(a, b tier.Object) int { return strings.Compare(a.Name, b.Name) })
	var names []string
	for _, suffix := range []string{archiveSuffix, segmentSuffix} {
		for _, o := range listing {
			if strings.HasSuffix(o.Name, suffix) {
				names = append(names, o.Name)
			}
		}
	}
	names = slices.Compact(names)
	for i, name := range names {
		if err == nil && i == len(names)-1 {
			err = beforeLast()
		}
		if err == nil {
			err = s.Delete(ctx, name)
		}
	}
	return err
}
