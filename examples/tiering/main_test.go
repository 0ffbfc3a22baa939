package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAllButTheLastDaySurvivesALostDisk(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), nil, &out))
	require.Equal(t, `after a month: 30 segments, 2 of them on the disk; since January 10, reading 215 to reading 719
after losing the disk: 30 segments, 1 of them on the disk; since January 10, reading 215 to reading 695
`, out.String())
}
