package topic_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

var readOnly = topic.Options{Defaults: partition.Options{ReadOnly: true}}

func TestADirStaysInItsDirectoryAfterARename(t *testing.T) {
	roots := []string{sim.NewIn(sim.Linux).Use(t).Path()}
	if runtime.GOOS != "windows" { // which refuses the rename
		roots = append(roots, t.TempDir())
	}
	for _, root := range roots {
		path, moved := filepath.Join(root, "data"), filepath.Join(root, "moved")
		opts := tiered(t, sim.New().Use(t))
		d := must(topic.Open(path, opts))(t)
		tp := coldTopic(t, d, "orders")
		coldTopic(t, d, "old")
		reader := must(topic.Open(path, readOnly))(t)
		require.NoError(t, vfs.At(path).Rename(vfs.At(moved)))

		other := must(topic.Open(path, topic.Options{}))(t)
		for _, name := range []string{"orders", "old", "theirs"} {
			fill(t, must(other.Create(name, topic.Config{Partitions: 2}))(t), 1)
		}
		require.NoError(t, other.Close())
		before := fixture.Read(t, path)

		must(tp.Grow(3, topic.GrowOptions{}))(t)
		must(tp.Append(keyed("k")))(t)
		require.NoError(t, tp.Alter(map[string]string{"segment.ms": "1h"}))
		require.NoError(t, tp.Group("billing").Reset(partition.Earliest))
		require.NoError(t, d.Delete("old"))
		require.ErrorIs(t, d.Delete("theirs"), topic.ErrNotFound)
		must(d.Create("new", topic.Config{}))(t)
		must(d.Retain(t.Context()))(t)
		require.Equal(t, []string{"new", "orders"}, must(reader.Topics())(t))
		require.Equal(t, ends(tp), ends(must(reader.Topic("orders"))(t)))
		require.NoError(t, errors.Join(d.Close(), reader.Close()))

		require.Equal(t, before, fixture.Read(t, path))
		require.Equal(t, []string{"new-0", "orders-0", "orders-1", "orders-2"}, subdirectories(t, moved))
	}
}

func TestADirNoticesThatItsDirectoryWasDeleted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows refuses to delete a directory that is in use")
	}
	path := filepath.Join(t.TempDir(), "data")
	d := must(topic.Open(path, topic.Options{}))(t)
	tp := must(d.Create("orders", topic.Config{}))(t)
	reader := must(topic.Open(path, readOnly))(t)
	must(reader.Topic("orders"))(t)
	require.NoError(t, errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o777)))

	for name, err := range map[string]error{
		"Topics": errorOf(d.Topics()), "Create": errorOf(d.Create("new", topic.Config{})), "Ensure": errorOf(d.Ensure("new", topic.Config{})),
		"Grow": errorOf(tp.Grow(2, topic.GrowOptions{})), "Alter": tp.Alter(map[string]string{"segment.ms": "1h"}), "Delete": d.Delete("orders"),
		"Retain": errorOf(d.Retain(t.Context())), "Append": errorOf(tp.Append(keyed("k"))), "Close": d.Close(),
		"read-only Topics": errorOf(reader.Topics()), "read-only Topic": errorOf(reader.Topic("orders")),
	} {
		require.ErrorIs(t, err, fs.ErrNotExist, name)
	}
	require.NoError(t, reader.Close())
	require.Empty(t, must(os.ReadDir(path))(t))
}

func errorOf[T any](_ T, err error) error { return err }

func TestDeletingTheLockFileAdmitsNoSecondWriter(t *testing.T) {
	disk := sim.NewIn(sim.Linux).Use(t)
	open(t, disk, topic.Options{})
	require.NoError(t, vfs.At(disk.Path("data", "seglog.writer.lock")).Remove())
	require.ErrorIs(t, errorOf(topic.Open(disk.Path("data"), topic.Options{})), partition.ErrLocked)
}

