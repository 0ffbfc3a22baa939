package meta

import (
	"errors"
	"math"
	"os"
	"strings"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

const (
	compactionName               = "seglog.compaction"
	compactionKind sidefile.Kind = "CMPT"

	maxFailureText = 2000
)

// CompactionState is how far compaction has got. It only saves work: without it the whole log
// counts as not compacted, and an older copy is still true. So it is never synced.
type CompactionState struct {
	CompactionOffsets
	// Failure says why the last compaction did not finish, or is empty.
	Failure string
}

// CompactionOffsets is stored field for field. Never stands for no offset and no time.
type CompactionOffsets struct {
	// The state holds only for the log with this identity and truncation epoch.
	ID    [16]byte
	Epoch uint64
	// Clean is an offset below which no key has two records, in any tier, unless one of them is in
	// a damaged segment. Damaged is the base offset of the first of those.
	Clean, Damaged int64
	Tombstones     Tombstones
}

// Tombstones sums up the tombstones below the clean offset, so that a quiet log need not be read
// to know whether one can go.
type Tombstones struct {
	First   int64 // the lowest offset of any
	Horizon int64 // the earliest delete horizon that had not passed
	Held    int64 // the lowest offset of one that had expired, but was kept for a cursor or for damage
}

// Never is later than every offset and every time.
const Never = math.MaxInt64

// NoTombstones is the summary of none.
var NoTombstones = Tombstones{Never, Never, Never}

// CompactionPath is the path of the compaction state in dir.
func CompactionPath(dir *segment.Dir) vfs.Path { return Root(dir).Join(compactionName) }

// ReadCompactionState reads the state in dir. The caller checks its ID and Epoch.
func ReadCompactionState(dir *segment.Dir) (s CompactionState, err error) {
	path := CompactionPath(dir)
	payload, err := compactionKind.Read(path)
	if err != nil {
		return s, err
	}
	failure, err := sidefile.Decode(path.String(), payload, &s.CompactionOffsets)
	s.Failure = string(failure)
	return s, err
}

// Write overwrites the state in dir. It stays within one block, so a full disk does not stop it.
func (s *CompactionState) Write(dir *segment.Dir) error {
	file, err := CompactionPath(dir).Open(os.O_RDWR | os.O_CREATE)
	if err != nil {
		return err
	}
	failure := strings.ToValidUTF8(s.Failure[:min(len(s.Failure), maxFailureText)], "")
	_, err = file.WriteAt(compactionKind.Wrap(nil, append(sidefile.Encode(nil, &s.CompactionOffsets), failure...)), 0)
	return errors.Join(err, file.Close())
}
