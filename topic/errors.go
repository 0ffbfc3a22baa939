package topic

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// Errors for errors.Is.
var (
	// ErrNotFound is a topic, a partition or a group that does not exist.
	ErrNotFound = partition.ErrNotFound
	// ErrExists refuses to create a topic whose name is taken.
	ErrExists = errors.New("already exists")
	// ErrName is a topic name that Kafka would refuse.
	ErrName = errors.New("invalid topic name")
	// ErrMismatch is a partition count or a partitioner that is not the topic's.
	ErrMismatch = errors.New("not how the topic was made")
	// ErrKeysMove refuses to grow a topic that has taken keyed records: see KeysMoveError.
	ErrKeysMove = errors.New("growing breaks the order of keys")
	// ErrNotOwner refuses to commit a batch that its member no longer holds.
	ErrNotOwner = errors.New("the member no longer holds this batch")
	// ErrGroupActive refuses to reset or delete a group that has members.
	ErrGroupActive = errors.New("the group has members; have them leave first")
)

// KeysMoveError gives the Share of keys, from 0 to 1, that would land in another
// partition. It matches ErrKeysMove.
type KeysMoveError struct {
	From, To int
	Share    float64
}

func (e *KeysMoveError) Error() string {
	return fmt.Sprintf("%v: from %d to %d partitions, %.4g%% of them move, and their new records can be read before their old ones",
		ErrKeysMove, e.From, e.To, 100*e.Share)
}

func (e *KeysMoveError) Unwrap() error { return ErrKeysMove }

// opError adds the operation and its object to an error, and ErrFull if that is
// what it comes to.
func opError(op, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case vfs.IsFull(err) && !errors.Is(err, partition.ErrFull) && !errors.Is(err, partition.ErrUnknownOutcome):
		return fmt.Errorf("%s %q: %w; free some and try again: %w", op, name, partition.ErrFull, err)
	}
	return fmt.Errorf("%s %q: %w", op, name, settings.Expose[partition.SettingError](err))
}
