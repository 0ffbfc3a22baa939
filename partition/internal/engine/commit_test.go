package engine

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWithdrawnRequestsLeaveNoMemoryInTheQueue(t *testing.T) {
	g := groupCommit{hasLeader: true} // the leader is stuck on the disk
	require.NoError(t, g.start(t.Context(), &request{async: true}, make([]byte, chunkSize/2)))
	for range 100 {
		require.NoError(t, g.start(t.Context(), &request{async: true}, make([]byte, 100)))
		for range 4 {
			r := new(request)
			require.NoError(t, g.start(t.Context(), r, make([]byte, chunkSize/4-25)))
			require.True(t, g.withdraw(r))
		}
	}
	require.Equal(t, 1, len(g.arena.chunks)) //nolint:testifylint // Len would print the chunks
}
