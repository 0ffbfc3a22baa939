package engine

import (
	"bytes"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/partition/internal/meta"
)

// settingsStore writes the settings file.
type settingsStore struct {
	*env
	mu chanmutex.Mutex
}

func (s *settingsStore) pause() (resume func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// Alter durably stores the overrides in set, and removes those named in unset.
func (s *settingsStore) Alter(set map[string]string, unset []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.writable(); err != nil {
		return err
	}
	stored, err := s.Config().Altered(set, unset)
	if err != nil {
		return err
	}
	if err := s.commitSlots(meta.SettingsFile(s.dir), stored.Encode()); err != nil {
		return err
	}
	s.opts.Settings.Apply(stored)
	return nil
}

// storeLocked makes the settings that the log was opened with durable.
func (s *settingsStore) storeLocked() error {
	file, payload := meta.SettingsFile(s.dir), s.Config().Stored.Encode()
	switch loaded := s.opts.Settings.Loaded(); {
	case loaded.Payload == nil:
		if err := file.Create(payload); err != nil {
			return err
		}
		return s.lock.Sync()
	case !loaded.Settled || !bytes.Equal(payload, loaded.Payload):
		return s.commitSlots(file, payload)
	}
	return nil
}
