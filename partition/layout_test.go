package partition

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// Two fields that are equal in testdata could trade places there unnoticed.
func TestFormat1Layout(t *testing.T) {
	c := checkpoint{
		ID: [16]byte{15: 1}, Start: 2, Mark: mark{3, log.Position{Byte: 4, Offset: 5}},
		Vouch:       segment.Vouch{Offsets: index.Digest{Entries: 6, Sum: 7}, Times: index.Digest{Entries: 8, Sum: 9}, Gaps: true},
		FirstAppend: 10, LastWrite: 11, DenseFrom: 12, OwnFrom: 13,
		Generation: 14, Cuts: [8]int64{15, 16, 17, 18, 19, 20, 21, 22}, HasSettings: true,
		Cold: coldMarks{LocalStart: 23, Published: 24, End: 25, Serial: 26, Version: 27},
	}
	require.Equal(t, fixture.Numbered(10, fixture.True, 1, fixture.False, 12, fixture.False, fixture.True, 5), sidefile.Encode(nil, &c))
	require.JSONEq(t, `{"overrides":{},"owner":{},"policy":true}`, string(storedSettings{policy: true}.encode()))
}
