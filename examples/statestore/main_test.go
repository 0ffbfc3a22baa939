package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

const budget = 1 << 20

var padding = strings.Repeat(".", 20_000)

func session(t *testing.T, dir, input string) (string, error) {
	var out strings.Builder
	err := run(t.Context(), dir, budget, strings.NewReader(input), &out)
	return strings.ReplaceAll(out.String(), padding, ""), err
}

func TestTheDiskStaysBoundedAndEveryKeyKeepsItsNewestValue(t *testing.T) {
	dir, input := t.TempDir(), "set first written once\nset empty \nset gone soon\ndelete gone\n"
	for i := range 200 { // four times the budget
		input += fmt.Sprintf("set key%d %d%s\n", i%5, i, padding)
	}
	_, err := session(t, dir, input)
	require.NoError(t, err)

	out, err := session(t, dir, "get first\nget empty\nget gone\nget never\nget key0\nget key4\n")
	require.NoError(t, err)
	require.Equal(t, "written once\n\n(none)\n(none)\n195\n199\n", out)
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	var size int64
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		size += info.Size()
	}
	require.LessOrEqual(t, size, int64(budget))
}

func TestAFullStoreRefusesValuesAndCanStillDeleteThem(t *testing.T) {
	dir, input := t.TempDir(), ""
	for i := range 60 {
		input += fmt.Sprintf("set key%d %d%s\n", i, i, padding)
	}
	_, err := session(t, dir, input)
	require.ErrorIs(t, err, partition.ErrFull)

	out, err := session(t, dir, "get key0\ndelete key0\ndelete key1\ndelete key2\nset new 1"+padding+"\nget new\n")
	require.NoError(t, err)
	require.Equal(t, "0\n1\n", out)
}
