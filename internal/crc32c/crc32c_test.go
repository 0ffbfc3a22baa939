package crc32c

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSumAgreesWithTheStandardLibrary(t *testing.T) {
	require.Equal(t, uint32(0xe3069283), Sum([]byte("123456789")))
	require.Zero(t, Sum(nil))

	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for size := 0; size < len(noise)-64; size += 1 + size/2048*size/7 {
		for start := range 64 {
			if data := noise[start:][:size]; Sum(data) != crc32.Checksum(data, Table) {
				t.Fatalf("wrong for %d bytes from byte %d", size, start)
			}
		}
	}
}
