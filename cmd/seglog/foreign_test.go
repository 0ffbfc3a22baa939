package main

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/crc32c"
	"github.com/seglog/seglog/partition"
)

// oldMessage encodes a record in Kafka's message format v0 or v1.
func oldMessage(magic byte, offset uint64) []byte {
	body := slices.Concat([]byte{magic, 0}, make([]byte, 8*magic), []byte("\xff\xff\xff\xff\x00\x00\x00\x03old"))
	message := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, offset), uint32(4+len(body)))
	return append(binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(body)), body...)
}

// redpandaBatch encodes an empty batch as Redpanda stores it.
func redpandaBatch() []byte {
	b := make([]byte, 61)
	b[4], b[16] = 61, 2 // the size and the type
	binary.LittleEndian.PutUint32(b, crc32c.Sum(b[4:]))
	return b
}

func writeFile(t *testing.T, path string, parts ...[]byte) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, slices.Concat(parts...), 0o666))
}

// logsUnder returns the contents of each file under root that holds batches, or once did.
func logsUnder(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{".log", ".torn", ".damaged"}, filepath.Ext(path)) {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func (s *shell) requireUnsupported(says string, paths ...string) {
	s.t.Helper()
	before := logsUnder(s.t, s.dir)
	for _, path := range paths {
		for _, command := range []string{"dump", "verify", "repair"} {
			messages := s.fails(command, path)
			require.Contains(s.t, messages, "unsupported", "%s %s", command, path)
			require.Contains(s.t, messages, says)
			require.NotContains(s.t, messages, "corrupt")
		}
	}
	require.Equal(s.t, before, logsUnder(s.t, s.dir))
}

func TestOldMessageFormatsAreUnsupportedAndKept(t *testing.T) {
	const first, second = "00000000000000000000.log", "00000000000000000001.log"
	for magic := range byte(2) {
		s := aged(t, partition.Options{})
		batch, err := os.ReadFile(filepath.Join(s.dir, "orders-0", second))
		require.NoError(t, err)
		writeFile(t, filepath.Join(s.dir, "old-0", first), oldMessage(magic, 0), oldMessage(magic, 1))
		writeFile(t, filepath.Join(s.dir, "upgraded-0", first), oldMessage(magic, 0), batch)
		writeFile(t, filepath.Join(s.dir, "rolled-0", first), oldMessage(magic, 0))
		writeFile(t, filepath.Join(s.dir, "rolled-0", second), batch)
		writeFile(t, filepath.Join(s.dir, "orders-0", second), oldMessage(magic, 1)) // among seglog's own files
		s.requireUnsupported("message format v"+number(int(magic)), "old", "upgraded", "rolled", "orders")
		require.Contains(t, s.run("", "dump upgraded").out, "offsets 1 to 1")
	}
}

func TestADamagedMagicByteIsStillDamage(t *testing.T) {
	for magic := range byte(2) {
		s := aged(t, partition.Options{})
		path := filepath.Join(s.dir, "orders-0", "00000000000000000001.log")
		batch, err := os.ReadFile(path)
		require.NoError(t, err)
		batch[16] = magic
		writeFile(t, path, batch)
		require.Contains(t, s.fails("dump orders"), "corrupt")
		require.Contains(t, s.fails("verify orders"), "corrupt")
		s.ok("repair orders")
	}
}

func TestRedpandasFilesAreUnsupportedAndKept(t *testing.T) {
	s := newShell(t)
	dir := filepath.Join(s.dir, "kafka", "orders", "0_12")
	writeFile(t, filepath.Join(dir, "0-1-v1.log"), redpandaBatch())
	writeFile(t, filepath.Join(dir, "7-1-v1.log"), make([]byte, 4096))
	renamed := filepath.Join(s.dir, "renamed-0")
	writeFile(t, filepath.Join(renamed, "00000000000000000000.log"), redpandaBatch())
	s.requireUnsupported("Redpanda", filepath.Join(dir, "0-1-v1.log"), filepath.Join(dir, "7-1-v1.log"), dir, filepath.Dir(dir), filepath.Join(s.dir, "kafka"), renamed)

	_, err := partition.Open(dir, partition.Options{})
	require.ErrorContains(t, err, "Redpanda")
	_, err = partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.ErrorContains(t, err, "Redpanda")
	require.Len(t, logsUnder(t, dir), 2)
}

// newVolume returns a directory that holds only what systems put on a new volume. The
// test fails if any of that is gone at its end.
func newVolume(t *testing.T) string {
	root := t.TempDir()
	for _, name := range []string{"lost+found/#12", ".DS_Store", "._.DS_Store", "System Volume Information/x", "$RECYCLE.BIN/x", ".Trash-1000/x", ".fseventsd/x"} {
		writeFile(t, filepath.Join(root, name))
		t.Cleanup(func() { require.FileExists(t, filepath.Join(root, name)) })
	}
	return root
}

func TestANewVolumeCountsAsEmpty(t *testing.T) {
	s, store := newShell(t), newVolume(t)
	s.dir = newVolume(t)
	s.ok("topics create orders --config segment.bytes=14")
	s.feed("a", "produce orders")
	s.feed("b", "produce orders")
	for _, name := range []string{"._orders.topic", "._orders-0", "orders-0/._00000000000000000000.log"} {
		writeFile(t, filepath.Join(s.dir, name), []byte("attributes"))
	}
	require.Equal(t, "orders\n", s.ok("topics list"))
	s.ok("retain --tier", store)
	s.ok("verify --tier", store)

	for _, line := range []string{"backup", "restore orders --tier " + store + " --dir"} {
		to := newVolume(t)
		s.ok(line, to)
		require.True(t, strings.HasPrefix(s.ok("consume orders --tier", store, "--dir", to), "a\n"), line)
	}
	for _, line := range []string{"backup orders-0", "restore --tier " + store + " orders-0"} {
		to := newVolume(t)
		s.ok(line, to)
		s.ok("verify --tier", store, to)
		require.Contains(t, s.fails(line, to), "already holds")
	}
	p, err := partition.Open(newVolume(t), partition.Options{})
	require.NoError(t, err)
	require.NoError(t, p.Close())
}
