package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func openDir(b *testing.B, path string, opts partition.Options) *topic.Dir {
	d, err := topic.Open(path, topic.Options{Defaults: opts})
	require.NoError(b, err)
	b.Cleanup(func() { _ = d.Close() }) // some benchmarks close it themselves
	return d
}

func createTopic(b *testing.B, d *topic.Dir, name string, partitions int) *topic.Topic {
	t, err := d.Ensure(name, topic.Config{Partitions: partitions})
	check(b, err)
	return t
}

// timeEach reports the time that work takes for each of count things, as the metric "µs/name".
func timeEach(b *testing.B, name string, count int, work func(i int)) {
	began := time.Now()
	for i := range count {
		work(i)
	}
	b.ReportMetric(float64(time.Since(began).Nanoseconds())/1e3/float64(count), "µs/"+name)
}

// timeShare is timeEach for a call that handles all count things at once.
func timeShare(b *testing.B, name string, count int, work func() error) {
	began := time.Now()
	check(b, work())
	b.ReportMetric(float64(time.Since(began).Nanoseconds())/1e3/float64(count), "µs/"+name)
}

func errorOf[T any](_ T, err error) error { return err }

// BenchmarkScaleTopics reports the cost of one topic among many.
func BenchmarkScaleTopics(b *testing.B) {
	atTwoSizes(b, "topics", 1000, func(b *testing.B, count int) {
		const more = 50
		extra := func(i int) string { return fmt.Sprint("extra.", i) }
		for b.Loop() {
			path := b.TempDir()
			d := openDir(b, path, partition.Options{})
			for i := range count {
				createTopic(b, d, fmt.Sprint("topic.", i), 1)
			}
			timeEach(b, "create", more, func(i int) { createTopic(b, d, extra(i), 1) })
			timeEach(b, "alter", more, func(i int) { check(b, topic.Alter(path, extra(i), map[string]string{"segment.ms": "1h"})) })
			reader := openDir(b, path, partition.Options{ReadOnly: true})
			timeEach(b, "read-open", more, func(i int) { check(b, errorOf(reader.Topic(extra(i)))) })
			check(b, reader.Close())
			timeEach(b, "delete", more, func(i int) { check(b, d.Delete(extra(i))) })
			timeShare(b, "list", count, func() error { return errorOf(d.Topics()) })
			timeShare(b, "retain", count, func() error { return errorOf(d.Retain(b.Context())) })
			saved := filepath.Join(b.TempDir(), "saved")
			timeEach(b, "backup", count, func(i int) { check(b, createTopic(b, d, fmt.Sprint("topic.", i), 1).Backup(b.Context(), saved)) })
			timeShare(b, "close", count, d.Close)
			timeShare(b, "open", count, func() error { d = openDir(b, path, partition.Options{}); return nil })
			check(b, d.Close())
		}
	})
}

// BenchmarkScalePartitions reports the cost for each partition of one topic, with a member for each.
func BenchmarkScalePartitions(b *testing.B) {
	atTwoSizes(b, "partitions", 1000, func(b *testing.B, count int) {
		for b.Loop() {
			d := openDir(b, b.TempDir(), unsynced)
			var t *topic.Topic
			timeShare(b, "create", count, func() error { t = createTopic(b, d, "orders", count); return nil })
			timeShare(b, "alter", count, func() error { return t.Alter(map[string]string{"segment.ms": "1h"}) })
			g, members := t.Group("billing"), make([]*topic.Member, count)
			timeShare(b, "reset", count, func() error { return g.Reset(partition.Earliest) })
			timeEach(b, "grow-by-one", 20, func(i int) { check(b, errorOf(t.Grow(count+i+1, topic.GrowOptions{}))) })
			timeEach(b, "join", count, func(i int) {
				var err error
				members[i], err = g.Join(topic.MemberOptions{})
				check(b, err)
			})
			timeEach(b, "leave", count, func(i int) { members[i].Leave() })
			timeShare(b, "describe", count, func() error { t.Describe(); return errorOf(g.Positions()) })
			timeShare(b, "delete", count, func() error { return d.Delete("orders") })
		}
	})
}

// BenchmarkScaleGroups reports the cost of one group among many, and of one member among many.
func BenchmarkScaleGroups(b *testing.B) {
	atTwoSizes(b, "groups", 1000, func(b *testing.B, count int) {
		const more = 50
		for b.Loop() {
			t := createTopic(b, openDir(b, b.TempDir(), partition.Options{}), "orders", 1)
			join := func(group string) *topic.Member {
				m, err := t.Group(group).Join(topic.MemberOptions{})
				check(b, err)
				return m
			}
			for i := range count {
				join(fmt.Sprint("group", i))
			}
			timeEach(b, "new-group", more, func(i int) { join(fmt.Sprint("extra", i)).Leave() })
			timeEach(b, "delete-group", more, func(i int) { check(b, t.Group(fmt.Sprint("extra", i)).Delete()) })
			timeShare(b, "list", count, func() error { return errorOf(t.Groups()) })
			timeEach(b, "join", count, func(int) { join("group0") })
		}
	})
}
