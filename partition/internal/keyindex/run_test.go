package keyindex

import (
	"bytes"
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
)

// The values are CPython's hash of these bytes with PYTHONHASHSEED=0, which is SipHash-1-3 with a key of zeros.
func TestSipHash(t *testing.T) {
	for text, want := range map[string]int64{
		"a":                      4644417185603328019,
		"1234567":                -6684075128579576191,
		"12345678":               3785724242978802311,
		"a key of three words..": 7994381612948079252,
	} {
		require.Equal(t, want, int64(sipHash13(0, 0, []byte(text))), text)
	}
	s, key := secret{1, 2}, term{bytes: []byte("a")}
	hashes := []uint64{s.hash(key), s.hash(term{key.bytes, true}), secret{1, 3}.hash(key), secret{0, 2}.hash(key)}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(hashes))), 4)
}

// newRun writes a run that has an entry with each hash, at offsets from 0 on.
func newRun(t testing.TB, dir vfs.Path, hashes []uint64) vfs.Path {
	entries := make([]entry, len(hashes))
	for i, hash := range hashes {
		entries[i] = entry{hash, int64(i)}
	}
	path, err := writeRun(dir, header{To: int64(len(hashes)) + 1}.plan(int64(len(hashes))), func(w *runWriter) error {
		for _, e := range sorted(entries) {
			w.add(e)
		}
		return nil
	})
	require.NoError(t, err)
	return path
}

func randomHashes(n int, hotShare float64) []uint64 {
	random, hashes := rand.New(rand.NewPCG(1, 2)), make([]uint64, n)
	for i := range hashes {
		hashes[i] = random.Uint64()
		if random.Float64() < hotShare {
			hashes[i] = 1 << 63
		}
	}
	return hashes
}

func TestRunAndTableFindTheSame(t *testing.T) {
	for name, hashes := range map[string][]uint64{
		"empty":        nil,
		"extremes":     {math.MaxUint64, 0, math.MaxUint64, 0},
		"a full block": randomHashes(entriesPerBlock, 0),
		"many":         randomHashes(1000, 0),
		"a hot key":    randomHashes(1000, 0.7),
	} {
		t.Run(name, func(t *testing.T) {
			path, n := newRun(t, vfs.At(sim.New().Use(t).Path()), hashes), int64(len(hashes))
			require.NoError(t, verifyRun(t.Context(), path))
			table := newTable(0)
			for i, hash := range hashes {
				table.extend([]entry{{hash, int64(i)}}, int64(i)+1)
			}
			sources := []source{table}
			for _, mapped := range []bool{false, true} {
				r, err := openRun(path, mapped)
				require.NoError(t, err)
				defer r.close()
				sources = append(sources, r)
			}
			for _, hash := range slices.Compact(slices.Sorted(slices.Values(append(hashes, 12345)))) {
				for _, q := range []query{{hash, 0, n, false}, {hash, 0, n, true}, {hash, n / 4, n / 2, false}, {hash, n / 4, n / 2, true}} {
					want := []int64{}
					for offset := q.from; offset < q.to; offset++ {
						if hashes[offset] == hash {
							want = append(want, offset)
						}
					}
					if q.newestFirst {
						slices.Reverse(want)
					}
					for _, src := range sources {
						got, err := src.find(q, make([]int64, 0, 20))
						require.NoError(t, err)
						require.Equal(t, want[:min(len(want), max(20, len(got)))], got)
					}
				}
			}
		})
	}
}

func TestHotKeyCostsFewReads(t *testing.T) {
	disk, hashes := sim.New().Use(t), append(randomHashes(100_000, 0.99), 1<<63-1, 1<<63+1)
	r, err := openRun(newRun(t, vfs.At(disk.Path()), hashes), false)
	require.NoError(t, err)
	defer r.close()
	for _, hash := range []uint64{1<<63 - 1, 1 << 63, 1<<63 + 1} {
		before := disk.Usage().BytesRead
		offsets, err := r.find(query{hash, 0, math.MaxInt64, true}, make([]int64, 0, 1))
		require.NoError(t, err)
		require.Len(t, offsets, 1)
		require.Less(t, disk.Usage().BytesRead-before, int64(18*blockSize))
	}
}

func TestChooseMerge(t *testing.T) {
	const big = 1 << 20
	runs := func(sizes ...int64) (parts []part) {
		var from int64
		for _, size := range sizes {
			if size > 0 { // otherwise it is a hole
				parts = append(parts, part{&run{header: header{From: from, To: from + size, Entries: size}}, from, from + size})
			}
			from += cmp.Or(size, 1)
		}
		return parts
	}
	for name, c := range map[string]struct {
		parts    []part
		from, to int
	}{
		"three of a size":    {runs(big, big, big), 0, 0},
		"four of a size":     {runs(4*big, big, big, big, big), 1, 5},
		"small ones":         {runs(big, 1000, 1, 1, 1), 1, 5},
		"not across a hole":  {runs(big, big, 0, big, big), 0, 0},
		"not past the limit": {runs(20*big, 20*big, 20*big, 20*big), 0, 0},
	} {
		got := mergeRule{maxEntries: maxEntries}.choose(c.parts, 0)
		require.True(t, slices.Equal(c.parts[c.from:c.to], got), name)
	}
}

// FuzzRun gives the parser any bytes, with their checksums made right or left alone.
func FuzzRun(f *testing.F) {
	dir := vfs.At(sim.New().Use(f).Path())
	for _, n := range []int{0, 3, 70} {
		data, err := newRun(f, dir, randomHashes(n, 0.5)).ReadFile()
		require.NoError(f, err)
		f.Add(data, uint64(1<<63), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, hash uint64, fixSums bool) {
		if data = bytes.Clone(data); fixSums && len(data) >= headerSize {
			setChecksums(data)
		}
		path := vfs.At(sim.New().Use(t).Path("run"))
		require.NoError(t, path.WriteFile(bytes.NewReader(data)))
		check := func(err error) {
			if err != nil {
				require.ErrorIs(t, err, log.ErrCorrupt)
			}
		}
		check(verifyRun(t.Context(), path))
		r, err := openRun(path, hash%2 == 0)
		if check(err); err != nil {
			return
		}
		defer r.close()
		for _, newestFirst := range []bool{false, true} {
			offsets, err := r.find(query{hash, 2, 50, newestFirst}, make([]int64, 0, 8))
			check(err)
			for _, offset := range offsets {
				require.True(t, 2 <= offset && offset < 50)
			}
		}
		c := cursor{part: part{r, r.From, r.To}}
		check(c.refill())
	})
}

func setChecksums(data []byte) {
	var h header
	h.decode(data, int64(len(data)))
	copy(data, h.encode())
	size := int64(bucketSize)
	for at := int64(headerSize); ; at += size {
		if at >= h.blockAt(0) {
			size = blockSize
		}
		if at+size > int64(len(data)) {
			return
		}
		be.PutUint32(data[at+size-sumSize:], h.checksum(data[at:at+size], at))
	}
}
