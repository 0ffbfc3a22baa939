package cold

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// Two fields that are equal in a stored directory could trade places there unnoticed.
func TestFormat1Layout(t *testing.T) {
	e := Entry{
		Layout: segment.Layout{
			Info:        segment.Info{Base: 0, Next: 1, Size: 2, MaxTime: 3, WrittenAt: 4, Gaps: true},
			OffsetBytes: 5, TimeBytes: 6, Sum: 7, IndexSum: 8,
		},
		Owner: [16]byte{7: 9, 15: 10}, Epoch: 11, Nonce: 12,
	}
	require.Equal(t, fixture.Numbered(5, fixture.True, fixture.False, 8), sidefile.Encode(nil, &e))
	require.Equal(t, sidefile.Encode(nil, &e), e.encode(nil))
	require.Equal(t, "a/0000000000000009000000000000000a/00000000000000000000-11-0000000000000007-000000000000000c.segment", e.Name("a"))
	require.Equal(t, fixture.Numbered(3), sidefile.Encode(nil, &header{ID: [16]byte{15: 1}, Before: 2}))
	require.Equal(t, fixture.Numbered(6), sidefile.Encode(nil, &RemoteHeader{Version: 0, Start: 1, Epoch: 2, Time: 3, LastWrite: 4, NoTransactionsFrom: 5}))
}

// anyName is a store that has the same object under every name.
type anyName struct {
	tier.Store
	data []byte
}

func (s anyName) Get(_ context.Context, _ string, at, length int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(s.data), at, length)), nil
}

func fetch(ctx context.Context, name string, payload []byte) (*RemoteManifest, error) {
	data := remoteManifestKind.Wrap(nil, payload)
	return Store{anyName{data: data}}.Fetch(ctx, Version{object: tier.Object{Name: name, Size: int64(len(data))}})
}

// seeds returns from a store that a partition wrote its remote manifest, decoded and as a payload.
func seeds(f *testing.F) (*RemoteManifest, []byte) {
	files := fixture.Read(f, "../../partition/testdata/format-1-tiered/store")
	name := files.Find(f, "*/*/*.manifest")
	payload, err := remoteManifestKind.Unwrap(name, []byte(files[name]))
	require.NoError(f, err)
	a, err := fetch(f.Context(), name, payload)
	require.NoError(f, err)
	return a, payload
}

func requireSane(t *testing.T, entries Entries, start, end int64) {
	for _, e := range entries {
		require.True(t, 0 <= e.Base && e.Base <= start && start < e.Next, "%+v at %d", e, start)
		require.True(t, 0 <= e.Size && e.Size <= e.Size+e.OffsetBytes && e.Size+e.OffsetBytes <= e.Bytes(), "%+v", e)
		start = e.Next
	}
	require.GreaterOrEqual(t, start, end)
}

// FuzzManifest gives ReadManifest any header and entries in envelopes whose digests are right.
func FuzzManifest(f *testing.F) {
	a, _ := seeds(f)
	var entries []byte
	for i := range a.Entries {
		entries = sidefile.Encode(entries, &a.Entries[i])
	}
	for i, before := range []int64{0, math.MinInt64} { // from the second, the count of entries overflows
		f.Add(append(sidefile.Encode(nil, &header{Before: before}), a.Prefix.Label...), entries, int64(len(a.Entries)+i), a.Start, a.End())
	}
	f.Fuzz(func(t *testing.T, head, entries []byte, serial, start, end int64) {
		fixture.Frugal(t)
		data, disk := headerKind.Wrap(nil, head), sim.New().Use(t)
		for payload := range slices.Chunk(entries, binary.Size(Entry{})) {
			data = entryKind.Wrap(data, payload)
		}
		fixture.Files{ManifestName: string(data)}.Write(t, disk.Path())
		m, found, err := ReadManifest(vfs.At(disk.Path(ManifestName)), [16]byte{}, serial, start, end)
		if err != nil {
			require.ErrorIs(t, err, log.ErrCorrupt)
			return
		}
		requireSane(t, found, start, end)
		require.True(t, m.entriesAt <= m.after(serial) && m.after(serial) <= m.Size, "the next entry must go inside the file")
	})
}

// FuzzRemoteManifest gives Fetch any payload in an envelope whose digest is right.
func FuzzRemoteManifest(f *testing.F) {
	seed, payload := seeds(f)
	f.Add(payload)
	f.Add(bytes.Replace(payload, []byte(`"billing":`), []byte(`"billing":-`), 1))
	f.Fuzz(func(t *testing.T, payload []byte) {
		fixture.Frugal(t)
		a, err := fetch(t.Context(), seed.name(), payload)
		if err != nil {
			require.ErrorIs(t, err, log.ErrCorrupt)
			return
		}
		requireSane(t, a.Entries, a.Start, a.End())
		require.Equal(t, seed.Version, a.Version)
		for _, offset := range a.Cursors {
			require.GreaterOrEqual(t, offset, int64(0))
		}
	})
}
