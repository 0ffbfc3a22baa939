package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func session(t *testing.T, dir string, requests ...string) string {
	var out strings.Builder
	require.NoError(t, run(t.Context(), append([]string{dir}, requests...), &out))
	return out.String()
}

func TestConcurrentTellersNeverOverdraw(t *testing.T) {
	dir := t.TempDir()
	require.Equal(t, "a: accepted 125; alice now has 125\nb: accepted 50; bob now has 50\n", session(t, dir, "a:alice:125", "b:bob:50"))
	var requests []string
	for i := range 20 {
		requests = append(requests, fmt.Sprint(i, ":alice:-10"), fmt.Sprint(i, ":bob:-10"))
	}
	out := session(t, dir, requests...)
	require.Equal(t, 12, strings.Count(out, "accepted -10; alice now has 5\n"))
	require.Equal(t, 8, strings.Count(out, "refused -10; alice now has 5\n"))
	require.Equal(t, 5, strings.Count(out, "accepted -10; bob now has 0\n"))
	require.Equal(t, strings.ReplaceAll(out, ": ", ": already "), session(t, dir, requests...))
}

func TestARequestIsHandledOnce(t *testing.T) {
	dir := t.TempDir()
	require.Equal(t, "early: refused -10; alice now has 0\n", session(t, dir, "early:alice:-10"))
	out := session(t, dir, "pay:alice:100", "pay:alice:100", "pay:alice:100")
	require.Equal(t, 2, strings.Count(out, "already accepted 100; alice now has 100\n"))
	require.Equal(t, "early: already refused -10; alice now has 100\n", session(t, dir, "early:alice:-10"))
	require.ErrorContains(t, run(t.Context(), []string{dir, "alice:10"}, io.Discard), "is not ID:ACCOUNT:AMOUNT")
}
