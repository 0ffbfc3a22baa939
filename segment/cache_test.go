package segment

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
)

// The cache is shared by the whole process, so no test in this package may be parallel.

// manySealed returns sealed segments of one batch each. A segment holds one descriptor
// while it is open, so the disk's count of open files is the count of open segments.
func (d testDir) manySealed(count int64) (segments []*Segment) {
	for i := range count {
		segments = append(segments, d.sealed(2*i, 2*i+2))
	}
	return segments
}

func readBatchOf(t *testing.T, s *Segment) {
	t.Helper()
	data, _, err := s.Get(nil, s.Base())
	require.NoError(t, err)
	require.Equal(t, span(s.Base(), s.Base()+2), decode(t, data))
}

func scanBatchOf(t *testing.T, s *Segment) {
	t.Helper()
	data, _, err := s.Read(nil, Seek, s.Base())
	require.NoError(t, err)
	require.Equal(t, span(s.Base(), s.Base()+2), decode(t, data))
}

// maxOpen is the limit on each kind of read, after limitCache.
const maxOpen = maxScanned

func limitCache(t *testing.T, n int) {
	previous := SetMaxOpen(n)
	t.Cleanup(func() { SetMaxOpen(previous) })
}

func TestCacheLimitsOpenSegments(t *testing.T) {
	d := newDir(t)
	segments := d.manySealed(300)
	require.Zero(t, d.disk.Usage().Files)
	readAll := func(read func(*testing.T, *Segment), limit int) {
		for _, s := range slices.Concat(segments, segments) {
			read(t, s)
			require.LessOrEqual(t, d.disk.Usage().Files, limit)
		}
		require.Equal(t, limit, d.disk.Usage().Files)
	}
	limitCache(t, 200)
	readAll(scanBatchOf, maxScanned)
	readAll(readBatchOf, 200)
	limitCache(t, 1)
	require.Equal(t, 2, d.disk.Usage().Files)
	readAll(readBatchOf, 2)
	limitCache(t, 1000)
	readAll(readBatchOf, 300)
}

func TestCacheEvictsTheOldestIdleSegment(t *testing.T) {
	for name, c := range map[string]struct {
		useOldest func(t *testing.T, s *Segment)
		evicted   int
	}{
		"the oldest is idle":  {func(*testing.T, *Segment) {}, 0},
		"the oldest was read": {readBatchOf, 1},
		"the oldest is being read": {func(t *testing.T, s *Segment) {
			s.mu.RLock()
			t.Cleanup(s.mu.RUnlock)
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			limitCache(t, 2*maxOpen)
			segments := newDir(t).manySealed(maxOpen + 1)
			for _, s := range segments[:maxOpen] {
				require.NoError(t, s.Load())
				s.used.Store(false)
			}
			c.useOldest(t, segments[0])
			require.NoError(t, segments[maxOpen].Load())
			for i, s := range segments {
				require.Equal(t, i == c.evicted, s.files == nil, "segment %d", i)
			}
		})
	}
}

func TestCacheFreesDescriptorsWhenTheyRunOut(t *testing.T) {
	for name, cause := range map[string]error{"process limit": syscall.EMFILE, "system limit": syscall.ENFILE} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			segments := d.manySealed(10)
			d.disk.SetHook(func(op sim.Op) error {
				opens := op.Kind == sim.Open || op.Kind == sim.Create
				if opens && d.disk.Usage().Files >= 4 {
					return cause
				}
				return nil
			})
			for _, s := range segments {
				readBatchOf(t, s)
			}
			for _, s := range segments {
				readBatchOf(t, s)
			}
			requireOffsets(t, d.active(base, next), span(base, next))
		})
	}
}

func TestEvictedSegmentWithoutASealIsReindexed(t *testing.T) {
	d := newDir(t)
	s := states["finished"](d)
	cache.shrink(0, 0)
	require.Zero(t, d.disk.Usage().Files)
	d.forbidWrites()
	requireOffsets(t, s, span(base, next))
}

func TestReadsRunConcurrentlyWithEviction(t *testing.T) {
	segments := newDir(t).manySealed(4)
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for i := range 100 {
				s := segments[i%len(segments)]
				data, _, err := s.Get(nil, s.Base())
				if assert.NoError(t, err) {
					assert.Len(t, data, batchSize)
				}
				cache.shrink(1, 1)
			}
		})
	}
	readers.Wait()
}

// This is for the race detector: a read scans a segment without a seal each time that it opens it.
func TestDamageWhileAReadScansAgain(t *testing.T) {
	d := newDir(t)
	require.NoError(t, d.sealed(0, 2).Close())
	s, err := d.Rebuild(0, 2, 0, 0)
	require.NoError(t, err)
	require.NoError(t, s.evict())
	var reader sync.WaitGroup
	reader.Go(func() { assert.NoError(t, s.Load()) })
	require.NoError(t, s.Damage())
	reader.Wait()
	require.NoError(t, s.Close())
}

func TestSaveDoesNotMistakeAnEvictionForARead(t *testing.T) {
	d := newDir(t)
	var stop atomic.Bool
	var evicting sync.WaitGroup
	defer evicting.Wait()
	defer stop.Store(true)
	evicting.Go(func() { // as another partition does when it opens a segment
		for !stop.Load() {
			cache.shrink(0, 0)
		}
	})
	for range 500 {
		s := d.active(base, next)
		require.NoError(t, s.Finish())
		require.NoError(t, s.Save())
		require.Contains(t, d.kinds(), Seal)
		require.NoError(t, s.Close())
		require.NoError(t, d.Remove(base))
	}
}
