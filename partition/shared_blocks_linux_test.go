package partition_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// mountImage mounts a new file system in a sparse file.
func mountImage(t *testing.T, size int64, mkfs string, args ...string) (root, image string) {
	image = filepath.Join(t.TempDir(), "image")
	require.NoError(t, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)))
	skipUnless(t, mkfs, append(args, image)...)
	return mount(t, "-o", "loop", image), image
}

func mountXFS(t *testing.T) (root, image string) {
	return mountImage(t, 300<<20, "mkfs.xfs", "-q", "-m", "reflink=1")
}

func mountBtrfs(t *testing.T) (root, image string) { return mountImage(t, 128<<20, "mkfs.btrfs", "-q") }

// takeAllSpace leaves a file system without a free block. It writes little, and so is quick.
func takeAllSpace(t *testing.T, dir string) {
	f, err := os.OpenFile(filepath.Join(dir, "ballast"), os.O_RDWR|os.O_CREATE, 0o600)
	require.NoError(t, err)
	defer f.Close()
	for range 2 { // a sync can free blocks
		at, err := f.Seek(0, io.SeekEnd)
		require.NoError(t, err)
		for step := int64(64 << 20); step >= 4096; step /= 4 {
			for syscall.Fallocate(int(f.Fd()), 0, at, step) == nil {
				at += step
			}
		}
		for block := make([]byte, 4096); err == nil; at += 4096 {
			_, err = f.WriteAt(block, at)
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.NoError(t, f.Sync())
	}
}

func runProgram(t *testing.T, program string, args ...string) {
	out, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestFullDiskThatSharesBlocks(t *testing.T) {
	skipIfFaultsHaveNoAddress(t)
	t.Parallel()
	for name, mountNew := range map[string]func(*testing.T) (string, string){"xfs": mountXFS, "btrfs": mountBtrfs} {
		newDisk := func(t *testing.T) string {
			root, _ := mountNew(t)
			return root
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inEachMode(t, func(t *testing.T, opts Options) { surviveSharedBlocks(t, newDisk(t), opts) })
			t.Run("killed", func(t *testing.T) { recoverSharedBlocks(t, newDisk(t)) })
		})
	}
}

func surviveSharedBlocks(t *testing.T, root string, opts Options) {
	dir, padding := filepath.Join(root, "log"), make([]byte, 20_000)
	opts.SegmentBytes, opts.Retention = 1<<20, retention.Consumed()
	p := open(t, dir, opts)
	appendOne := func() error { return p.AppendAt(p.EndOffset(), Record{Key: padding, Value: value(p.EndOffset())}) }
	for range 120 {
		require.NoError(t, appendOne())
	}
	require.NoError(t, p.CommitCursor("c", 0))
	copied := filepath.Join(root, "copy")
	runProgram(t, "cp", "-r", "--reflink=always", dir, copied)

	for round := range int64(2) {
		takeAllSpace(t, root)
		var err error
		for err == nil {
			err = appendOne()
		}
		require.ErrorIs(t, err, partition.ErrFull)
		require.NotErrorIs(t, err, partition.ErrUnknownOutcome)
		end := p.EndOffset()
		require.NoError(t, p.Sync())
		require.NoError(t, p.CommitCursor("c", round+1))
		require.NoError(t, p.DeleteBefore(round+1))
		require.NoError(t, p.Alter(map[string]string{"retention.ms": fmt.Sprint(round + 1)}))
		takeAllSpace(t, root)
		p = reopen(t, p, dir, opts)
		requireValues(t, readAll(t, p), round+1, end)
	}

	takeAllSpace(t, root)
	require.NoError(t, p.CommitCursor("c", p.EndOffset()))
	require.GreaterOrEqual(t, len(runRetention(t, p).Dropped), 2)
	// The copy still has the dropped segments' blocks. A sync of the file system frees them at once.
	require.NoError(t, os.RemoveAll(copied))
	runProgram(t, "sync", "-f", root)
	require.NoError(t, appendOne())
	requireFilled(t, reopen(t, p, dir, opts), p.StartOffset(), p.EndOffset())
}

// killedOnAFullDisk returns a log of 150 records, all above its synced position, which is more
// than the reserve holds. The last has lastValue.
func killedOnAFullDisk(t *testing.T, root string) (dir string) {
	dir = filepath.Join(root, "log")
	p, checkpoint := open(t, dir, modes["mapped"]), filepath.Join(dir, "seglog.checkpoint")
	older := contents(t, checkpoint)
	appendBatches(t, p, 149, 1, Record{Value: make([]byte, 20_000)})
	appendBatches(t, p, 1, 1, Record{Value: []byte(lastValue)})
	require.NoError(t, p.Close())
	overwrite(t, checkpoint, 0, older)
	runProgram(t, "cp", "-r", "--reflink=always", dir, filepath.Join(root, "copy"))
	takeAllSpace(t, root)
	return dir
}

const lastValue = "MARKER"

func recoverSharedBlocks(t *testing.T, root string) {
	p := open(t, killedOnAFullDisk(t, root), modes["mapped"])
	require.EqualValues(t, 150, p.SyncedOffset())
	require.Len(t, readAll(t, p), 150)
}

func TestRecoveryOnAFullDiskDoesNotTrustThePageCache(t *testing.T) {
	t.Parallel()
	root, image := mountXFS(t)
	dir := killedOnAFullDisk(t, root)
	require.Contains(t, string(contents(t, file(dir, 0, ".log"))), lastValue)

	// As after a failed sync, the disk now lacks what the page cache shows.
	f, err := os.OpenFile(image, os.O_RDWR, 0)
	require.NoError(t, err)
	defer f.Close()
	for at, chunk := int64(0), make([]byte, 1<<20); ; at += 1 << 20 {
		_, err := f.ReadAt(chunk, at)
		require.NoError(t, err)
		if i := bytes.Index(chunk, []byte(lastValue)); i >= 0 {
			overwrite(t, image, at+int64(i), []byte{0})
			break
		}
	}
	_, err = partition.Open(dir, modes["mapped"])
	require.ErrorIs(t, err, partition.ErrFull)
	require.Len(t, readAll(t, open(t, dir, modes["mapped"])), 149, "the second Open sees what the disk has")
}
