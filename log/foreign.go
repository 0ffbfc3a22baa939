package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/seglog/seglog/internal/crc32c"
)

// checkFormat returns errors.ErrUnsupported if header, which is no valid batch, starts intact
// data in another format. That is not damage, so nothing may discard it. The format's own
// CRC must match, or a damaged magic byte would pass for it.
func (f *File) checkFormat(at Position, header Batch, end int64) error {
	if header.isRedpandas() {
		return fmt.Errorf("%s is in Redpanda's format; copy its records with a Kafka client: %w", f.path, errors.ErrUnsupported)
	}
	mayBeLegacy := header.legacy() && header.Size() <= end-at.Byte && header.BaseOffset() >= at.Offset
	if !mayBeLegacy {
		return nil
	}
	// An old message has a CRC-32 where a batch has its epoch, and it covers all that follows.
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, io.NewSectionReader(f, at.Byte+magicAt, header.Size()-magicAt)); err != nil {
		return err
	}
	if sum.Sum32() != be.Uint32(header[epochAt:]) {
		return nil
	}
	return fmt.Errorf("%s at byte %d is in message format v%d, from before v2 (Kafka 0.11); "+
		"have Kafka copy the records to a new topic, and open that: %w", f.path, at.Byte, header[magicAt], errors.ErrUnsupported)
}

// isRedpandas reports whether b starts with the header of a batch as Redpanda stores it. That
// is as long as Kafka's, and starts with a little-endian CRC-32C of the rest of it.
func (b Batch) isRedpandas() bool {
	return len(b) >= HeaderSize && binary.LittleEndian.Uint32(b) == crc32c.Sum(b[crc32.Size:HeaderSize])
}

// isNoBatch reports whether an error from Read means that the bytes there are not a batch.
func isNoBatch(err error) bool {
	return errors.Is(err, ErrCorrupt) || errors.Is(err, errors.ErrUnsupported)
}