func TestADiskThatIgnoresCase(t *testing.T) {
	disk := sim.NewIn(sim.IgnoreCase).Use(t)
	require.NoError(t, must(partition.Open(disk.Path("data", "kafka-0"), partition.Options{}))(t).Close())
	d := open(t, disk, topic.Options{Defaults: partition.Options{Guest: true}})
	fill(t, must(d.Create("orders", topic.Config{}))(t), 1)
	reader := open(t, disk, readOnly)
	for _, name := range []string{"ORDERS", "Orders", "KAFKA"} {
		require.ErrorIs(t, d.Delete(name), topic.ErrNotFound, name)
		require.ErrorIs(t, errorOf(d.Topic(name)), topic.ErrNotFound, name)
		require.ErrorIs(t, errorOf(reader.Topic(name)), topic.ErrNotFound, name)
		require.ErrorIs(t, topic.Alter(disk.Path("data"), name, map[string]string{"retention.ms": "1"}), topic.ErrNotFound, name)
		require.ErrorIs(t, errorOf(d.Create(name, topic.Config{})), topic.ErrExists, name)
		require.ErrorIs(t, errorOf(d.Ensure(name, topic.Config{})), topic.ErrExists, name)
	}
	require.Equal(t, []string{"kafka", "orders"}, must(d.Topics())(t))
	require.Equal(t, []int64{1}, ends(must(reader.Topic("orders"))(t)))

	require.NoError(t, d.Delete("orders"))
	must(d.Create("ORDERS", topic.Config{}))(t)
	require.ErrorIs(t, d.Delete("orders"), topic.ErrNotFound)
	require.ErrorIs(t, errorOf(reader.Topic("orders")), topic.ErrNotFound)
}

func TestADiskThatTellsCaseApart(t *testing.T) {
	d := open(t, sim.NewIn(sim.Linux).Use(t), topic.Options{})
	for _, name := range []string{"orders", "ORDERS"} {
		must(d.Create(name, topic.Config{}))(t)
	}
	require.NoError(t, d.Delete("ORDERS"))
	require.Equal(t, []string{"orders"}, must(d.Topics())(t))
}

func TestDeleteSaysThatTheDataOfALinkStays(t *testing.T) {
	path, elsewhere, messages := t.TempDir(), t.TempDir(), new(logBuffer)
	require.NoError(t, must(partition.Open(elsewhere, partition.Options{}))(t).Close())
	if err := os.Symlink(elsewhere, filepath.Join(path, "orders-0")); err != nil || errorOf(os.Readlink(filepath.Join(path, "orders-0"))) != nil {
		t.Skip("this system makes no symbolic links")
	}
	d := must(topic.Open(path, topic.Options{Defaults: partition.Options{Logger: messages.logger()}}))(t)
	require.NoError(t, errors.Join(d.Delete("orders"), d.Close()))
	require.Contains(t, messages.String(), "its data stays")
	require.Contains(t, messages.String(), filepath.Base(elsewhere))
	require.NoError(t, must(partition.Open(elsewhere, partition.Options{MustExist: true}))(t).Close())
}

func TestAWriterRemovesWhatAKillLeftOfTheAdminSocket(t *testing.T) {
	disk, _ := unpack(t, fixture.Files{"data/seglog.sock.tmp/socket": ""})
	open(t, disk, readOnly)
	require.Equal(t, []string{"seglog.sock.tmp"}, subdirectories(t, disk.Path("data")))
	open(t, disk, topic.Options{})
	require.Empty(t, subdirectories(t, disk.Path("data")))
}

// The name may be a link to another directory, whose files are not the writer's to remove.
func TestAWriterDoesNotEmptyASocketDirectoryThatItFailsToRemove(t *testing.T) {
	disk, _ := unpack(t, fixture.Files{"data/seglog.sock.tmp/precious": ""})
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Remove && filepath.Base(op.Path) == "seglog.sock.tmp" {
			return syscall.EIO
		}
		return nil
	})
	open(t, disk, topic.Options{})
	require.Equal(t, []string{"precious"}, must(vfs.At(disk.Path("data", "seglog.sock.tmp")).List())(t))
}
