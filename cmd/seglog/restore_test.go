package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTierFromUploadToRestore(t *testing.T) {
	s, store := newShell(t), filepath.Join(t.TempDir(), "cold")
	s.ok("topics create orders --config segment.bytes=14 --config local.retention.bytes=100")
	for _, line := range []string{"a", "b", "c"} {
		s.feed(line, "produce orders")
	}
	require.Contains(t, s.fails("configs alter orders --add-config retention.bytes=50"), "local.retention.bytes")
	require.Contains(t, s.run("", "retain --tier", store).messages, "uploaded 2 segments, and evicted 2")
	var tiers []string
	for _, row := range decode[[]segmentRow](t, s.ok("segments orders --json")) {
		tiers = append(tiers, row.Tier)
	}
	require.Equal(t, []string{"cold", "cold", "local"}, tiers)
	require.Equal(t, "a\nb\nc\n", s.ok("consume orders --tier", store))
	require.Equal(t, int64(3), decode[[]reportRow](t, s.ok("verify --json --tier", store))[0].Records)
	require.Contains(t, s.fails("consume orders"), "--tier")
	require.Contains(t, s.fails("verify"), "--tier")

	lost := s.dir
	s.dir = filepath.Join(t.TempDir(), "data")
	require.Regexp(t, `^orders-0/[0-9a-f]{32} 0 2 2 `, s.table("restore --tier", store)[1])
	s.ok("restore orders --tier", store)
	require.Equal(t, "a\nb\n", s.ok("consume orders --tier", store))
	alone := filepath.Join(t.TempDir(), "alone")
	s.ok("restore --tier", store, "orders-0", alone)
	require.Equal(t, int64(2), decode[[]reportRow](t, s.ok("verify --json --tier", store, alone))[0].Records)

	s.dir = lost
	require.Contains(t, s.fails("topics delete orders"), "--tier")
	s.ok("retain --tier", store)
	left, err := os.ReadDir(store)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestRepairDiscardsAnObjectOnlyWithCold(t *testing.T) {
	s, store := newShell(t), filepath.Join(t.TempDir(), "cold")
	s.ok("topics create orders --config segment.bytes=14 --config local.retention.bytes=100")
	for _, line := range []string{"a", "b", "c"} {
		s.feed(line, "produce orders")
	}
	s.ok("retain --tier", store)
	objects, err := filepath.Glob(filepath.Join(store, "*", "*", "*.segment"))
	require.NoError(t, err)
	require.NoError(t, os.Remove(objects[1]))

	s.ok("repair orders --tier", store)
	require.Contains(t, s.fails("retain --tier", store), "repair --cold")
	require.Contains(t, s.fails("repair orders --cold"), "--tier")
	damage := decode[[]reportRow](t, s.ok("repair orders --cold --json --tier", store))[0].Damage
	require.Len(t, damage, 1)
	require.Equal(t, [2]int64{1, 2}, [2]int64{damage[0].From, damage[0].To})
	require.Equal(t, "a\nc\n", s.ok("consume orders --tier", store))
	s.ok("verify --tier", store)
}

func TestRepairAcceptsAnEmptyStoreOnlyIfToldTo(t *testing.T) {
	s, store, empty := newShell(t), filepath.Join(t.TempDir(), "cold"), t.TempDir()
	s.ok("topics create orders --config segment.bytes=14")
	for _, line := range []string{"a", "b", "c"} {
		s.feed(line, "produce orders")
	}
	s.ok("retain --tier", store)
	require.NoError(t, os.Remove(filepath.Join(s.dir, "orders-0", "00000000000000000001.log")))

	require.Contains(t, s.fails("repair orders --tier", empty), "repair --trust-tier")
	require.Contains(t, s.fails("repair orders --trust-tier"), "--tier")
	damage := decode[[]reportRow](t, s.ok("repair orders --trust-tier --json --tier", empty))[0].Damage
	require.Len(t, damage, 1)
	require.Equal(t, [2]int64{1, 2}, [2]int64{damage[0].From, damage[0].To})
	s.ok("retain --tier", empty)
	require.Equal(t, "a\nc\n", s.ok("consume orders --tier", empty))
}

func TestTierFlagRefusesMistakes(t *testing.T) {
	s, absent := newShell(t), filepath.Join(t.TempDir(), "typo")
	for store, want := range map[string]string{
		"": "name the store", absent: "typo", "https://example.test/bucket": "AWS_ENDPOINT_URL", "s3:/bucket": "s3://bucket/prefix",
		"s3://key:hunter2@bucket/logs": "no credentials",
	} {
		messages := s.fails("restore", "--tier="+store)
		require.Contains(t, messages, want)
		require.NotContains(t, messages, "hunter2")
	}
	require.NoDirExists(t, absent)
}

func TestPurgeRemovesWhatADeletedCopyInherited(t *testing.T) {
	s, store := newShell(t), filepath.Join(t.TempDir(), "cold")
	s.ok("topics create orders --config segment.bytes=14")
	s.feed("a", "produce orders")
	s.feed("b", "produce orders")
	s.ok("retain --tier", store)
	s.dir = filepath.Join(t.TempDir(), "data")
	s.ok("restore orders --tier", store)
	s.ok("topics delete orders --tier", store)

	name := decode[[]manifestRow](t, s.ok("restore --json --tier", store))[0].Name
	require.Contains(t, s.fails("purge orders-0 --tier", store), "whole name")
	require.Contains(t, s.fails("purge", name), "--tier")
	s.ok("purge --tier", store, name)
	left, err := os.ReadDir(store)
	require.NoError(t, err)
	require.Empty(t, left)
	require.Contains(t, s.fails("purge --tier", store, name), "has nothing of")
}
