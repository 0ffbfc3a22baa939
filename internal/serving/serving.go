// Package serving has the methods that the servers and the command need of a partition, a topic
// and a data directory, and that are no part of the public API:
//
//	batches, err := serving.Partition(p).ReadBatches(ctx, buf, from)
//
// Packages partition and topic set the three functions when they are initialized. They import this
// package, so it cannot name their types: each parameter is an interface that singles its type out.
//
// It has no locks.
package serving

import (
	"context"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

var (
	// Partition takes a *partition.Partition.
	Partition func(interface{ SyncedOffset() int64 }) PartitionMethods
	// Topic takes a *topic.Topic.
	Topic func(interface{ Groups() ([]string, error) }) TopicMethods
	// Dir takes a *topic.Dir.
	Dir func(interface{ Topics() ([]string, error) }) DirMethods
)

// Pending is a *partition.Pending.
type Pending interface {
	Wait(ctx context.Context) (first int64, err error)
}

// PartitionMethods pass batches in and out of a partition as they are stored.
type PartitionMethods interface {
	// AppendBatch is AppendAsync for a batch in Kafka's format that log.Check has accepted. The batch is
	// stored as it is, whatever compression.type says, with its producer's ID and sequence. Under
	// LogAppendTime its header is changed in the caller's memory too.
	//
	// If after is not nil, it is an earlier append to this partition, and the batch is written only if
	// that one succeeds; otherwise the error is ErrConflict. So a failure leaves no hole in a series.
	AppendBatch(ctx context.Context, batch log.Checked, after Pending) Pending
	// ReadBatches returns whole batches as they are stored, with their CRCs checked, starting with the one
	// that covers from or else the next. So the first may also have records below from. It returns none at
	// the end of the log. Otherwise it returns at least one, and never more than fit the capacity of buf
	// or lie in one segment. They are in buf, unless the first is too large for it.
	//
	// The batches of Kafka's aborted transactions are left out. If the log ends in a gap, an empty
	// batch stands for that, so that the caller reaches the end. log.First splits the result.
	ReadBatches(ctx context.Context, buf []byte, from int64) ([]byte, error)
	// WaitPast returns nil once EndOffset is above offset, or the log has been truncated meanwhile.
	WaitPast(ctx context.Context, offset int64) error
	// Dir is the partition's directory. Once the partition is closed, its files give fs.ErrClosed.
	Dir() vfs.Path
}

// TopicMethods pass batches into a topic.
type TopicMethods interface {
	// AppendBatch is PartitionMethods.AppendBatch in partition n, whatever the keys, as with AppendTo.
	// Its own error means that nothing was queued.
	AppendBatch(ctx context.Context, n int, batch log.Checked, after Pending) (Pending, error)
}

// DirMethods let a server run beside the program that opened a data directory.
type DirMethods interface {
	// ClaimGroup reserves a group's name, in every topic, for a consumer that commits the group's cursors
	// itself, such as a Kafka client. Until release is called, Join, Reset, Delete and ClaimGroup
	// fail with ErrGroupActive. ClaimGroup does so too if the group has members in any topic.
	ClaimGroup(name string) (release func(), err error)
	// Path returns the directory's absolute path, or fs.ErrNotExist if it has been moved or deleted.
	Path() (string, error)
	// Done returns a channel that is closed when Close begins.
	Done() <-chan struct{}
	// ReadOnly reports whether the directory was opened with Defaults.ReadOnly.
	ReadOnly() bool
}
