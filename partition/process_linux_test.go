package partition_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
)

func runInEachMode(t *testing.T, role string, dir func(*testing.T) string) {
	for mode := range modes {
		t.Run(mode, func(t *testing.T) {
			out, err := child(t, role, dir(t), mode).CombinedOutput()
			require.NoError(t, err, "%s", out)
		})
	}
}

// skipIfFaultsHaveNoAddress skips a test that makes a mapped file fault, if the system reports
// such a fault at address 0, as qemu does. Go then takes it for a nil pointer, which is a bug
// that the library must not hide.
func skipIfFaultsHaveNoAddress(t *testing.T) {
	empty, err := vfs.At(filepath.Join(t.TempDir(), "empty")).Open(os.O_RDWR | os.O_CREATE)
	require.NoError(t, err)
	defer empty.Close()
	mapping, err := empty.Map(1, false)
	require.NoError(t, err)
	defer mapping.Close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if _, hasAddress := recover().(interface{ Addr() uintptr }); !hasAddress {
			t.Skip("this system, like qemu, does not report the address of a fault in a mapped file")
		}
	}()
	t.Errorf("read %d past the end of a file", mapping.Bytes()[0])
}

func TestFilesShortenedFromOutside(t *testing.T) {
	skipIfFaultsHaveNoAddress(t)
	t.Parallel()
	runInEachMode(t, "shorten", (*testing.T).TempDir)
}

func TestRealDiskFills(t *testing.T) {
	t.Parallel()
	t.Run("tmpfs", func(t *testing.T) {
		runInEachMode(t, "fill", func(t *testing.T) string { return mount(t, "-t", "tmpfs", "-o", "size=8m", "tmpfs") })
	})
	t.Run("ext4", func(t *testing.T) {
		runInEachMode(t, "fill", func(t *testing.T) string {
			image := filepath.Join(t.TempDir(), "ext4.img")
			skipUnless(t, "mkfs.ext4", "-q", "-b", "4096", "-m", "0", image, "16M")
			return mount(t, "-o", "loop", image)
		})
	})
}

func mount(t *testing.T, args ...string) string {
	dir := t.TempDir()
	skipUnless(t, "mount", append(args, dir)...)
	t.Cleanup(func() {
		out, err := exec.Command("umount", dir).CombinedOutput()
		require.NoError(t, err, "%s", out)
	})
	return dir
}

func skipUnless(t *testing.T, program string, args ...string) {
	if testing.Short() {
		t.Skip("-short mounts no file systems")
	}
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Skipf("this test mounts a small file system, which needs root; %s: %v: %s", program, err, out)
	}
}

func TestIndexesDamagedWhileMapped(t *testing.T) {
	skipIfFaultsHaveNoAddress(t)
	for name, damage := range map[string]func(path string){
		"zero":    func(path string) { overwrite(t, path, 0, make([]byte, len(contents(t, path)))) },
		"noise":   func(path string) { overwrite(t, path, 0, bytes.Repeat([]byte{0x7f}, len(contents(t, path))/2)) },
		"shorten": func(path string) { require.NoError(t, os.Truncate(path, 0)) },
	} {
		for _, suffix := range []string{".index", ".timeindex"} {
			var c clock
			dir := t.TempDir()
			p := open(t, dir, Options{Clock: c.Now, Properties: map[string]string{"index.interval.bytes": "150"}})
			for range 20 {
				c.Add(time.Second)
				fill(t, p, 1)
			}
			require.NoError(t, p.Roll())
			m := &model{records: readAll(t, p), end: 20}
			damage(file(dir, 0, suffix))
			for _, r := range m.records {
				require.NoError(t, m.checkLookups(p, r.Offset, r.Time), "%s %s", name, suffix)
			}
		}
	}
}
