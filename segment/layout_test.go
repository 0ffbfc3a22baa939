package segment

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
)

// A seal that is misread may just be rebuilt, so opening old files does not prove its layout.
func TestFormat1Layout(t *testing.T) {
	file := sealFile{
		ID: [16]byte{15: 1}, Base: 2, Next: 3, Size: 4, MaxTime: 5, WrittenAt: 6, ClockBehind: true,
		Digests: Vouch{Offsets: index.Digest{Entries: 7, Sum: 8}, Times: index.Digest{Entries: 9, Sum: 10}},
	}
	require.Equal(t, fixture.Numbered(7, fixture.True, 4, fixture.False), sidefile.Encode(nil, &file))
}
