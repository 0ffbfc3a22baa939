package topic

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// Errors for errors.Is.
var (
	// ErrNotFound means that a topic, a partition or a group does not exist.
	ErrNotFound = partition.ErrNotFound
	// ErrExists means that a topic's name is taken, or that a directory is in the way of
	// one of its partitions.
	ErrExists = errors.New("already exists")
	// ErrName is a topic name that Kafka would refuse or, on Windows, that of a device.
	ErrName = errors.New("invalid topic name")
	// ErrMismatch means that a partition count or a partitioner differs from the one
	// stored with the topic.
	ErrMismatch = errors.New("not what the topic was created with")
	// ErrKeysMove is the error of Grow for a topic that may hold keyed records: see
	// KeysMoveError. Once keys have moved, it is the error of Last, RecordsOf and AppendIf.
	ErrKeysMove = errors.New("growing breaks the order of keys")
	// ErrNotOwner means that Batch.Commit or CommitFirst came too late, and committed nothing.
	ErrNotOwner = errors.New("the member no longer holds this batch")
	// ErrGroupActive means that a group cannot be reset or deleted, because it has
	// members.
	ErrGroupActive = errors.New("the group has members; have them leave first")
)

// KeysMoveError gives the Share of keys, from 0 to 1, that would go to another
// partition if the topic grew From one partition count To another. It matches
// ErrKeysMove.
type KeysMoveError struct {
	From, To int
	Share    float64
}

func (e *KeysMoveError) Error() string {
	return fmt.Sprintf("%v: from %d to %d partitions, %.4g%% of them move, and their new records can be read before their old ones",
		ErrKeysMove, e.From, e.To, 100*e.Share)
}

func (e *KeysMoveError) Unwrap() error { return ErrKeysMove }

// opError prefixes err with the operation and the name of its subject. An error from a
// full disk is made to match partition.ErrFull.
func opError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return errs.Op(op, strconv.Quote(name), exposeSetting(err))
}

func exposeSetting(err error) error {
	return errs.Expose(err, func(e *settings.Error) error { return (*partition.SettingError)(e) })
}
