package crc32c

import (
	"hash/crc32"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestSumReadsNothingOutsideItsData(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 3*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(memory)) }()
	fenced, forbidden := memory[page:2*page], memory[2*page:]
	require.NoError(t, unix.Mprotect(fenced, unix.PROT_READ|unix.PROT_WRITE))
	_, _ = rand.NewChaCha8([32]byte{}).Read(fenced)

	for size := range page + 1 {
		for _, data := range [][]byte{fenced[:size], fenced[page-size:]} {
			want := crc32.Checksum(data, Table)
			require.Equal(t, [3]uint32{want, want, want}, [3]uint32{Sum(data), SumBefore(data, nil), SumBefore(data, forbidden)}, size)
		}
	}
}
