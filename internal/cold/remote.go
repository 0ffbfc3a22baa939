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

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/tier"
)

const remoteManifestKind sidefile.Kind = "ARCH"

// RemoteManifest is the store's copy of a manifest, with everything else that a restore
// needs. Of the remote manifests under one prefix, only the highest version counts.
//
// Its payload is the RemoteHeader, a u32 count, the entries, and the Extras as JSON.
type RemoteManifest struct {
	Prefix Prefix
	RemoteHeader
	Entries Entries
	Extras
}

// RemoteHeader is the fixed part of a RemoteManifest. Times are in milliseconds.
type RemoteHeader struct {
	Version, Start     int64
	Epoch              uint64
	Time, LastWrite    int64
	NoTransactionsFrom int64 // as in the partition's checkpoint
}

// Extras are the rest of a RemoteManifest.
type Extras struct {
	Settings      json.RawMessage  `json:"settings"`
	Cursors       map[string]int64 `json:"cursors"`
	TopicMetadata json.RawMessage  `json:"note,omitempty"`
	Naming        Naming           `json:"naming,omitzero"`
}

// End is one past the last offset that the remote manifest lists.
func (m *RemoteManifest) End() int64 { return m.Entries.End(m.Start) }

func (m *RemoteManifest) name() string {
	return fmt.Sprintf("%v/%020d%s", m.Prefix, m.Version, manifestSuffix)
}

// RemoteManifestBytes is about the size of a remote manifest with that many entries.
func RemoteManifestBytes(entries int) int64 { return int64(entries) * entrySize }

// Publish stores and verifies a remote manifest.
func (s Store) Publish(ctx context.Context, m *RemoteManifest) error {
	extras, err := json.Marshal(m.Extras)
	if err != nil {
		return err
	}
	data := remoteManifestKind.WrapFunc(nil, int(RemoteManifestBytes(len(m.Entries)))+len(extras), func(dst []byte) []byte {
		dst = binary.BigEndian.AppendUint32(sidefile.Encode(dst, &m.RemoteHeader), uint32(len(m.Entries)))
		for i := range m.Entries {
			dst = m.Entries[i].encode(dst)
		}
		return append(dst, extras...)
	})
	return s.put(ctx, m.name(), bytes.NewReader(data), int64(len(data)), xxhash.Sum64(data))
}

// parseManifestName reports whether an object is a remote manifest, finished or not.
func parseManifestName(name string) (prefix Prefix, version int64, ok bool) {
	number, isManifest := strings.CutSuffix(path.Base(name), manifestSuffix)
	version, err := strconv.ParseInt(number, 10, 64)
	prefix, ok = ParsePrefix(path.Dir(name))
	return prefix, version, ok && isManifest && err == nil
}

// Version is a remote manifest as a listing shows it.
type Version struct {
	Number int64
	object tier.Object
}

// LatestManifests returns the highest version under each prefix in a listing.
func LatestManifests(listing []tier.Object) map[Prefix]Version {
	last := map[Prefix]Version{}
	for _, o := range listing {
		prefix, number, ok := parseManifestName(o.Name)
		if ok && !o.Unfinished && number > last[prefix].Number {
			last[prefix] = Version{number, o}
		}
	}
	return last
}

// RemoteManifests returns the latest remote manifest of each partition whose objects' names
// start with under and whose label is wanted, in the order of their prefixes. With an
// error, it returns those that it could read.
func (s Store) RemoteManifests(ctx context.Context, under string, wanted func(label string) bool) (found []*RemoteManifest, err error) {
	listing, err := s.List(ctx, under)
	if err != nil {
		return nil, err
	}
	for prefix, version := range LatestManifests(listing) {
		if wanted(prefix.Label) && !errors.Is(err, errs.ErrUnavailable) {
			m, fetchErr := s.Fetch(ctx, version)
			err = errors.Join(err, fetchErr)
			// A store that ignores case also lists the labels that differ only in that.
			if fetchErr == nil && strings.HasPrefix(m.name(), under) && wanted(m.Prefix.Label) {
				found = append(found, m)
			}
		}
	}
	slices.SortFunc(found, func(a, b *RemoteManifest) int { return strings.Compare(a.Prefix.String(), b.Prefix.String()) })
	return found, err
}

// Find returns the latest remote manifest of each partition that has name as its label or
// its whole prefix, or of every partition if name is empty. With an error, it returns
// those that it could read.
func (s Store) Find(ctx context.Context, name string) ([]*RemoteManifest, error) {
	name = strings.TrimSuffix(name, "/")
	if name != "" {
		name += "/"
	}
	return s.RemoteManifests(ctx, name, func(string) bool { return true })
}

// FindNamed returns the latest remote manifest of each partition whose directory may first
// have been called name. With an error, it returns those that it could read.
func (s Store) FindNamed(ctx context.Context, name string) ([]*RemoteManifest, error) {
	found, err := s.Find(ctx, Label(name))
	if plain := PlainLabel(name); plain != name && err == nil {
		var older []*RemoteManifest
		older, err = s.Find(ctx, plain)
		found = append(found, older...)
	}
	return slices.DeleteFunc(found, func(m *RemoteManifest) bool { return !m.MayBeNamed(name) }), err
}

// Fetch downloads and decodes a remote manifest.
func (s Store) Fetch(ctx context.Context, version Version) (m *RemoteManifest, err error) {
	o := version.object
	_, err = DownloadTwice(o.Name, func(bool) ([]byte, bool, error) {
		data := make([]byte, min(max(o.Size, 1), 1<<30))
		n, err := s.ReadAt(ctx, o.Name, -1, data, 0)
		if err != nil {
			return nil, errors.Is(err, log.ErrCorrupt), err
		}
		m, err = decodeRemoteManifest(o.Name, data[:n])
		return data[:n], errors.Is(err, log.ErrCorrupt), err
	}, bytes.Equal)
	return m, err
}

func decodeRemoteManifest(name string, data []byte) (*RemoteManifest, error) {
	m := new(RemoteManifest)
	m.Prefix, _, _ = parseManifestName(name)
	var head struct {
		RemoteHeader RemoteHeader
		Count        uint32
	}
	rest, err := remoteManifestKind.Unwrap(name, data)
	if err == nil {
		rest, err = sidefile.Decode(name, rest, &head)
	}
	m.RemoteHeader = head.RemoteHeader
	for ; err == nil && head.Count > 0; head.Count-- {
		var e Entry
		rest, err = sidefile.Decode(name, rest, &e)
		m.Entries = append(m.Entries, e)
	}
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(rest, &m.Extras)
	validOffsets := m.Start >= 0 && m.Entries.Cover(m.Start, m.End())
	if err != nil || m.name() != name || !validOffsets {
		return nil, sidefile.Corrupt(name, "it contradicts itself")
	}
	if strings.EqualFold(m.Naming.Label, m.Prefix.Label) {
		m.Prefix.Label = m.Naming.Label
	}
	for cursor, offset := range m.Cursors {
		if offset < 0 {
			return nil, sidefile.Corrupt(name, fmt.Sprintf("the cursor %q is negative", cursor))
		}
	}
	return m, nil
}

// ErrLaterState is the error for a directory whose checkpoint is older than its remote manifest.
func ErrLaterState(prefix Prefix) error {
	return fmt.Errorf("the store has a later state of %v than this directory, which must be a copy of its files or an old snapshot; "+
		"use Restore for the later state, or Backup for a partition that goes on from this one; "+
		"or, if no other directory has this log, remove %s and repair", prefix, sidefile.CheckpointName)
}
