package topic_test

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open opens the data directory on a disk until the test ends.
func open(t *testing.T, disk *sim.Disk, opts topic.Options) *topic.Dir {
	t.Helper()
	d, err := topic.Open(disk.Path("data"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// orders returns a new topic of n partitions on a new disk.
func orders(t *testing.T, n int) (*sim.Disk, *topic.Dir, *topic.Topic) {
	t.Helper()
	disk := sim.New().Use(t)
	d := open(t, disk, topic.Options{})
	return disk, d, must(d.Create("orders", topic.Config{Partitions: n}))(t)
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func value(text string) topic.Record { return topic.Record{Value: []byte(text)} }

func keyed(key string) topic.Record { return topic.Record{Key: []byte(key), Value: []byte(key)} }

// fill appends the given number of records to each partition, one at a time.
func fill(t *testing.T, tp *topic.Topic, each int) {
	t.Helper()
	for n := range tp.Partitions() {
		for i := range each {
			must(tp.AppendTo(n, value(fmt.Sprint(n, ":", i))))(t)
		}
	}
}

func ends(tp *topic.Topic) (list []int64) {
	for _, p := range tp.Partitions() {
		list = append(list, p.EndOffset())
	}
	return list
}

// setting returns "value source", which every partition must agree on.
func setting(t *testing.T, tp *topic.Topic, name string) string {
	t.Helper()
	var all []string
	for _, p := range tp.Partitions() {
		for _, s := range p.Settings() {
			if s.Name == name {
				all = append(all, s.Value+" "+string(s.Source))
				require.Equal(t, all[0], all[len(all)-1])
			}
		}
	}
	return all[0]
}

func subdirectories(t *testing.T, path string) (names []string) {
	t.Helper()
	for _, name := range must(vfs.At(path).List())(t) {
		if must(vfs.At(path + "/" + name).Stat())(t).IsDir {
			names = append(names, name)
		}
	}
	return names
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, vfs.At(path).WriteFile(strings.NewReader(content)))
}

func properties(name, value string) partition.Options {
	return partition.Options{Properties: map[string]string{name: value}}
}

// logBuffer collects a logger's messages.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
