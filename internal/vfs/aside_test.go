package vfs_test

import (
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
)

// onEachDisk runs a test in an open, empty directory of the real disk, and of one that
// refuses what Windows does.
func onEachDisk(t *testing.T, test func(t *testing.T, dir vfs.Path)) {
	for name, root := range map[string]string{"real": t.TempDir(), "windows": sim.NewIn(sim.Windows).Use(t).Path()} {
		t.Run(name, func(t *testing.T) {
			dir, err := vfs.At(root).OpenDir()
			require.NoError(t, err)
			defer func() { require.NoError(t, dir.Close()) }()
			test(t, dir.Path())
		})
	}
}

func replace(t *testing.T, p vfs.Path, text string) {
	t.Helper()
	require.NoError(t, p.ReplaceFile(strings.NewReader(text)))
	require.NoError(t, p.Parent().SyncDir())
}

func read(t *testing.T, p vfs.Path) string {
	t.Helper()
	data, err := p.ReadFile()
	require.NoError(t, err)
	return string(data)
}

// hold keeps a file open until the test ends, and returns a function that reads it.
func hold(t *testing.T, p vfs.Path) (read func() string) {
	t.Helper()
	f, err := p.Open(os.O_RDONLY)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return func() string {
		data, err := io.ReadAll(io.NewSectionReader(f, 0, 100))
		require.NoError(t, err)
		return string(data)
	}
}

// files lists a directory without its temporary files.
func files(t *testing.T, dir vfs.Path) (names []string) {
	t.Helper()
	all, err := dir.List()
	require.NoError(t, err)
	for _, name := range all {
		if !strings.HasSuffix(name, vfs.TempSuffix) {
			names = append(names, name)
		}
	}
	return names
}

func TestReadersKeepAFileThatIsReplacedOrRemoved(t *testing.T) {
	onEachDisk(t, func(t *testing.T, dir vfs.Path) {
		file := dir.Join("a")
		t.Run("while they hold it", func(t *testing.T) {
			readers := map[string]func() string{}
			for _, text := range []string{"first", "second", "third"} {
				replace(t, file, text)
				readers[text] = hold(t, file)
			}
			require.NoError(t, file.Remove())
			require.Empty(t, files(t, dir))
			require.NoError(t, file.WriteFile(strings.NewReader("fourth")))
			for text, read := range readers {
				require.Equal(t, text, read())
			}
		})
		require.Equal(t, "fourth", read(t, file))
		names, err := dir.List()
		require.NoError(t, err)
		require.Equal(t, []string{"a"}, names, "nothing stays once the readers have gone")
	})
}

func TestADirectoryIsRemovedAndMadeAgainBesideAReader(t *testing.T) {
	onEachDisk(t, func(t *testing.T, top vfs.Path) {
		dir := top.Join("orders-0")
		require.NoError(t, dir.Mkdir())
		replace(t, dir.Join("a"), "old")
		opened, err := dir.OpenDir()
		require.NoError(t, err)
		defer func() { require.NoError(t, opened.Close()) }()
		read := hold(t, opened.Path().Join("a"))

		require.Error(t, dir.Remove(), "it is not empty")
		require.NoError(t, dir.Join("a").Remove())
		require.NoError(t, dir.Remove())
		require.NoError(t, dir.Mkdir())
		require.Empty(t, files(t, dir))
		require.Equal(t, "old", read())
	})
}

func TestAFileIsReplacedWhileItsHardLinkIsMapped(t *testing.T) {
	onEachDisk(t, func(t *testing.T, dir vfs.Path) {
		file, link := dir.Join("a"), dir.Join("backup")
		replace(t, file, "old")
		require.NoError(t, file.Link(link))
		f, err := link.Open(os.O_RDONLY)
		require.NoError(t, err)
		defer f.Close()
		mapping, err := f.Map(len("old"), false)
		require.NoError(t, err)
		defer mapping.Close()

		replace(t, file, "new")
		require.Equal(t, "new", read(t, file))
		require.Equal(t, "old", string(mapping.Bytes()))
		require.Equal(t, []string{"a", "backup"}, files(t, dir))
	})
}

