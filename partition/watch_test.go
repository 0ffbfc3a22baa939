package partition_test

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// beforeFirst runs do before the first operation that matches.
func beforeFirst(disk *sim.Disk, matches func(sim.Op) bool, do func()) {
	var done atomic.Bool
	disk.SetHook(func(op sim.Op) error {
		isFirst := matches(op) && !done.Swap(true)
		if isFirst {
			do()
		}
		return nil
	})
}

func TestReadOnlyOpenWhileTheLogIsMade(t *testing.T) {
	disk := sim.New().Use(t)
	require.NoError(t, disk.Mkdir(disk.Path("log")))
	beforeFirst(disk, func(op sim.Op) bool { return op.Kind == sim.List }, func() { filled(t, disk.Path("log"), 3) })
	requireFilled(t, open(t, disk.Path("log"), Options{ReadOnly: true}), 0, 3)
}

func TestListingThatMissesANewSegment(t *testing.T) {
	disk := sim.New().Use(t)
	dir := filled(t, disk.Path("log"), 5)
	checkpoint := contents(t, disk.Path("log", "seglog.checkpoint"))
	filled(t, dir, 30)
	replace(t, disk.Path("log", "seglog.checkpoint"), checkpoint)
	require.NoError(t, vfs.At(file(dir, 10, ".log")).Rename(vfs.At(disk.Path("unlisted"))))
	beforeFirst(disk, func(op sim.Op) bool { return op.Path == file("log", 0, ".seal") }, func() {
		require.NoError(t, vfs.At(disk.Path("unlisted")).Rename(vfs.At(file(dir, 10, ".log"))))
	})
	_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.NoError(t, err)
}

func TestReadOnlySeesASegmentPutBack(t *testing.T) {
	dir := filled(t, t.TempDir(), 25)
	data := contents(t, file(dir, 10, ".log"))
	require.NoError(t, vfs.At(file(dir, 10, ".log")).Remove())
	p := open(t, dir, Options{ReadOnly: true})
	requireOnlyLost(t, p, 10, 20)
	replace(t, file(dir, 10, ".log"), data)
	_, _ = p.Get(t.Context(), 10) // a failed read makes it scan the directory again
	requireFilled(t, p, 0, 25)
}

func TestVerifyAtEachStepOfATruncation(t *testing.T) {
	for _, offset := range []int64{18, 28} {
		disk := sim.New().Use(t)
		dir := filled(t, disk.Path("log"), 29)
		p, steps := open(t, dir, Options{}), 0
		disk.SetHook(func(op sim.Op) error {
			if op.Changes() {
				_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
				require.NoError(t, err, "before %v", op)
				steps++
			}
			return nil
		})
		require.NoError(t, p.TruncateFrom(offset))
		disk.SetHook(nil)
		require.Greater(t, steps, 10)
	}
}

func TestIdleReadOnlyPartitionPinsNoSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		dir := filled(t, disk.Path("log"), 35)
		readAll(t, open(t, dir, Options{ReadOnly: true}))
		before := disk.Usage().Bytes
		require.NoError(t, open(t, dir, Options{}).DeleteBefore(30))
		time.Sleep(time.Second)
		synctest.Wait()
		require.EqualValues(t, 3*4*4096, before-disk.Usage().Bytes)
	})
}

// Kafka's segments have no seals, so a read scans one again whenever the cache has closed it.
// Meanwhile each roll makes the watcher look at what the scans found. This is for the race detector.
func TestReadOnlyOnALongKafkaLogWhileItRolls(t *testing.T) {
	const segments = 80
	dir := t.TempDir() // the simulated disk's lock would order the accesses
	roll := func(base int64) {
		temp := file(dir, base, ".new")
		err := os.WriteFile(temp, encode(t, base, Record{Value: value(base)}), 0o600)
		assert.NoError(t, errors.Join(err, os.Rename(temp, file(dir, base, ".log"))))
	}
	for base := range int64(segments) {
		roll(base)
	}
	p := open(t, dir, Options{ReadOnly: true})
	var readers sync.WaitGroup
	defer readers.Wait()
	progress := make(chan struct{})
	for first := range int64(4) {
		readers.Go(func() {
			for i := range int64(200) {
				_, err := p.Get(t.Context(), (20*first+i)%segments)
				assert.NoError(t, err)
				if i%20 == 19 {
					progress <- struct{}{}
				}
			}
		})
	}
	for base := int64(segments); base < segments+40; base++ {
		<-progress
		roll(base)
		assert.Equal(t, base+1, p.EndOffset())
	}
}

// The checkpoint is made so old that the second Get goes by its time alone.
func TestAReadOnlyGetSeesEveryRemoval(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*partition.Partition) error
		want   error
	}{
		"a deletion":   {func(p *partition.Partition) error { return p.DeleteBefore(2) }, partition.ErrOutOfRange},
		"a truncation": {func(p *partition.Partition) error { return p.TruncateFrom(1) }, partition.ErrOutOfRange},
		"a reset":      {func(p *partition.Partition) error { return p.ResetTo(100) }, partition.ErrOutOfRange},
		"an erasure": {func(p *partition.Partition) error {
			_, err := p.Erase(t.Context(), func(r Record) bool { return r.Offset == 1 })
			return err
		}, partition.ErrNotFound},
	} {
		disk := sim.New().Use(t)
		writer := open(t, disk.Path("log"), Options{})
		fill(t, writer, 3)
		require.NoError(t, writer.Roll())
		reader := open(t, disk.Path("log"), Options{ReadOnly: true})
		get := func() error { _, err := reader.Get(t.Context(), 1); return err }
		require.NoError(t, vfs.At(disk.Path("log", "seglog.checkpoint")).SetModTime(time.Unix(1, 1)))
		require.NoError(t, errors.Join(get(), get()), name)
		require.NoError(t, test.change(writer), name)
		require.ErrorIs(t, get(), test.want, name)
	}
}
