package sidefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// The format versions. A file is written in the lowest that can hold its payload.
const (
	Format1 = 1
	// Format2 adds to the checkpoint what a log needs once a segment has been rewritten.
	Format2 = 2
)

// The files of a partition that other packages look for.
const (
	CheckpointName = "seglog.checkpoint"
	SettingsName   = "seglog.settings"
	LockName       = "seglog.lock"
	// DeletedName is what the checkpoint is renamed to before a partition's files are removed. It
	// is removed last.
	DeletedName = "seglog.deleted"
)

// RetentionNote is the note in a partition's lock file once its writer has run retention.
const RetentionNote = "runs retention"

// TopicSuffix ends the name of a topic's file in a data directory.
const TopicSuffix = ".topic"

// SocketTempName is the directory, in a data directory, in which the admin socket is made.
const SocketTempName = "seglog.sock.tmp"

const headerSize, digestSize = 12, 8

// Kind is the four bytes that say what a side file is. A fifth, if any, is the digit of the
// format that the Kind writes, and the newest that it reads. The default is Format1.
type Kind string

func (k Kind) name() string { return string(k[:4]) }

func (k Kind) version() uint32 {
	if len(k) > 4 {
		return uint32(k[4] - '0')
	}
	return Format1
}

// In returns the Kind for another format of the same file.
func (k Kind) In(version uint32) Kind { return Kind(k.name() + string(rune('0'+version))) }

// VersionOf returns the format of an envelope that Unwrap has accepted.
func VersionOf(envelope []byte) uint32 { return binary.BigEndian.Uint32(envelope[4:]) }

// Wrap appends payload to dst in an envelope.
func (k Kind) Wrap(dst, payload []byte) []byte {
	return k.WrapFunc(dst, len(payload), func(dst []byte) []byte { return append(dst, payload...) })
}

// WrapFunc is Wrap for a payload of about size bytes, which is not copied: write appends it in place.
func (k Kind) WrapFunc(dst []byte, size int, write func([]byte) []byte) []byte {
	start := len(dst)
	dst = append(slices.Grow(dst, headerSize+size+digestSize), k.name()...)
	dst = binary.BigEndian.AppendUint32(dst, k.version())
	dst = write(binary.BigEndian.AppendUint32(dst, 0))
	binary.BigEndian.PutUint32(dst[start+headerSize-4:], uint32(len(dst)-start-headerSize))
	return binary.BigEndian.AppendUint64(dst, xxhash.Sum64(dst[start:]))
}

// Unwrap returns the payload of the envelope at the start of data, which came
// from path. Damage is log.ErrCorrupt, and a newer format errors.ErrUnsupported.
func (k Kind) Unwrap(path string, data []byte) ([]byte, error) {
	if len(data) < headerSize+digestSize {
		return nil, Corrupt(path, "it is truncated")
	}
	end := headerSize + int64(binary.BigEndian.Uint32(data[8:]))
	if end+digestSize > int64(len(data)) || xxhash.Sum64(data[:end]) != binary.BigEndian.Uint64(data[end:]) {
		return nil, Corrupt(path, "its digest does not match")
	}
	if string(data[:4]) != k.name() {
		return nil, Corrupt(path, fmt.Sprintf("it is of kind %q, not %q", data[:4], k.name()))
	}
	if version := VersionOf(data); version > k.version() {
		return nil, fmt.Errorf("%s has format version %d and this seglog reads up to %d; open it with a newer seglog: %w",
			path, version, k.version(), errors.ErrUnsupported)
	}
	return data[headerSize:end], nil
}

// Read returns the payload of the file at path.
func (k Kind) Read(path vfs.Path) ([]byte, error) {
	data, err := path.ReadFile()
	if err != nil {
		return nil, err
	}
	return k.Unwrap(path.String(), data)
}

// Encode appends the fields of v, a struct of fixed size, to dst.
func Encode[T any](dst []byte, v *T) []byte {
	dst, _ = binary.Append(dst, binary.BigEndian, v) // fails only for a type of no fixed size
	return dst
}

// Decode is the inverse of Encode. It returns the bytes that follow v.
func Decode[T any](path string, payload []byte, v *T) (rest []byte, err error) {
	n, err := binary.Decode(payload, binary.BigEndian, v)
	if err != nil {
		return nil, Corrupt(path, "its payload is truncated")
	}
	return payload[n:], nil
}

// Corrupt is the error for a side file that cannot be used.
func Corrupt(path, reason string) error {
	return &log.CorruptError{Path: path, Offset: -1, Reason: reason}
}