// What may be done to a file after a crash interrupted its replacement. Each must leave no
// trace of the old file, also after a second crash.
var afterACrash = map[string]func(t *testing.T, file vfs.Path) (wantFiles []string){
	"remove": func(t *testing.T, file vfs.Path) []string {
		require.NoError(t, file.Remove())
		return nil
	},
	"rename": func(t *testing.T, file vfs.Path) []string {
		text, to := read(t, file), file.Parent().Join("b")
		require.NoError(t, file.Rename(to))
		require.Equal(t, text, read(t, to))
		return []string{"b"}
	},
	"replace and remove": func(t *testing.T, file vfs.Path) []string {
		hold(t, file)
		replace(t, file, "newer")
		require.Equal(t, "newer", read(t, file))
		require.NoError(t, file.Remove())
		return nil
	},
	"create and link": func(t *testing.T, file vfs.Path) []string {
		_, err := file.Open(os.O_RDWR | os.O_CREATE | os.O_EXCL)
		require.ErrorIs(t, err, fs.ErrExist)
		link := file.Parent().Join("b")
		require.NoError(t, file.Link(link))
		require.ErrorIs(t, link.Link(file), fs.ErrExist)
		return []string{"a", "b"}
	},
}

func TestReplacingAnOpenFileIsAtomicOnWindows(t *testing.T) {
	disk := sim.NewIn(sim.Windows).Use(t)
	file := vfs.At(disk.Path("a"))
	replace(t, file, "old")
	hold(t, file)
	var points []*sim.Disk
	disk.SetHook(func(op sim.Op) error {
		if op.Changes() {
			points = append(points, disk.Kill())
		}
		return nil
	})
	replace(t, file, "new")
	disk.SetHook(nil)

	chance, seen := rand.New(rand.NewPCG(1, 1)), map[string]bool{}
	for _, point := range points {
		for _, change := range afterACrash {
			for _, image := range []*sim.Disk{point.Kill(), point.Crash(chance), point.Crash(chance), point.Crash(chance)} {
				dir := vfs.At(image.Use(t).Path())
				seen[read(t, dir.Join("a"))] = true
				require.Equal(t, []string{"a"}, files(t, dir))
				want := change(t, dir.Join("a"))
				require.NoError(t, dir.SyncDir())
				require.Equal(t, want, files(t, dir))
				require.Equal(t, want, files(t, vfs.At(image.Crash(chance).Use(t).Path())))
			}
		}
	}
	require.Equal(t, map[string]bool{"old": true, "new": true}, seen)
}

func TestAReplacementThatFailsLeavesTheOldFileOnWindows(t *testing.T) {
	for nth, reached := 1, true; reached; nth++ {
		disk := sim.NewIn(sim.Windows).Use(t)
		file := vfs.At(disk.Path("a"))
		replace(t, file, "old")
		hold(t, file)
		ops := 0
		disk.SetHook(func(sim.Op) error {
			if ops++; ops == nth {
				return syscall.EIO
			}
			return nil
		})
		want := "new"
		if file.ReplaceFile(strings.NewReader("new")) != nil {
			want = "old"
		}
		disk.SetHook(nil)
		require.Equal(t, want, read(t, file), "operation %d", nth)
		_, err := disk.Stat(disk.Path("a"))
		require.NoError(t, err, "other programs find it under its own name")
		reached = ops >= nth
	}
}

func TestAReaderFindsAFileWhoseReplacementEndsDuringTheLookup(t *testing.T) {
	disk := sim.NewIn(sim.Windows).Use(t)
	replace(t, vfs.At(disk.Path("old")), "old")
	replace(t, vfs.At(disk.Path("new")), "new")
	require.NoError(t, disk.Rename(disk.Path("old"), disk, disk.Path("a.seglog-old")))
	disk.SetHook(func(op sim.Op) error {
		if op.Path == "a.seglog-old" {
			disk.SetHook(nil)
			require.NoError(t, vfs.At(disk.Path("new")).Rename(vfs.At(disk.Path("a"))))
		}
		return nil
	})
	require.Equal(t, "new", read(t, vfs.At(disk.Path("a"))))
}

func TestAFileMayHaveTheLongestName(t *testing.T) {
	onEachDisk(t, func(t *testing.T, dir vfs.Path) {
		file := dir.Join(strings.Repeat("a", 255))
		_, err := file.Stat()
		require.ErrorIs(t, err, fs.ErrNotExist)
		replace(t, dir.Join("short"), "text")
		require.NoError(t, dir.Join("short").Rename(file))
		require.Equal(t, "text", read(t, vfs.At(filepath.Clean(file.String()))))
		require.NoError(t, file.Remove())
		require.Empty(t, files(t, dir))
	})
}
