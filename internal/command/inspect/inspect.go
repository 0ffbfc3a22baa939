// Package inspect has the questions that the seglog command asks of open topics, both in its own
// process and in a service. It changes nothing, and has no locks.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

// EachTopic runs work on the topics named, or on all if names is empty. It continues
// after a failure, and returns the errors joined.
func EachTopic(d *topic.Dir, names []string, work func(*topic.Topic) error) (failures error) {
	if len(names) == 0 {
		names, failures = d.Topics()
	}
	for _, name := range names {
		t, err := d.Topic(name)
		if err == nil {
			err = work(t)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// EachReadable is EachTopic that fails for a topic with a partition that did not open. The
// partitions that a broker's directory does not have are no failure.
func EachReadable(d *topic.Dir, names []string, work func(*topic.Topic) error) error {
	return EachTopic(d, names, func(t *topic.Topic) error {
		for n := range t.Partitions() {
			if _, err := t.Partition(n); err != nil && !errors.Is(err, topic.ErrNotFound) {
				return err
			}
		}
		return work(t)
	})
}

// Present yields the partitions that opened, with their numbers.
func Present(t *topic.Topic) iter.Seq2[int, *partition.Partition] {
	return func(yield func(int, *partition.Partition) bool) {
		for n, p := range t.Partitions() {
			if p != nil && !yield(n, p) {
				return
			}
		}
	}
}

// PresentList is Present without the numbers.
func PresentList(t *topic.Topic) []*partition.Partition {
	return slices.DeleteFunc(t.Partitions(), func(p *partition.Partition) bool { return p == nil })
}

// Properties returns a partition's settings as text.
func Properties(p *partition.Partition) (list []settings.Property) {
	for _, s := range p.Settings() {
		list = append(list, settings.Property{Name: s.Name, Value: s.Value})
	}
	return list
}

// Values returns a partition's settings as numbers.
func Values(p *partition.Partition) *settings.Values { return Parse(Properties(p)) }

// Parse turns the result of Properties into numbers.
func Parse(list []settings.Property) *settings.Values {
	level, _ := settings.Parse(list) // it fails only for a setting of a later release, and keeps the others
	values := settings.Resolve(level)
	return &values
}

func anyHas(t *topic.Topic, test func(*settings.Values) bool) bool {
	return slices.ContainsFunc(PresentList(t), func(p *partition.Partition) bool { return test(Values(p)) })
}

// IsCompacted reports whether any partition has compact in its cleanup.policy.
func IsCompacted(t *topic.Topic) bool { return anyHas(t, (*settings.Values).Compacts) }

// DropsSegments reports whether any partition has delete in its cleanup.policy.
func DropsSegments(t *topic.Topic) bool { return anyHas(t, (*settings.Values).Deletes) }

// IsIndexed reports whether any partition has key.index.
func IsIndexed(t *topic.Topic) bool {
	return anyHas(t, func(v *settings.Values) bool { return v[settings.KeyIndex] != 0 })
}

// HasStore reports whether the partition in dir has ever been tiered.
func HasStore(dir string) bool {
	exists, _ := vfs.At(filepath.Join(dir, cold.ManifestName)).Exists()
	return exists
}

// AnyPartition reports whether the directory of any of a topic's partitions passes a test.
func AnyPartition(dataDir string, t *topic.Topic, has func(dir string) bool) bool {
	for n := range Present(t) {
		if has(filepath.Join(dataDir, t.Name()+"-"+strconv.Itoa(n))) {
			return true
		}
	}
	return false
}

// MovedKeysWarning returns a warning if a compacted topic may have a key's records in several partitions.
func MovedKeysWarning(t *topic.Topic) (warning string, applies bool) {
	return "warning: topic " + t.Name() + " was grown with --move-keys, and compaction will not remove the old records of a key that moved, even after its tombstone",
		t.Describe().KeysMoved && IsCompacted(t)
}

// StoredSize is the most that a record adds to a batch, uncompressed.
func StoredSize(r *topic.Record) int64 {
	const recordOverhead, headerOverhead = 32, 10
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return int64(size)
}

// CheckRetentionConfigured returns an error if a retention run would drop segments by the
// default retention.ms, and no service has stored its settings for the topic. The real
// limit may then be longer: a Kafka broker keeps its settings outside the log directory,
// and a service stores its own only when it opens the topic.
func CheckRetentionConfigured(ctx context.Context, t *topic.Topic, p *partition.Partition) error {
	all := p.Settings()
	hasServiceSettings := slices.ContainsFunc(all, func(s partition.Setting) bool { return s.Source == partition.SourceOptions })
	if hasServiceSettings || all[settings.RetentionMs].Source != partition.SourceDefault {
		return nil
	}
	due, _ := p.RetainDryRun(ctx) // the real run reports any error
	dropsByAge := slices.ContainsFunc(due.Dropped, func(d retention.Drop) bool { return d.Reason == retention.ByAge })
	if !dropsByAge || t.Describe().Owned {
		return nil
	}
	return fmt.Errorf("no service has stored its settings for topic %s, and the default would drop what is over 7 days old; "+
		"choose with: seglog configs alter %[1]s --add-config retention.ms=7d (or -1, for no limit)", t.Name())
}
