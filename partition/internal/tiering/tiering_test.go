package tiering_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/tiering"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// tiered is a log that evicts all it can. Its store is on a disk of its own.
type tiered struct {
	*tiering.Tierer
	engine *engine.Engine
	store  cold.Store
}

// open opens the log in the root of local, with the store in the root of remote.
func open(t *testing.T, local, remote *sim.Disk) tiered {
	opts := engine.Options{
		Dir:       &segment.Dir{Path: local.Use(t).Path()},
		Settings:  &meta.Settings{Given: settings.Level{settings.LocalRetentionBytes: 0}},
		Retention: expiry.Rules{Policy: retention.Forever(), HasStore: true},
	}
	lock, err := engine.Lock(opts)
	require.NoError(t, err)
	e, err := engine.Open(lock, opts, (*scan.Result).RefuseDamage)
	require.NoError(t, err)
	dir, err := tier.Dir(remote.Use(t).Path())
	require.NoError(t, err)
	store := cold.Store{Tier: dir}
	reads := coldread.NewSource(store)
	t.Cleanup(func() {
		require.NoError(t, e.Close())
		reads.Close()
	})
	return tiered{tiering.New(e, reads, tiering.Options{Store: store, Dir: opts.Dir, Logger: opts.Logger}), e, store}
}

// run runs a subtest on a fake clock, with two empty disks.
func run(t *testing.T, name string, test func(t *testing.T, local, remote *sim.Disk)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, sim.New(), sim.New()) })
	})
}

// addAndRetain adds a sealed segment with one record, and makes a retention run.
func (l tiered) addAndRetain(t *testing.T) (retention.Result, error) {
	_, err := l.engine.Append(engine.Condition{}, []log.Record{{}})
	require.NoError(t, err)
	require.NoError(t, l.engine.Roll())
	return l.Retain(t.Context())
}

func (l tiered) addEvicted(t *testing.T) {
	result, err := l.addAndRetain(t)
	require.NoError(t, err)
	require.Equal(t, retention.Result{Uploaded: 1, Evicted: 1}, result)
}

// published returns the number of segments in the latest remote manifest.
func (l tiered) published(t *testing.T) int {
	manifests, err := l.store.Find(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, manifests, 1)
	return len(manifests[0].Entries)
}

// failPuts fails the puts of the objects whose names contain kind.
func failPuts(kind string) sim.Hook {
	return func(op sim.Op) error {
		if op.Kind == sim.Create && strings.Contains(op.Path, kind) {
			return syscall.EIO
		}
		return nil
	}
}

func TestNothingIsWrittenToAStoreThatIsNotTheLogsOwn(t *testing.T) {
	for name, test := range map[string]struct {
		emptyStore bool
		wantErr    string
	}{
		"another store":            {true, "the store has none of this log's segments"},
		"an old copy of the files": {false, "the store has a later state"},
	} {
		run(t, name, func(t *testing.T, local, remote *sim.Disk) {
			original := open(t, local, remote)
			original.addEvicted(t)
			oldCopy := local.Kill()
			original.addEvicted(t)
			if test.emptyStore {
				remote = sim.New()
			}
			l := open(t, oldCopy, remote)
			before := fixture.Read(t, remote.Path())
			_, err := l.addAndRetain(t)
			require.ErrorContains(t, err, test.wantErr)
			require.ErrorContains(t, l.Publish(t.Context()), test.wantErr)
			require.Equal(t, before, fixture.Read(t, remote.Path()))
		})
	}
}

func TestASegmentIsEvictedOnlyOnceARemoteManifestListsIt(t *testing.T) {
	for _, failing := range []string{".segment", ".manifest"} {
		run(t, failing, func(t *testing.T, local, remote *sim.Disk) {
			l := open(t, local, remote)
			remote.SetHook(failPuts(failing))
			_, err := l.addAndRetain(t)
			require.ErrorIs(t, err, errs.ErrUnavailable)
			require.Empty(t, l.engine.Current().Load().Evicted())

			remote.SetHook(nil)
			result, err := l.Retain(t.Context())
			require.NoError(t, err)
			require.Equal(t, 1, result.Evicted)
			require.Equal(t, 1, l.published(t))
		})
	}
}

func TestAnObjectIsDeletedOnlyOnceARemoteManifestOmitsIt(t *testing.T) {
	run(t, "DeleteBefore", func(t *testing.T, local, remote *sim.Disk) {
		l := open(t, local, remote)
		l.addEvicted(t)
		l.addEvicted(t)
		object := fixture.Read(t, remote.Path()).Find(t, "*/*/00000000000000000000-*.segment")
		require.NoError(t, l.engine.Edit(func(tx *engine.Tx) error { return tx.DeleteBefore(1) }))

		remote.SetHook(failPuts(".manifest"))
		_, err := l.Retain(t.Context())
		require.ErrorIs(t, err, errs.ErrUnavailable)
		require.Equal(t, 2, l.published(t))
		require.Contains(t, fixture.Read(t, remote.Path()), object)

		remote.SetHook(nil)
		_, err = l.Retain(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, l.published(t))
		require.NotContains(t, fixture.Read(t, remote.Path()), object)
		require.Len(t, fixture.Read(t, remote.Path()), 2, "one segment and one remote manifest stay")
	})
}

// If a request were made under one of the engine's locks, this test would deadlock.
func TestTheEngineTakesWritesDuringEveryRequest(t *testing.T) {
	run(t, "Retain", func(t *testing.T, local, remote *sim.Disk) {
		l := open(t, local, remote)
		remote.SetHook(func(sim.Op) error {
			_, err := l.engine.Append(engine.Condition{}, []log.Record{{}})
			return errors.Join(err, l.engine.Edit(func(*engine.Tx) error { return nil }))
		})
		l.addEvicted(t)
		require.Greater(t, l.engine.Current().Load().End(), int64(1))
	})
}
