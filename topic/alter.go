package topic

import (
	"errors"
	"maps"
	"slices"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// Alter stores overrides for the settings in set, removes those for the names in
// unset, and applies that to every partition, present and future. Overrides beat
// Options and survive a restart. If any part is invalid, the error is
// partition.ErrSetting and nothing changes. Alter needs no free space.
func (t *Topic) Alter(set map[string]string, unset ...string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return opError("alter topic", t.name, t.editLocked(func(e *entry) error {
		err := e.alter(set, unset)
		for _, p := range t.state.Load().partitions {
			if err == nil {
				err = p.AlterDryRun(e.Overrides, e.Unset...)
			}
		}
		return err
	}))
}

// Alter is Topic.Alter for a process that is not the writer of the data directory
// at path. A running writer applies the change within a second, and any other when
// it opens the topic.
func Alter(path, topic string, set map[string]string, unset ...string) error {
	c, err := locate(path, true)
	if err == nil {
		_, err = c.find(topic) // so that a mistake leaves no lock file
	}
	if err == nil {
		_, err = c.edit(topic, func(e *entry) error {
			if e.Partitions == 0 {
				return c.errNoTopic()
			}
			if err := e.alter(set, unset); err != nil {
				return err
			}
			return c.checkOverrides(topic, e)
		})
	}
	return opError("alter topic", topic, err)
}

// checkOverrides refuses those that contradict the owner's settings. A partition
// that is too damaged to open has no say.
func (c catalog) checkOverrides(topic string, e *entry) error {
	return inParallel(0, e.Partitions, func(n int) error {
		p, err := partition.Open(c.partitionPath(topic, n), partition.Options{ReadOnly: true})
		if err != nil {
			return nil
		}
		return errors.Join(p.AlterDryRun(e.Overrides, e.Unset...), p.Close())
	})
}

func (e *entry) alter(set map[string]string, unset []string) error {
	level, err := settings.Parse(settings.Properties(e.Overrides))
	if err == nil {
		level, err = level.Altered(set, unset)
	}
	if err != nil {
		return err
	}
	e.Overrides = level.Strings()
	for _, name := range unset {
		key, _, _ := settings.Lookup(name) // which Altered has checked
		e.Unset = append(e.Unset, settings.Table[key].Name)
	}
	slices.Sort(e.Unset)
	e.Unset = slices.DeleteFunc(slices.Compact(e.Unset), func(name string) bool { _, ok := e.Overrides[name]; return ok })
	return nil
}

// applyOverrides brings the partitions up to the entry. A partition's own override
// of a setting that the topic never touched stays.
func (s *state) applyOverrides(old *state) error {
	e, from := &s.entry, 0
	if maps.Equal(e.Overrides, old.entry.Overrides) && slices.Equal(e.Unset, old.entry.Unset) {
		from = len(old.partitions)
	}
	return inParallel(from, len(s.partitions), func(n int) error {
		for _, setting := range s.partitions[n].Settings() {
			want, set := e.Overrides[setting.Name]
			has := setting.Source == partition.SourceOverride
			if set && (!has || setting.Value != want) || has && slices.Contains(e.Unset, setting.Name) {
				return s.partitions[n].Alter(e.Overrides, e.Unset...)
			}
		}
		return nil
	})
}
