package topic

import (
	"encoding/binary"
	"errors"

	"github.com/cespare/xxhash/v2"
)

// Partitioner chooses the partition for a keyed record. The zero value means the
// partitioner stored with the topic, or Murmur2 for a new topic.
type Partitioner struct {
	// Name is stored with the topic, and Ensure then refuses a partitioner of another
	// name. Change Name whenever Place changes. The names "murmur2" and "jump" always
	// select the functions of this package, whatever Place is.
	Name string
	// Place returns the partition for a key, from 0 to n-1. It is called concurrently.
	Place func(key []byte, n int) int
}

const murmur2Name, jumpName = "murmur2", "jump"

// Murmur2 puts keys where Kafka's default partitioner does. Growing a topic moves
// at least half of them.
func Murmur2() Partitioner { return Partitioner{murmur2Name, builtIn(murmur2Name)} }

// Jump is xxhash64 with jump consistent hashing. Growing a topic moves only the
// keys that the new partitions take: 1/n of them when the nth is added.
func Jump() Partitioner { return Partitioner{jumpName, builtIn(jumpName)} }

func builtIn(name string) func(key []byte, n int) int {
	switch name {
	case murmur2Name:
		return func(key []byte, n int) int { return int(murmur2(key) & 0x7fffffff % uint32(n)) }
	case jumpName:
		return func(key []byte, n int) int { return jump(xxhash.Sum64(key), n) }
	}
	return nil
}

func (p Partitioner) check() error {
	if (p.Name == "") != (p.Place == nil) || len(p.Name) > maxName {
		return errors.New("a Partitioner needs both a short Name and a Place function")
	}
	return nil
}

// shareMoved is the fraction of keys that change partition when a topic grows. For a
// custom partitioner that is unknown, so the result is 1.
func shareMoved(partitioner string, from, to int) float64 {
	stay := 0
	switch partitioner {
	case murmur2Name, "":
		stay = from // Euclid's algorithm reduces it to the greatest common divisor
		for rest := to; rest > 0; {
			stay, rest = rest, stay%rest
		}
	case jumpName:
		stay = from
	}
	return float64(to-stay) / float64(to)
}

func murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		for i, b := range key {
			h ^= uint32(b) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// jump is Lamping and Veach's consistent hash.
func jump(hash uint64, n int) int {
	var bucket int64
	for next := int64(0); next < int64(n); {
		bucket = next
		hash = hash*2862933555777941757 + 1
		next = int64(float64(bucket+1) * (float64(1<<31) / float64(hash>>33+1)))
	}
	return int(bucket)
}
