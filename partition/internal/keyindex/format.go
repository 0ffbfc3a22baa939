package keyindex

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"strings"

	"github.com/seglog/seglog/internal/crc32c"
	"github.com/seglog/seglog/partition/internal/meta"
)

// A run is a header, then buckets, then blocks of entries. Each of these ends in a checksum.
// docs/format.md has the layout.
const (
	headerSize = 128
	sumSize    = 4

	// A bucket stands for a range of hashes. It has the number of their first entry, how many
	// entries they have, and a Bloom filter of them.
	bucketSize       = 64
	filterAt         = 8
	filterBits       = 8 * (bucketSize - filterAt - sumSize)
	entriesPerBucket = 32

	entrySize       = 16
	entriesPerBlock = 16
	blockSize       = entriesPerBlock*entrySize + sumSize

	// maxEntries keeps a run near 1 GiB, which bounds the time and the space that a merge takes.
	maxEntries = 1 << 26
)

const namePrefix, nameSuffix = "seglog.", meta.KeyIndexSuffix

var be = binary.BigEndian

var magic = [8]byte{'S', 'E', 'G', 'K', 'E', 'Y', 'S', '1'}

// header is stored field for field.
type header struct {
	Magic  [8]byte
	Log    [16]byte // the partition's identity
	Secret secret
	Salt   uint64 // random; it names the file, and is part of the checksums after the header
	// Epoch and Rewrites are those of the snapshot that the entries were read from.
	Epoch, Rewrites  uint64
	From, To         int64
	Entries, Buckets int64
	_                [28]byte
}

func (h *header) encode() []byte {
	data, _ := binary.Append(make([]byte, 0, headerSize), be, h) // cannot fail
	return be.AppendUint32(data, crc32c.Sum(data))
}

// decode reads the header of a file of the given size, and reports whether it is valid.
func (h *header) decode(data []byte, size int64) bool {
	n, err := binary.Decode(data, be, h)
	return err == nil && be.Uint32(data[n:]) == crc32c.Sum(data[:n]) && h.Magic == magic &&
		0 <= h.From && h.From < h.To && 0 <= h.Entries && h.Entries <= maxEntries &&
		0 < h.Buckets && h.Buckets <= maxEntries && h.size() == size
}

func (h *header) name() string { return fmt.Sprintf("%s%016x%s", namePrefix, h.Salt, nameSuffix) }

func isRunName(name string) bool {
	return len(name) == len(namePrefix)+16+len(nameSuffix) && strings.HasPrefix(name, namePrefix) && strings.HasSuffix(name, nameSuffix)
}

func (h *header) blocks() int64 { return (h.Entries + entriesPerBlock - 1) / entriesPerBlock }

func (h *header) bucketAt(bucket int64) int64 { return headerSize + bucket*bucketSize }

func (h *header) blockAt(block int64) int64 { return h.bucketAt(h.Buckets) + block*blockSize }

func (h *header) size() int64 { return h.blockAt(h.blocks()) }

// bucketOf divides the hashes evenly among a number of buckets, in order.
func bucketOf(hash uint64, buckets int64) int64 {
	bucket, _ := bits.Mul64(hash, uint64(buckets))
	return int64(bucket)
}

// checksum is that of the bucket or block at a position. It differs between files and between
// positions, so bytes that were written to the wrong place fail it.
func (h *header) checksum(data []byte, at int64) uint32 {
	return crc32c.Sum(data[:len(data)-sumSize]) ^ uint32(h.Salt) ^ uint32(at)
}

// filterBit returns one of the three bits that a hash sets in its bucket's filter.
func filterBit(hash uint64, i int) (byteAt uint64, mask byte) {
	bit := (hash >> (12 * i) & 0xfff) * filterBits >> 12
	return filterAt + bit/8, 1 << (bit % 8)
}

func addToFilter(bucket []byte, hash uint64) {
	for i := range 3 {
		at, mask := filterBit(hash, i)
		bucket[at] |= mask
	}
}

func filterHas(bucket []byte, hash uint64) bool {
	for i := range 3 {
		if at, mask := filterBit(hash, i); bucket[at]&mask == 0 {
			return false
		}
	}
	return true
}

func entryIn(block []byte, i int64) entry {
	data := block[i*entrySize:][:entrySize]
	return entry{be.Uint64(data), int64(be.Uint64(data[8:]))}
}
