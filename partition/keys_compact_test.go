package partition_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// indexEntries returns how many entries the files of the key index hold, by their headers.
func indexEntries(t *testing.T, dir string) (entries int) {
	for _, path := range pathsIn(t, dir, ".keys") {
		entries += int(binary.BigEndian.Uint64(contents(t, path)[80:]))
	}
	return entries
}

func eraseKey(ctx context.Context, p *partition.Partition, key string) error {
	_, err := p.Erase(ctx, func(r Record) bool { return string(r.Key) == key })
	return err
}

func TestKeyIndexLosesWhatARewriteRemoves(t *testing.T) {
	for _, tiered := range []bool{false, true} {
		t.Run(fmt.Sprint("tiered=", tiered), func(t *testing.T) {
			store := newStore(t)
			dir := indexedLog(t, store.disk.Path("log"), numberedKeys(60, 7))
			opts := Options{KeyIndex: true, SegmentBytes: 1000, Properties: map[string]string{"cleanup.policy": "compact", "local.retention.bytes": "0"}}
			if tiered {
				opts.Tier = store
			}
			p := open(t, dir, opts)
			reader := open(t, dir, Options{ReadOnly: true, Tier: opts.Tier})
			requireKeysMatchLog(t, reader)
			runRetention(t, p)
			_, err := p.Compact(t.Context())
			require.NoError(t, err)
			require.Equal(t, 7, indexEntries(t, dir))

			require.NoError(t, eraseKey(t.Context(), p, "key3"))
			require.Equal(t, 6, indexEntries(t, dir))
			requireKeysMatchLog(t, p, "key3")
			requireKeysMatchLog(t, reader, "key3")

			files := names(t, dir, ".keys")
			p = reopen(t, p, dir, opts)
			require.NoError(t, eraseKey(t.Context(), p, "absent"))
			require.Equal(t, files, names(t, dir, ".keys"), "nothing was rewritten")

			require.NoError(t, p.DeleteBefore(55))
			require.NoError(t, eraseKey(t.Context(), p, "absent"))
			require.Equal(t, len(readAll(t, p)), indexEntries(t, dir))
		})
	}
}

func TestInterruptedEraseStillClearsTheKeyIndex(t *testing.T) {
	disk, opts := sim.New().Use(t), Options{KeyIndex: true}
	p := open(t, indexedLog(t, disk.Path("log"), numberedKeys(30, 3)), opts)
	var crashed *sim.Disk
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Create && strings.Contains(op.Path, ".keys") && crashed == nil {
			crashed = disk.Crash(nil)
		}
		return nil
	})
	require.NoError(t, eraseKey(t.Context(), p, "key1"))

	crashed.Use(t)
	p = open(t, crashed.Path("log"), opts)
	requireKeysMatchLog(t, p, "key1")
	require.NoError(t, eraseKey(t.Context(), p, "key1"))
	require.LessOrEqual(t, indexEntries(t, crashed.Crash(nil).Use(t).Path("log")), 20)
}

// A crash can undo a rewrite that readers have seen, so the index must not be made from that.
func TestKeyIndexWaitsForARewriteToBeDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), Options{})
		putKeys(t, p, "a", "b")
		resumed := make(chan struct{})
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Rename && strings.Contains(op.Path, ".rewrite") {
				<-resumed
			}
			return nil
		})
		erased := background(func() error { return eraseKey(t.Context(), p, "a") })
		synctest.Wait()
		require.NoError(t, p.Alter(map[string]string{"key.index": "true"}))
		synctest.Wait()
		killed := disk.Kill().Use(t)
		close(resumed)
		require.NoError(t, <-erased)
		requireKey(t, open(t, killed.Path("log"), Options{}), "a", 0)
	})
}

func TestLookUpThatOverlapsACompactionFindsTheKey(t *testing.T) {
	lookUps := map[string]func(*partition.Partition) ([]int64, error){
		"Last": func(p *partition.Partition) ([]int64, error) {
			r, err := p.Last(context.Background(), []byte("a"))
			return []int64{r.Offset}, err
		},
		"RecordsOf": func(p *partition.Partition) ([]int64, error) { return offsetsOf(p, "a", partition.Earliest) },
	}
	for name, lookUp := range lookUps {
		t.Run(name, func(t *testing.T) {
			withAndWithoutIndex(t, func(t *testing.T, opts Options) {
				synctest.Test(t, func(t *testing.T) {
					disk := sim.New().Use(t)
					opts.Properties = map[string]string{"cleanup.policy": "compact"}
					p := open(t, disk.Path("log"), opts)
					putKeys(t, p, "a", "b")
					require.NoError(t, p.Roll())
					p = reopen(t, p, disk.Path("log"), opts)
					reader := open(t, disk.Path("log"), Options{ReadOnly: true}) // which maps nothing, so its stall holds no file in place
					var began atomic.Bool
					resumed := make(chan struct{})
					disk.SetHook(func(op sim.Op) error {
						if op.Kind == sim.Read && op.Path == file("log", 0, ".log") && began.CompareAndSwap(false, true) {
							<-resumed
						}
						return nil
					})
					var offsets []int64
					done := background(func() (err error) {
						offsets, err = lookUp(reader)
						return err
					})
					synctest.Wait()
					require.True(t, began.Load())
					putKeys(t, p, "a")
					_, err := p.Compact(t.Context())
					close(resumed)
					require.NoError(t, err)
					require.NoError(t, <-done)
					require.Equal(t, []int64{2}, offsets)
				})
			})
		})
	}
}

func TestKeyIndexOfALogThatLivesAtItsBudget(t *testing.T) {
	const budget = 512 << 10
	for name, opts := range map[string]Options{
		"compacted": {Properties: map[string]string{"cleanup.policy": "compact"}},
		"dropped":   {Retention: retention.MakeRoom()},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := sim.New().Use(t)
				opts.KeyIndex, opts.DiskBudget = true, budget
				p := open(t, disk.Path("log"), opts)
				batch := make([]Record, 500)
				for i := range batch {
					batch[i] = Record{Key: fmt.Append(nil, i), Value: make([]byte, 50)}
				}
				for i := range 300 {
					first, _, err := p.AppendIf(t.Context(), since(p.EndOffset(), "7"), batch...)
					require.NoError(t, err)
					if i%10 == 0 {
						p = reopen(t, p, disk.Path("log"), opts)
					}
					last, err := p.Last(t.Context(), []byte("7"))
					require.NoError(t, err)
					require.Equal(t, first+7, last.Offset)
					require.LessOrEqual(t, disk.Usage().Bytes, int64(budget))
				}
			})
		})
	}
}
