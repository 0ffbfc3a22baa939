package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

func TestRepairRefusesABrokersMetadataByItsPath(t *testing.T) {
	s := aged(t, partition.Options{})
	metadata := filepath.Join(s.dir, "__cluster_metadata-0")
	require.NoError(t, os.Mkdir(metadata, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(metadata, "00000000000000000000.log"), []byte("not a batch"), 0o666))

	require.Contains(t, s.fails("repair", metadata), "a broker's metadata")
	t.Chdir(metadata)
	require.Contains(t, s.fails("repair ."), "a broker's metadata")
	entries, err := os.ReadDir(metadata)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}
