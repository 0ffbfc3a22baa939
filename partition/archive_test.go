package partition_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

// archived returns a partition in a directory called name, whose one record is only in the store.
func archived(t *testing.T, store tier.Store, name string) *partition.Partition {
	t.Helper()
	p := open(t, sim.New().Use(t).Path(name), Options{Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
	_, err := p.Append(Record{Value: []byte(name)})
	require.NoError(t, err)
	require.NoError(t, p.Roll())
	require.Equal(t, 1, runRetention(t, p).Evicted)
	return p
}

func restoreInto(t *testing.T, store tier.Store, name, dir string) (partition.Archive, error) {
	return partition.Restore(t.Context(), store, name, sim.New().Use(t).Path(dir))
}

func requireKeptApart(t *testing.T, store tier.Store, names ...string) {
	t.Helper()
	var logs []*partition.Partition
	for _, name := range names {
		_, err := restoreInto(t, store, "", name)
		require.ErrorIs(t, err, partition.ErrNotFound, name)
		logs = append(logs, archived(t, store, name))
	}
	for i, name := range names {
		whole := logs[i].ArchiveName()
		label, _, _ := strings.Cut(whole, "/")
		for _, given := range []string{"", name, label, whole} {
			archive, err := restoreInto(t, store, given, name)
			require.NoError(t, err, "%q into %q", given, name)
			require.Equal(t, whole, archive.Name)
		}
	}
	for _, p := range logs {
		require.NoError(t, partition.Purge(t.Context(), store, p.ArchiveName()))
	}
	left, err := partition.Archives(t.Context(), store, "")
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestSimilarNamesAreKeptApart(t *testing.T) {
	long := strings.Repeat("x", 250)
	requireKeptApart(t, newStore(t), "日本", "中国", "__", "a b", "a_b", "a+b", "A_b", long+"é", long+"è")
	requireKeptApart(t, newStore(t), "a_b", "a b")
}

// oneDirectory is a disk on which the paths "orders" and "Orders" are the same, as they are
// on one that ignores case once "Orders" exists.
type oneDirectory struct{ vfs.FS }

var asCreated = strings.NewReplacer("orders", "Orders").Replace

func (d oneDirectory) Open(p string, flag int) (vfs.File, error) {
	return d.FS.Open(asCreated(p), flag)
}
func (d oneDirectory) OpenDir(p string) (vfs.DirFS, error) { return d.FS.OpenDir(asCreated(p)) }
func (d oneDirectory) Mkdir(p string) error                { return d.FS.Mkdir(asCreated(p)) }
func (d oneDirectory) List(p string) ([]string, error)     { return d.FS.List(asCreated(p)) }
func (d oneDirectory) Stat(p string) (vfs.Info, error)     { return d.FS.Stat(asCreated(p)) }
func (d oneDirectory) Remove(p string) error               { return d.FS.Remove(asCreated(p)) }
func (d oneDirectory) Rename(from string, _ vfs.FS, to string) error {
	return d.FS.Rename(asCreated(from), d.FS, asCreated(to))
}

func TestAStoreThatIgnoresCaseKeepsNamesApart(t *testing.T) {
	disk := sim.New()
	t.Cleanup(vfs.Mount(disk.Path(), oneDirectory{disk}))
	store, err := tier.Dir(disk.Path("cold"))
	require.NoError(t, err)
	requireKeptApart(t, store, "Orders", "orders")
}

func TestALabelWithoutADigestStillWorks(t *testing.T) {
	// Give a partition of format 1 the label that it would have got in a directory called 日本.
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, os.DirFS("testdata/format-1-tiered")))
	manifests, _ := filepath.Glob(filepath.Join(root, "*", cold.ManifestName))
	labels, _ := filepath.Glob(filepath.Join(root, "store", "*"))
	m, err := cold.OpenManifest(vfs.At(manifests[0]))
	require.NoError(t, err)
	entries, uploads := cold.Recorded(vfs.At(manifests[0]), m.Prefix.ID)
	_, err = cold.WriteManifest(vfs.At(manifests[0]), cold.Prefix{Label: "__", ID: m.Prefix.ID}, uploads, entries)
	require.NoError(t, err)
	dir := filepath.Join(root, "日本")
	require.NoError(t, os.Rename(filepath.Dir(manifests[0]), dir))
	require.NoError(t, os.Rename(labels[0], filepath.Join(root, "store", "__")))
	store, err := tier.Dir(filepath.Join(root, "store"))
	require.NoError(t, err)

	requireFound := func() {
		for _, name := range []string{"", "日本", "__"} {
			archive, err := restoreInto(t, store, name, "日本")
			require.NoError(t, err)
			require.Equal(t, cold.Prefix{Label: "__", ID: m.Prefix.ID}.String(), archive.Name)
		}
	}
	requireFound()
	runRetention(t, open(t, dir, Options{Tier: store, Retention: retention.Forever()})) // which tells the store the name
	requireFound()
	for _, other := range []string{"中国", "__"} {
		_, err = restoreInto(t, store, "", other)
		require.ErrorIs(t, err, partition.ErrNotFound)
	}
}
