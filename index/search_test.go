package index

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSearchAgreesWithBisectionHoweverKeysAreSpread(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, key := range map[string]func(i int) int64{
		"even":     func(i int) int64 { return 8 * int64(i) },
		"equal":    func(i int) int64 { return int64(i / 100) },
		"skewed":   func(int) int64 { return random.Int64() >> random.IntN(64) },
		"extremes": func(i int) int64 { return []int64{math.MinInt64, math.MaxInt64, int64(i)}[min(i, 2)] },
		"mirrored": func(int) int64 { return -random.Int64() >> random.IntN(64) },
	} {
		for _, count := range []int{0, 1, 2, 3, 9, 10, 100, 2000} {
			keys := make([]int64, count)
			for i := range keys {
				keys[i] = key(i)
			}
			slices.Sort(keys)
			for _, near := range append([]int64{0, math.MaxInt64}, keys...) {
				for _, target := range []int64{near - 1, near, near + 1} {
					want, _ := slices.BinarySearch(keys, target)
					probes := 0
					got := firstAtLeast(target, count, func(i int) int64 { probes++; return keys[i] })
					require.Equal(t, want, got, "%s, %d keys, target %d", name, count, target)
					require.LessOrEqual(t, probes, 30)
				}
			}
		}
	}
}
