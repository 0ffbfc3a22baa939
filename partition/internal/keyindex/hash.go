package keyindex

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"math/bits"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
)

// entry says that the record at offset may have the key or the token with this hash.
type entry struct {
	hash   uint64
	offset int64
}

func (e entry) less(other entry) bool {
	return e.hash < other.hash || e.hash == other.hash && e.offset < other.offset
}

// term is what a look-up searches for: a key, which is not nil, or a token.
type term struct {
	bytes   []byte
	isToken bool
}

func (t term) matches(r *log.Record) bool {
	has := r.Key
	if t.isToken {
		has = engine.Token(r)
	}
	return has != nil && bytes.Equal(has, t.bytes)
}

// clone is for a use that moves the bytes to the heap. The original can then stay on the stack.
func (t term) clone() term { return term{append([]byte{}, t.bytes...), t.isToken} }

// secret keys the hash, so that nobody who lacks it can choose keys that collide.
type secret [2]uint64

func newSecret() secret { return secret{random(), random()} }

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // cannot fail
	return binary.LittleEndian.Uint64(b[:])
}

// hashMask is a variable so that tests can make hashes collide.
var hashMask = ^uint64(0)

func (s secret) hash(t term) uint64 {
	if t.isToken {
		s[1] = ^s[1]
	}
	return sipHash13(s[0], s[1], t.bytes) & hashMask
}

// appendEntries appends the entries of a record.
func (s secret) appendEntries(entries []entry, r *log.Record) []entry {
	if r.Key != nil {
		entries = append(entries, entry{s.hash(term{bytes: r.Key}), r.Offset})
	}
	if token := engine.Token(r); token != nil {
		entries = append(entries, entry{s.hash(term{bytes: token, isToken: true}), r.Offset})
	}
	return entries
}

// sipHash13 is SipHash with one round for each word and three at the end.
func sipHash13(k0, k1 uint64, data []byte) uint64 {
	v0, v1, v2, v3 := k0^0x736f6d6570736575, k1^0x646f72616e646f6d, k0^0x6c7967656e657261, k1^0x7465646279746573
	last := uint64(len(data)) << 56
	for ; len(data) >= 8; data = data[8:] {
		word := binary.LittleEndian.Uint64(data)
		v0, v1, v2, v3 = sipRound(v0, v1, v2, v3^word)
		v0 ^= word
	}
	for i, b := range data {
		last |= uint64(b) << (8 * i)
	}
	v0, v1, v2, v3 = sipRound(v0, v1, v2, v3^last)
	v0, v2 = v0^last, v2^0xff
	for range 3 {
		v0, v1, v2, v3 = sipRound(v0, v1, v2, v3)
	}
	return v0 ^ v1 ^ v2 ^ v3
}

func sipRound(v0, v1, v2, v3 uint64) (_, _, _, _ uint64) {
	v0, v2 = v0+v1, v2+v3
	v1, v3 = bits.RotateLeft64(v1, 13)^v0, bits.RotateLeft64(v3, 16)^v2
	v0, v2 = bits.RotateLeft64(v0, 32)+v3, v2+v1
	return v0, bits.RotateLeft64(v1, 17) ^ v2, bits.RotateLeft64(v2, 32), bits.RotateLeft64(v3, 21) ^ v0
}
