package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConcurrentTellersNeverOverdraw(t *testing.T) {
	dir := t.TempDir()
	session := func(amounts ...string) string {
		var out strings.Builder
		require.NoError(t, run(t.Context(), append([]string{dir}, amounts...), &out))
		return out.String()
	}
	require.Equal(t, "the balance is 125 after 1 events; loading it replayed 1\n", session("125"))
	require.Equal(t, 8, strings.Count(session(slices.Repeat([]string{"-10"}, 20)...), "refused -10"))
	require.Equal(t, "the balance is 5 after 13 events; loading it replayed 3\n", session())
}
