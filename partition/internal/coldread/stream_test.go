package coldread

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// endless has every object, with a byte that tells the position at each stride.
type endless struct {
	tier.Store
	requests, bytes atomic.Int64
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

const stride = 4096

func byteAt(at int64) byte { return byte(at / stride % 251) }

func (e *endless) Get(_ context.Context, _ string, at, length int64) (io.ReadCloser, error) {
	e.requests.Add(1)
	e.bytes.Add(length)
	return io.NopCloser(readerFunc(func(p []byte) (int, error) {
		for i := -at & (stride - 1); i < int64(len(p)); i += stride {
			p[i] = byteAt(at + i)
		}
		at += int64(len(p))
		return len(p), nil
	})), nil
}

func cached() int64 {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	return cache.bytes
}

// replay has readers take turns, each through an object of its own.
func replay(t *testing.T, readers int, size int64) (store *endless) {
	synctest.Test(t, func(t *testing.T) {
		store = new(endless)
		source, buf := NewSource(cold.Store{Tier: store}), make([]byte, 256<<10)
		var streams []*Stream
		for i := range readers {
			s := source.NewStream("log", true)
			_, err := s.Open(t.Context(), cold.Entries{{Layout: segment.Layout{Info: segment.Info{Next: 1, Size: size}}, Nonce: uint64(i)}}, false)
			require.NoError(t, err)
			streams = append(streams, s)
		}
		for at := int64(0); at < size; at += int64(len(buf)) {
			for _, s := range streams {
				_, err := s.ReadAt(buf, at)
				require.NoError(t, err)
				for i := 0; i < len(buf); i += stride {
					if buf[i] != byteAt(at+int64(i)) {
						t.Fatalf("byte %d is another's", at+int64(i))
					}
				}
				synctest.Wait()
				require.LessOrEqual(t, cached(), int64(cacheBytes))
			}
		}
		source.Close()
		require.Zero(t, cached())
	})
	return store
}

func TestOneReaderFetchesEachByteOnce(t *testing.T) {
	const size = 3 * cacheBytes
	store := replay(t, 1, size)
	require.Equal(t, int64(size), store.bytes.Load())
	require.Less(t, store.requests.Load(), int64(size/maxFetch+20))
}

func TestManyReadersDoNotThrash(t *testing.T) {
	const readers, size = 32, 16 << 20
	require.Less(t, replay(t, readers, size).bytes.Load(), int64(2*readers*size))
}
