package partition_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

func setting(p *partition.Partition, name string) string {
	for _, s := range p.Settings() {
		if s.Name == name {
			return s.Value + " from " + string(s.Source)
		}
	}
	return ""
}

func TestSettingsLevels(t *testing.T) {
	dir := t.TempDir()
	opts := Options{SegmentAge: time.Minute, Properties: map[string]string{"log.retention.hours": "2", "log.roll.hours": "5"}}
	p := open(t, dir, opts)
	watcher := open(t, dir, Options{ReadOnly: true})
	expect := func(name, want string) {
		t.Helper()
		require.Equal(t, want, setting(p, name))
		require.Equal(t, want, setting(watcher, name))
	}
	expect("segment.bytes", "1073741824 from default")
	expect("segment.ms", "60000 from options")
	expect("retention.ms", "7200000 from options")

	require.NoError(t, p.Alter(map[string]string{"log.retention.minutes": "1"}))
	p = reopen(t, p, dir, opts)
	expect("retention.ms", "60000 from override")
	require.NoError(t, p.Alter(nil, "log.retention.ms"))
	expect("retention.ms", "7200000 from options")
	p = reopen(t, p, dir, Options{})
	expect("retention.ms", "604800000 from default")
}

func TestBadAlterChangesNothing(t *testing.T) {
	dir := t.TempDir()
	p := open(t, dir, Options{})
	before := readFiles(t, dir)
	err := p.Alter(map[string]string{"segment.bytes": "1MiB", "retension.ms": "5"})
	require.ErrorIs(t, err, partition.ErrSetting)
	require.ErrorContains(t, err, "nearest is retention.ms")
	require.Equal(t, "retension.ms", requireAs[*partition.SettingError](t, err).Name)
	require.ErrorIs(t, p.Alter(map[string]string{"segment.bytes": "1MiB"}, "log.segment.bytes"), partition.ErrSetting)
	require.ErrorIs(t, p.Alter(nil, "segment.size"), partition.ErrSetting)
	require.Equal(t, "1073741824 from default", setting(p, "segment.bytes"))
	require.Equal(t, before["seglog.settings"], readFiles(t, dir)["seglog.settings"])
}

func TestBadOptionsCreateNothing(t *testing.T) {
	for says, opts := range map[string]Options{
		"14 to 2147483647":                    {SegmentBytes: 1 << 31},
		"Options.SegmentAge":                  {SegmentAge: -time.Second},
		"Options.SyncInterval":                {SyncInterval: -1},
		"Options.DiskBudget":                  {DiskBudget: 5},
		"disagrees with Options.SegmentBytes": {SegmentBytes: 1000, Properties: map[string]string{"log.segment.bytes": "2000"}},
		"weaken durability":                   {Properties: map[string]string{"flush.ms": "1000"}},
	} {
		root := t.TempDir()
		_, err := partition.Open(filepath.Join(root, "log"), opts)
		require.ErrorIs(t, err, partition.ErrSetting)
		require.ErrorContains(t, err, says)
		require.Empty(t, names(t, root, ""))
	}
}
