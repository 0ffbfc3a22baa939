package meta

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync/atomic"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// StoredSettings is what the settings file holds.
type StoredSettings struct {
	Overrides settings.Level // set by Alter
	// Owner has the settings that the last writer that was not a guest gave in its Options,
	// and OwnerHasPolicy whether that writer had a retention policy of its own.
	Owner          settings.Level
	OwnerHasPolicy bool
}

type settingsJSON struct {
	Overrides map[string]string `json:"overrides"`
	Owner     map[string]string `json:"owner"`
	Policy    bool              `json:"policy"`
}

// Encode returns the payload of the settings file.
func (s StoredSettings) Encode() []byte {
	payload, _ := json.Marshal(settingsJSON{s.Overrides.Strings(), s.Owner.Strings(), s.OwnerHasPolicy}) // cannot fail
	return payload
}

// DecodeSettings is the inverse of Encode. path is for its errors.
func DecodeSettings(path string, payload []byte) (s StoredSettings, err error) {
	var file settingsJSON
	if err := json.Unmarshal(payload, &file); err != nil {
		return s, sidefile.Corrupt(path, err.Error())
	}
	s.OwnerHasPolicy = file.Policy
	s.Overrides, err = settings.Parse(settings.Properties(file.Overrides))
	if err == nil {
		s.Owner, err = settings.Parse(settings.Properties(file.Owner))
	}
	if err != nil {
		return s, fmt.Errorf("%s needs a newer seglog: %w: %w", path, errors.ErrUnsupported, err)
	}
	return s, nil
}

// Config is the settings in force at one time.
type Config struct {
	settings.Values
	Limits  segment.Limits
	Options settings.Level // the owner's Options, overlaid with this program's
	Stored  StoredSettings
	rollAge int64
}

// Altered returns the stored settings with the overrides in set added and those in unset
// removed, or says why the result would be invalid.
func (c *Config) Altered(set map[string]string, unset []string) (stored StoredSettings, err error) {
	stored = c.Stored
	if stored.Overrides, err = stored.Overrides.Altered(set, unset); err != nil {
		return stored, err
	}
	values := settings.Resolve(c.Options, stored.Overrides)
	return stored, values.Check()
}

// SegmentIsOld reports whether its age calls for rolling a segment whose first append
// was at firstAppend, which is log.NoTime if the segment is empty.
func (c *Config) SegmentIsOld(firstAppend, now int64) bool {
	return firstAppend != log.NoTime && now-firstAppend > c.rollAge
}

// Settings combines a program's Options with the settings file.
type Settings struct {
	Given     settings.Level // by the program's Options
	Guest     bool           // the program leaves the owner's stored settings as they are
	HasPolicy bool           // the program has a retention policy of its own

	config atomic.Pointer[Config]
	loaded sidefile.State
}

// Current returns the settings in force, or nil before the first Load.
func (s *Settings) Current() *Config { return s.config.Load() }

// Loaded returns the settings file as Load last found it. Its Payload is nil if there was none.
func (s *Settings) Loaded() sidefile.State { return s.loaded }

// Load reads and applies the settings file of dir. A missing file is damage if mustExist is
// set, and otherwise counts as empty.
func (s *Settings) Load(dir *segment.Dir, mustExist bool) error {
	var stored StoredSettings
	file := SettingsFile(dir)
	state, err := file.Read()
	switch {
	case errors.Is(err, fs.ErrNotExist) && mustExist:
		return sidefile.Corrupt(file.Path.String(), "it is missing")
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case s.Current() != nil && bytes.Equal(state.Payload, s.loaded.Payload):
		return nil
	default:
		if stored, err = DecodeSettings(file.Path.String(), state.Payload); err != nil {
			return err
		}
	}
	if !s.Guest {
		stored.Owner, stored.OwnerHasPolicy = s.Given, s.HasPolicy
	}
	s.loaded = state
	s.Apply(stored)
	return nil
}

// Apply publishes the Config that results from stored. It writes no file.
func (s *Settings) Apply(stored StoredSettings) {
	c := &Config{Stored: stored, Options: settings.Level{}}
	maps.Copy(c.Options, stored.Owner)
	maps.Copy(c.Options, s.Given)
	c.Values = settings.Resolve(c.Options, stored.Overrides)
	c.Limits = segment.Limits{
		Bytes:         c.Values[settings.SegmentBytes],
		IndexBytes:    c.Values[settings.SegmentIndexBytes],
		IndexInterval: c.Values[settings.IndexIntervalBytes],
	}
	// Only sealed segments can be dropped, so the active one must not take the whole budget.
	segmentsInBudget := int64(4)
	c.rollAge = c.Values[settings.SegmentMs]
	if c.Compacts() {
		segmentsInBudget = 8 // since the room for one more is kept free
		c.rollAge = min(c.rollAge, c.Values[settings.MaxCompactionLagMs])
	}
	if budget := c.Values[settings.DiskBudgetBytes]; budget != settings.Off {
		c.Limits.Bytes = min(c.Limits.Bytes, budget/segmentsInBudget)
	}
	s.config.Store(c)
}
