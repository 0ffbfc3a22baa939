package partition

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/segment"
)

const (
	settingsName               = sidefile.SettingsName
	settingsKind sidefile.Kind = "SETS"
)

// Source is where a setting's value comes from.
type Source string

// The sources, weakest first.
const (
	SourceDefault  Source = "default"
	SourceOptions  Source = "options"  // Options: this program's or, for a guest, the owner's
	SourceOverride Source = "override" // stored by Alter
)

// Setting is one setting as it stands, by its Kafka name.
type Setting struct {
	Name, Value string
	Source      Source
	Help        string
}

// Settings describes every setting.
func (p *Partition) Settings() []Setting {
	p.latestView()
	c := p.settings.current()
	list := make([]Setting, len(settings.Table))
	for i := range list {
		key, definition := settings.Key(i), &settings.Table[i]
		list[i] = Setting{Name: definition.Name, Value: definition.Format(c.Values[key]), Source: SourceDefault, Help: definition.Help}
		if _, ok := c.stored.overrides[key]; ok {
			list[i].Source = SourceOverride
		} else if _, ok := c.options[key]; ok {
			list[i].Source = SourceOptions
		}
	}
	return list
}

// Alter stores overrides for the settings in set, and removes those for the names
// in unset. They apply from the next append or pass, beat Options, and survive a
// restart. If any part is invalid, the error is ErrSetting and nothing changes.
// Alter needs no free space.
func (p *Partition) Alter(set map[string]string, unset ...string) error {
	p.settings.mu.Lock()
	defer p.settings.mu.Unlock()
	return p.opError("alter", p.alterLocked(set, unset))
}

// AlterDryRun returns the ErrSetting that Alter would, and changes nothing. It works
// on a read-only partition too.
func (p *Partition) AlterDryRun(set map[string]string, unset ...string) error {
	p.latestView()
	_, err := p.settings.current().altered(set, unset)
	return p.opError("alter", err)
}

func (c *config) altered(set map[string]string, unset []string) (stored storedSettings, err error) {
	stored = c.stored
	if stored.overrides, err = stored.overrides.Altered(set, unset); err != nil {
		return stored, err
	}
	values := settings.Resolve(c.options, stored.overrides)
	return stored, values.Check()
}

func (p *Partition) alterLocked(set map[string]string, unset []string) error {
	if err := p.writable(); err != nil {
		return err
	}
	stored, err := p.settings.current().altered(set, unset)
	if err != nil {
		return err
	}
	if err := p.commitSlots(settingsKind, settingsName, stored.encode()); err != nil {
		return err
	}
	p.applySettings(stored)
	return nil
}

// commitSlots replaces the value of an existing side file.
func (p *Partition) commitSlots(kind sidefile.Kind, name string, payload []byte) error {
	return p.withSlots(kind, name, func(slots *sidefile.Slots) error { return slots.Commit(payload) })
}

func (p *Partition) withSlots(kind sidefile.Kind, name string, write func(*sidefile.Slots) error) error {
	slots, err := kind.OpenSlots(p.path(name))
	if err != nil {
		return err
	}
	if err := errors.Join(write(slots), slots.Close()); err != nil {
		return p.fail(err)
	}
	return nil
}

type settingsStore struct {
	given  settings.Level // by Options
	config atomic.Pointer[config]

	mu     sync.Mutex     // held to change the file
	opened sidefile.State // the file as Open found it
}

func (s *settingsStore) current() *config { return s.config.Load() }

// config is the settings in force. It never changes.
type config struct {
	settings.Values
	limits  segment.Limits
	options settings.Level
	stored  storedSettings
}

// storedSettings is the settings file.
type storedSettings struct {
	overrides settings.Level
	owner     settings.Level // the Options of the last writer that was no guest
	policy    bool           // whether that one had a Retention policy
}

type settingsJSON struct {
	Overrides map[string]string `json:"overrides"`
	Owner     map[string]string `json:"owner"`
	Policy    bool              `json:"policy"`
}

func (s storedSettings) encode() []byte {
	payload, _ := json.Marshal(settingsJSON{s.overrides.Strings(), s.owner.Strings(), s.policy}) // cannot fail
	return payload
}

func decodeSettings(path string, payload []byte) (s storedSettings, err error) {
	var file settingsJSON
	if err := json.Unmarshal(payload, &file); err != nil {
		return s, sidefile.Corrupt(path, err.Error())
	}
	s.policy = file.Policy
	if s.overrides, err = settings.Parse(settings.Properties(file.Overrides)); err == nil {
		s.owner, err = settings.Parse(settings.Properties(file.Owner))
	}
	if err != nil {
		return s, fmt.Errorf("%s needs a newer seglog: %w: %w", path, errors.ErrUnsupported, err)
	}
	return s, nil
}

// readSettings applies the settings file, which may be absent unless it is known to exist.
func (p *Partition) readSettings(exists bool) error {
	var stored storedSettings
	path := p.path(settingsName)
	state, err := settingsKind.ReadSlots(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && exists:
		return sidefile.Corrupt(path, "it is missing")
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case p.settings.current() != nil && bytes.Equal(state.Payload, p.settings.opened.Payload):
		return nil
	default:
		if stored, err = decodeSettings(path, state.Payload); err != nil {
			return err
		}
	}
	if !p.opts.Guest {
		stored.owner, stored.policy = p.settings.given, p.opts.Retention != nil
	}
	p.settings.opened = state
	p.applySettings(stored)
	return nil
}

func (p *Partition) applySettings(stored storedSettings) {
	c := &config{stored: stored, options: settings.Level{}}
	maps.Copy(c.options, stored.owner)
	maps.Copy(c.options, p.settings.given)
	c.Values = settings.Resolve(c.options, stored.overrides)
	c.limits = segment.Limits{
		Bytes:         c.Values[settings.SegmentBytes],
		IndexBytes:    c.Values[settings.SegmentIndexBytes],
		IndexInterval: c.Values[settings.IndexIntervalBytes],
	}
	if budget := c.Values[settings.DiskBudgetBytes]; budget != settings.Off {
		c.limits.Bytes = min(c.limits.Bytes, budget/4)
	}
	p.settings.config.Store(c)
}

// storeOwner ends an open by making the settings in force durable.
func (p *Partition) storeOwner() error {
	payload, opened := p.settings.current().stored.encode(), p.settings.opened
	var err error
	if opened.Payload == nil {
		if err = settingsKind.CreateSlots(p.path(settingsName), payload); err == nil {
			err = p.syncer.dir.Sync()
		}
	} else if !opened.Settled || !bytes.Equal(payload, opened.Payload) {
		err = p.commitSlots(settingsKind, settingsName, payload)
	}
	if c := p.syncer.file.checkpoint; err == nil && !c.HasSettings {
		c.HasSettings = true
		err = p.syncer.file.write(c)
	}
	return err
}
