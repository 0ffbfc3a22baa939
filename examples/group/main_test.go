package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOthersTakeOverFromAWorkerThatQuits(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Regexp(t, `^(worker \d has partitions \[\d \d\]\n){3}handled 1000 events in order, and dropped 40 repeats; the lag is 0\n$`, out.String())
}
