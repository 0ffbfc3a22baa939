package topic

import (
	"bytes"
	"crypto/rand"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/pace"
	"github.com/seglog/seglog/internal/vfs"
)

// stamps is the content of seglog.edit.lock: the name of its last holder, and then a table. Whoever
// changes a .topic file writes random bytes at the place to which the topic's name hashes. So one
// read shows which topics may have changed, however many there are.
//
// The table is only a hint, and is not synced. It fits in the file's first block, so that it can
// be written on a full disk.
type stamps [4096]byte

const stampSize = 4

func stampPosition(name string) int {
	const places = (len(stamps{}) - vfs.LockTextSize) / stampSize
	return vfs.LockTextSize + stampSize*int(xxhash.Sum64String(name)%uint64(places))
}

// announce tells every open Dir that a topic's file may have changed. The caller holds seglog.edit.lock.
func (c catalog) announce(name string) {
	var stamp [stampSize]byte
	_, _ = rand.Read(stamp[:])
	_, _ = c.edits.file.WriteAt(stamp[:], int64(stampPosition(name))) // without it, the topic waits for its turn to be read
	if pace.FakeClock() {
		pace.Notify(c.String())
	}
}

// readStamps returns zeros for what it cannot read.
func (c catalog) readStamps() (s stamps) {
	data, _ := c.join(editLockName).ReadFile()
	copy(s[:], data)
	return s
}

// changedSince returns a function that reports whether a topic may have changed between two reads.
func (s *stamps) changedSince(old *stamps) func(name string) bool {
	// A holder that left no stamp was killed, or is a release that writes none.
	unstamped := bytes.Equal(s[vfs.LockTextSize:], old[vfs.LockTextSize:])
	return func(name string) bool {
		at := stampPosition(name)
		return unstamped || !bytes.Equal(s[at:][:stampSize], old[at:][:stampSize])
	}
}
