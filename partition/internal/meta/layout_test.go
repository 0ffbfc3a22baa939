package meta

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
func TestFormat1And2Layout(t *testing.T) {
	c := Checkpoint{
		ID: [16]byte{15: 1}, Start: 2, Synced: Position{3, log.Position{Byte: 4, Offset: 5}},
		IndexDigests: segment.Vouch{Offsets: index.Digest{Entries: 6, Sum: 7}, Times: index.Digest{Entries: 8, Sum: 9}, Gaps: true},
		FirstAppend:  10, LastWrite: 11, GapFreeFrom: 12, NoTransactionsFrom: 13,
		Epoch: 14, TruncationPoints: [8]int64{15, 16, 17, 18, 19, 20, 21, 22}, HasSettings: true,
		Cold: ColdState{LocalStart: 23, Published: 24, Uploaded: 25, Serial: 26, Version: 27},
	}
	require.Equal(t, fixture.Numbered(10, fixture.True, 1, fixture.False, 12, fixture.False, fixture.True, 5), c.encode(nil))
	require.EqualValues(t, "CKPT", c.kind())

	c.Rewrites = Rewrites{Count: 28, Pending: Rewrite{Base: 29, End: log.Position{Byte: 30, Offset: 31}, Nonce: 32}}
	require.Equal(t, fixture.Numbered(10, fixture.True, 1, fixture.False, 12, fixture.False, fixture.True, 10), c.encode(nil))
	require.Equal(t, checkpointKind.In(sidefile.Format2), c.kind())
	require.JSONEq(t, `{"overrides":{},"owner":{},"policy":true}`, string(StoredSettings{OwnerHasPolicy: true}.Encode()))
}
