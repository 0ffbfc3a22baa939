package sidefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/seglog/seglog/internal/vfs"
)

const (
	slotSize = 4096

	// SlotsSize is the size of a two-slot file, which never changes.
	SlotsSize = 2 * slotSize
)

// Slots is a value that is overwritten in place, so that it can change on a
// full disk. The file holds it twice, in separate blocks, each an envelope
// whose payload starts with a sequence number; the slot with the higher number is current.
//
// Writes go to one slot until it is synced, and only then to the other. So of
// two valid slots the older is always on the disk, and a torn write costs at
// most the value that was being written.
//
// Slots is not safe for concurrent use.
type Slots struct {
	kind     Kind
	path     vfs.Path
	file     vfs.File
	sequence uint64
	spare    int64 // the slot that may be overwritten
	dirty    bool
	payload  []byte
	envelope []byte
}

// State is what a two-slot file holds.
type State struct {
	Payload []byte
	// Sequence is the number of Payload's slot. Every write has a higher one.
	Sequence uint64
	// Version is the format of Payload.
	Version uint32
	// Settled means that both slots hold Payload, so at least one copy is durable.
	Settled bool
	// Damage is why one of the slots could not be read, or nil.
	Damage error
}

// CreateSlots makes the file atomically. The caller syncs the directory.
func (k Kind) CreateSlots(path vfs.Path, payload []byte) error {
	return k.CreateSlotsAfter(path, 0, payload)
}

// CreateSlotsAfter is CreateSlots for a file that replaces one whose Sequence was given.
func (k Kind) CreateSlotsAfter(path vfs.Path, sequence uint64, payload []byte) error {
	s := Slots{kind: k, path: path, sequence: sequence}
	data := make([]byte, SlotsSize)
	for slot := range 2 {
		if err := s.wrap(payload); err != nil {
			return err
		}
		copy(data[slot*slotSize:], s.envelope)
	}
	return path.ReplaceFile(bytes.NewReader(data))
}

// ReadSlots reads the file, which another process may be writing.
func (k Kind) ReadSlots(path vfs.Path) (State, error) {
	s, state, err := k.openSlots(path, os.O_RDONLY)
	if err != nil {
		return State{}, err
	}
	return state, s.Close()
}

// OpenSlots opens the file for writing, and makes sure that the current value is durable
// in at least one slot.
func (k Kind) OpenSlots(path vfs.Path) (*Slots, error) {
	s, state, err := k.openSlots(path, os.O_RDWR)
	if err != nil || state.Settled {
		return s, err
	}
	// The newer slot may be only in the page cache, so it must be written and synced. It may
	// also be the only durable copy, so the write must not change it: a torn write of
	// identical bytes does no harm.
	if err = s.flush(); err == nil {
		err = s.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (k Kind) openSlots(path vfs.Path, flag int) (*Slots, State, error) {
	file, err := path.Open(flag)
	if err != nil {
		return nil, State{}, err
	}
	s := &Slots{kind: k, path: path, file: file}
	state, err := s.read()
	if err != nil {
		state, err = s.read() // a concurrent writer can make both slots look torn in one read
	}
	if err != nil {
		return nil, State{}, errors.Join(err, file.Close())
	}
	return s, state, nil
}

// buffers saves an allocation for read-only followers, which poll the file.
var buffers = sync.Pool{New: func() any { return new([SlotsSize]byte) }}

func (s *Slots) read() (State, error) {
	data := buffers.Get().(*[SlotsSize]byte)
	defer buffers.Put(data)
	n, err := s.file.ReadAt(data[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return State{}, err
	}
	clear(data[n:])
	var state State
	for slot := range int64(2) {
		envelope := data[slot*slotSize:][:slotSize]
		payload, err := s.kind.Unwrap(s.path.String(), envelope)
		envelope = envelope[:min(slotSize, headerSize+len(payload)+digestSize)]
		var sequence uint64
		if err == nil {
			payload, err = Decode(s.path.String(), payload, &sequence)
		}
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return State{}, err
		case err != nil:
			state.Damage = err
			continue
		}
		state.Settled = state.Payload != nil && bytes.Equal(state.Payload, payload)
		if state.Payload == nil || sequence > s.sequence {
			state.Payload, state.Sequence, state.Version = bytes.Clone(payload), sequence, VersionOf(envelope)
			s.sequence, s.spare, s.envelope = sequence, slot, bytes.Clone(envelope) // for OpenSlots to rewrite
		}
	}
	if state.Payload == nil {
		return State{}, state.Damage
	}
	return state, nil
}

func (s *Slots) wrap(payload []byte) error {
	s.sequence++
	s.payload = append(binary.BigEndian.AppendUint64(s.payload[:0], s.sequence), payload...)
	s.envelope = s.kind.Wrap(s.envelope[:0], s.payload)
	if len(s.envelope) > slotSize {
		return fmt.Errorf("%s: %d bytes do not fit a slot of %d", s.path, len(s.envelope), slotSize)
	}
	return nil
}

// SetKind chooses the format of later writes.
func (s *Slots) SetKind(k Kind) { s.kind = k }

// Write stores payload without waiting for the disk.
func (s *Slots) Write(payload []byte) error {
	if err := s.wrap(payload); err != nil {
		return err
	}
	return s.flush()
}

func (s *Slots) flush() error {
	s.dirty = true
	return s.path.WithReserve(func() error {
		_, err := s.file.WriteAt(s.envelope, s.spare*slotSize)
		return err
	})
}

// Sync makes the last Write durable.
func (s *Slots) Sync() error {
	if !s.dirty {
		return nil
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	s.dirty = false
	s.spare = 1 - s.spare
	return nil
}

// Store makes payload durable in one slot, and writes it to the other without syncing.
func (s *Slots) Store(payload []byte) error {
	if err := s.Write(payload); err != nil {
		return err
	}
	if err := s.Sync(); err != nil {
		return err
	}
	return s.Write(payload)
}

// Commit puts payload durably in both slots, so that the old value cannot come
// back even if one slot is later corrupted.
func (s *Slots) Commit(payload []byte) error {
	if err := s.Store(payload); err != nil {
		return err
	}
	return s.Sync()
}

// Close closes the file without syncing it.
func (s *Slots) Close() error { return s.file.Close() }
