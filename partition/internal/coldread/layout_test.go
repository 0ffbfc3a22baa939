package coldread

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/tier"
)

// anyName is a store that has the same object under every name.
type anyName struct {
	tier.Store
	data []byte
}

func (s anyName) Get(_ context.Context, _ string, at, length int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(s.data), at, length)), nil
}

// FuzzLayout reads a sound object by any entry that a manifest or a remote manifest would pass.
func FuzzLayout(f *testing.F) {
	const path = "../../testdata/format-1-tiered/store"
	files := fixture.Read(f, path)
	store, err := tier.ExistingDir(path)
	require.NoError(f, err)
	found, err := cold.Store{Tier: store}.Find(f.Context(), "")
	require.NoError(f, err)
	a := found[0]
	seed := a.Entries[0]
	object := []byte(files[seed.Name(a.Prefix.Label)])
	for _, timeBytes := range []int64{seed.TimeBytes, 1 << 30, math.MaxInt64} {
		f.Add(seed.Base, seed.Next, seed.Size, seed.OffsetBytes, timeBytes, false, true)
	}
	f.Fuzz(func(t *testing.T, base, next, size, offsetBytes, timeBytes int64, gaps, digestMatches bool) {
		fixture.Frugal(t)
		e := seed
		e.Base, e.Next, e.Size, e.OffsetBytes, e.TimeBytes, e.Gaps = base, next, size, offsetBytes, timeBytes, gaps
		if !(cold.Entries{e}).Cover(base, next) {
			return
		}
		if digestMatches && size <= e.Bytes() && e.Bytes() <= int64(len(object)) {
			e.IndexSum = xxhash.Sum64(object[size:e.Bytes()])
		}
		source := NewSource(cold.Store{Tier: anyName{data: object}})
		defer source.Close()
		stream := source.NewStream(a.Prefix.Label, true)
		found, err := stream.Verify(t.Context(), cold.Entries{e})
		require.NoError(t, err)
		require.LessOrEqual(t, found.Records, seed.Next-seed.Base)
		seg, err := stream.Open(t.Context(), cold.Entries{e}, true)
		require.NoError(t, err)
		for _, offset := range []int64{base, base + (next-base)/2, next - 1} {
			batches, _, err := seg.Get(nil, offset)
			require.True(t, err == nil || errors.Is(err, log.ErrCorrupt), err)
			require.True(t, bytes.Contains(object, batches))
		}
		offset, err := seg.Search(seed.MaxTime)
		require.NoError(t, err)
		require.True(t, base <= offset && offset <= next)
	})
}
