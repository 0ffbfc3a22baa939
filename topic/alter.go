package topic

import (
	"errors"
	"maps"
	"slices"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// Alter stores overrides for the settings in set, removes those for the names in unset,
// and applies the result to every partition, present and future. Overrides take
// precedence over Options and survive a restart. If any part is invalid, the error is
// partition.ErrSetting and nothing changes. Alter needs no free space.
func (t *Topic) Alter(set map[string]string, unset ...string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return opError("alter topic", t.name, t.editLocked(func(md *metadata) error {
		err := md.alter(set, unset)
		for _, p := range t.state.Load().partitions {
			if err == nil {
				err = p.AlterDryRun(md.Overrides, md.Unset...)
			}
		}
		return err
	}))
}

// Alter is Topic.Alter for a process that is not the writer of the data directory at
// path. A running writer applies the change within a second. Otherwise the next writer
// applies it on opening the topic.
func Alter(path, topic string, set map[string]string, unset ...string) error {
	c, err := openCatalog(path, true)
	if err == nil {
		defer c.close()
		_, err = c.find(topic) // before edit, so that a wrong path or name creates no lock file
	}
	if err == nil {
		_, err = c.edit(topic, func(md *metadata) error {
			if md.Partitions == 0 {
				return c.errNoTopic()
			}
			if err := md.alter(set, unset); err != nil {
				return err
			}
			return c.checkOverrides(topic, md)
		})
	}
	return opError("alter topic", topic, err)
}

// checkOverrides fails if the overrides in md contradict the settings that the owner
// stored in any partition. It skips a partition that cannot be opened.
func (c catalog) checkOverrides(topic string, md *metadata) error {
	return inParallel(0, md.Partitions, func(n int) error {
		p, err := partition.Open(c.partitionPath(topic, n), partition.Options{ReadOnly: true})
		if err != nil {
			return nil
		}
		return errors.Join(p.AlterDryRun(md.Overrides, md.Unset...), p.Close())
	})
}

func (md *metadata) alter(set map[string]string, unset []string) error {
	level, err := settings.Parse(settings.Properties(md.Overrides))
	if err == nil {
		level, err = level.Altered(set, unset)
	}
	if err != nil {
		return err
	}
	md.Overrides = level.Strings()
	for _, name := range unset {
		key, _, _ := settings.Lookup(name) // Altered has checked the name
		md.Unset = append(md.Unset, settings.Table[key].Name)
	}
	slices.Sort(md.Unset)
	md.Unset = slices.DeleteFunc(slices.Compact(md.Unset), func(name string) bool { _, ok := md.Overrides[name]; return ok })
	return nil
}

// applyOverrides stores the topic's overrides in each partition that lacks them. If a
// partition has its own override of a setting that the topic never set or unset, that
// override stays.
func (s *state) applyOverrides(old *state) error {
	md := &s.metadata
	from := 0
	if maps.Equal(md.Overrides, old.metadata.Overrides) && slices.Equal(md.Unset, old.metadata.Unset) {
		from = len(old.partitions)
	}
	return inParallel(from, len(s.partitions), func(n int) error {
		for _, setting := range s.partitions[n].Settings() {
			want, set := md.Overrides[setting.Name]
			has := setting.Source == partition.SourceOverride
			mustSet := set && (!has || setting.Value != want)
			mustUnset := has && slices.Contains(md.Unset, setting.Name)
			if mustSet || mustUnset {
				return s.partitions[n].Alter(md.Overrides, md.Unset...)
			}
		}
		return nil
	})
}
