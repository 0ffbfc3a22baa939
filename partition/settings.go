package partition

import (
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/engine"
)

// Source is where a setting's value comes from.
type Source string

// The sources. Each overrides the ones before it.
const (
	SourceDefault  Source = "default"
	SourceOptions  Source = "options"  // Options: this program's or, for a guest, the owner's
	SourceOverride Source = "override" // stored by Alter
)

// Setting is one setting and its present value, by its Kafka name.
type Setting struct {
	Name, Value string
	Source      Source
	Help        string
}

// Settings describes every setting.
func (p *Partition) Settings() []Setting {
	p.refresh()
	c := p.source.Config()
	list := make([]Setting, len(settings.Table))
	for i := range list {
		key, definition := settings.Key(i), &settings.Table[i]
		list[i] = Setting{Name: definition.Name, Value: definition.Format(c.Values[key]), Source: SourceDefault, Help: definition.Help}
		if _, ok := c.Stored.Overrides[key]; ok {
			list[i].Source = SourceOverride
		} else if _, ok := c.Options[key]; ok {
			list[i].Source = SourceOptions
		}
	}
	return list
}

// Alter stores overrides for the settings in set, and removes those for the names
// in unset. They apply from the next append or retention run, take precedence over
// Options, and survive a restart. If any part is invalid, the error is ErrSetting and
// nothing changes. Alter needs no free space.
func (p *Partition) Alter(set map[string]string, unset ...string) error {
	return p.write("alter", func(e *engine.Engine) error {
		defer p.keys.SettingsChanged()
		return e.Alter(set, unset)
	})
}

// AlterDryRun returns the ErrSetting that Alter would, and changes nothing. It works
// on a read-only partition too.
func (p *Partition) AlterDryRun(set map[string]string, unset ...string) error {
	p.refresh()
	_, err := p.source.Config().Altered(set, unset)
	return p.opError("alter", err)
}
