package topic

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// Alter stores overrides for the settings in set, removes those for the names in unset,
// and applies the result to every partition, present and future. Overrides take
// precedence over Options and survive a restart. If any part is invalid, the error is
// partition.ErrSetting and nothing changes. Nor does it after another error, unless that is
// partition.ErrUnknownOutcome. Alter needs no free space.
func (t *Topic) Alter(set map[string]string, unset ...string) error {
	return opError("alter topic", t.name, t.change(func() error { return t.alterLocked(set, unset) }))
}

func (t *Topic) alterLocked(set map[string]string, unset []string) error {
	partitions := t.state.Load().partitions
	var before metadata
	err := t.editLocked(func(md *metadata) error {
		before = *md
		err := md.alter(set, unset)
		for _, p := range partitions {
			if err == nil {
				err = p.AlterDryRun(md.Overrides, md.Unset...)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	after, had := t.state.Load().metadata, make([]map[string]string, len(partitions))
	for n, p := range partitions {
		had[n] = overridesOf(p)
	}
	if err := applyOverrides(partitions, &after); err != nil {
		t.update(func(s *state) { s.applied = nil })
		return afterUndo(err, t.undoAlterLocked(&before, &after, had))
	}
	t.update(func(s *state) { s.applied = &after })
	t.noteSettingsLocked()
	return nil
}

// undoAlterLocked puts back the topic's overrides, and those that each partition had.
func (t *Topic) undoAlterLocked(before, after *metadata, had []map[string]string) error {
	// A partition that has failed may have stored a new override, and must drop it when it is reopened.
	var added []string
	for name := range after.Overrides {
		if !slices.ContainsFunc(had, func(own map[string]string) bool { _, ok := own[name]; return ok }) {
			added = append(added, name)
		}
	}
	err := t.editLocked(func(md *metadata) error {
		if !md.hasOverridesOf(after) {
			return errors.New("another process has altered the topic since")
		}
		md.Overrides, md.Unset = before.Overrides, before.Unset
		return md.alter(nil, slices.DeleteFunc(added, func(name string) bool { _, ok := before.Overrides[name]; return ok }))
	})
	if err != nil {
		return err
	}
	partitions := t.state.Load().partitions
	return forEach(0, len(partitions), func(n int) error {
		now := overridesOf(partitions[n])
		if maps.Equal(now, had[n]) {
			return nil
		}
		maps.DeleteFunc(now, func(name, _ string) bool { _, ok := had[n][name]; return ok })
		return partitions[n].Alter(had[n], slices.Collect(maps.Keys(now))...)
	})
}

// Alter is Topic.Alter for a process that is not the writer of the data directory at
// path. A running writer applies the change within a second. Otherwise the next writer
// applies it on opening the topic.
func Alter(path, topic string, set map[string]string, unset ...string) error {
	return opError("alter topic", topic, alter(path, topic, set, unset))
}

func alter(path, topic string, set map[string]string, unset []string) error {
	c, err := openCatalog(path, true)
	if err != nil {
		return err
	}
	defer c.close()
	// The partitions are read before the lock is taken, which the writer's changes need too. And a
	// wrong path or name then creates no lock file.
	checked, err := c.find(topic)
	if err == nil {
		err = checked.alter(set, unset)
	}
	if err == nil {
		err = c.checkOverrides(topic, &checked)
	}
	if err != nil {
		return err
	}
	_, err = c.edit(topic, func(md *metadata) error {
		if md.Partitions == 0 {
			return c.errNoTopic()
		}
		if err := md.alter(set, unset); err != nil || md.hasOverridesOf(&checked) && md.Partitions == checked.Partitions {
			return err
		}
		return c.checkOverrides(topic, md)
	})
	return err
}

// checkOverrides fails if the overrides in md contradict the settings that the owner
// stored in any partition. It skips a damaged partition.
func (c catalog) checkOverrides(topic string, md *metadata) error {
	return inParallel(0, md.Partitions, func(n int) error {
		p, err := partition.Open(c.partitionPath(topic, n), partition.Options{ReadOnly: true})
		if errors.Is(err, fs.ErrNotExist) && !md.stored { // with a .topic file, the partition would count as lost
			return fmt.Errorf("this directory has only some of its partitions, and so can only be read: %w", err)
		} else if err != nil {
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
	md.Overrides, md.Unset = level.Strings(), slices.Clone(md.Unset) // a copy of md keeps its own
	for _, name := range unset {
		key, _, _ := settings.Lookup(name) // Altered has checked the name
		md.Unset = append(md.Unset, settings.Table[key].Name)
	}
	slices.Sort(md.Unset)
	md.Unset = slices.DeleteFunc(slices.Compact(md.Unset), func(name string) bool { _, ok := md.Overrides[name]; return ok })
	return nil
}

func (md *metadata) hasOverridesOf(other *metadata) bool {
	return maps.Equal(md.Overrides, other.Overrides) && slices.Equal(md.Unset, other.Unset)
}

func overridesOf(p *partition.Partition) map[string]string {
	overrides := map[string]string{}
	for _, setting := range p.Settings() {
		if setting.Source == partition.SourceOverride {
			overrides[setting.Name] = setting.Value
		}
	}
	return overrides
}

// applyOverrides stores the topic's overrides in each partition that lacks them. If a
// partition has its own override of a setting that the topic never set or unset, that
// override stays.
func applyOverrides(partitions []*partition.Partition, md *metadata) error {
	return forEach(0, len(partitions), func(n int) error {
		has := overridesOf(partitions[n])
		want := maps.Clone(has)
		maps.Copy(want, md.Overrides)
		for _, name := range md.Unset {
			delete(want, name)
		}
		if maps.Equal(has, want) {
			return nil
		}
		return partitions[n].Alter(md.Overrides, md.Unset...)
	})
}
