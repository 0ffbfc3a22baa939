package topic_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

func TestRestoreAfterPartitionsWereOpenedAlone(t *testing.T) {
	for name, publish := range map[string]func(*partition.Partition) error{
		"Retain":       func(p *partition.Partition) error { _, err := p.Retain(t.Context()); return err },
		"DeleteBefore": func(p *partition.Partition) error { return p.DeleteBefore(p.StartOffset() + 1) },
	} {
		t.Run(name, func(t *testing.T) {
			opts, disk := tiered(t, sim.New().Use(t)), sim.New().Use(t)
			d := open(t, disk, opts)
			coldTopic(t, d, "orders")
			require.NoError(t, d.Close())
			for _, dir := range []string{"orders-0", "orders-1", "orders-0", "orders-1"} {
				p := must(partition.Open(disk.Path("data", dir), opts.Defaults))(t)
				require.NoError(t, publish(p))
				require.NoError(t, p.Close())
			}
			restored := must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t)
			require.Equal(t, []int64{2, 2}, ends(restored))
			require.Equal(t, topic.Jump().Name, restored.Describe().Partitioner)
		})
	}
}

func TestPartitionAloneReplacesADamagedRemoteManifest(t *testing.T) {
	store, disk := sim.New().Use(t), sim.New().Use(t)
	opts := tiered(t, store)
	d := open(t, disk, opts)
	prefix := coldTopic(t, d, "orders").Partitions()[0].ArchiveName()
	require.NoError(t, d.Close())
	manifest := store.Path("cold", prefix, "00000000000000000001.manifest")
	require.True(t, must(vfs.At(manifest).Exists())(t))
	writeFile(t, manifest, "noise")

	p := must(partition.Open(disk.Path("data", "orders-0"), opts.Defaults))(t)
	must(p.Retain(t.Context()))(t)
	require.NoError(t, p.Close())
	require.Equal(t, []int64{2, 2}, ends(must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t)))
}

// garbledStore answers its first Get calls with these texts, in place of the object.
type garbledStore struct {
	tier.Store
	answers []string
}

func (s *garbledStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if len(s.answers) == 0 {
		return s.Store.Get(ctx, name, offset, length)
	}
	answer := s.answers[0]
	s.answers = s.answers[1:]
	return io.NopCloser(strings.NewReader(answer)), nil
}

func TestBadDownloadsOfARemoteManifestKeepTheTopicMetadata(t *testing.T) {
	for name, test := range map[string]struct {
		answers []string
		want    error
	}{
		"one":              {[]string{"noise"}, nil},
		"two, that differ": {[]string{"noise", "other noise"}, partition.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			opts, disk := tiered(t, sim.New().Use(t)), sim.New().Use(t)
			d := open(t, disk, opts)
			coldTopic(t, d, "orders")
			require.NoError(t, d.Close())
			for _, dir := range []string{"orders-0", "orders-1"} {
				alone := opts.Defaults
				alone.Tier = &garbledStore{alone.Tier, test.answers}
				p := must(partition.Open(disk.Path("data", dir), alone))(t)
				_, err := p.Retain(t.Context())
				require.ErrorIs(t, err, test.want)
				require.NoError(t, p.Close())
			}
			restored := must(open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders"))(t)
			require.Equal(t, topic.Jump().Name, restored.Describe().Partitioner)
		})
	}
}
