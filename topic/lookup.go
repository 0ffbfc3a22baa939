package topic

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/seglog/seglog/partition"
)

const opLookUp = "look up a key in topic"

var (
	errNilKey    = fmt.Errorf("a nil key is no key; the empty key is []byte{}: %w", fs.ErrInvalid)
	errKeysMoved = fmt.Errorf("%w: the topic was grown with MoveKeys, so a key may have records in several partitions", ErrKeysMove)
)

// Last is partition.Partition.Last in the key's partition: the newest record with the key, which
// may be a tombstone, or ErrNotFound. It does not see a record that AppendTo put in another
// partition. If keys have moved (see Description.KeysMoved), the error is ErrKeysMove. If a
// topic opened with Options.Partial lacks the partition, it is fs.ErrNotExist.
func (t *Topic) Last(ctx context.Context, key []byte) (Record, error) {
	p, err := t.partitionFor(key)
	if err != nil {
		return Record{}, err
	}
	return p.Last(ctx, key)
}

// RecordsOf is partition.Partition.RecordsOf in the key's partition, which is chosen as for Last.
// from is an offset of that partition, or partition.Earliest.
func (t *Topic) RecordsOf(ctx context.Context, key []byte, from int64) iter.Seq2[Record, error] {
	p, err := t.partitionFor(key)
	if err != nil {
		return func(yield func(Record, error) bool) { yield(Record{}, err) }
	}
	return p.RecordsOf(ctx, key, from)
}

// PartitionOf returns the number of the partition in which Last, RecordsOf and AppendIf take a key
// to be, for use with Partition or Reopen. A Grow can change it. A nil key is fs.ErrInvalid. If keys
// have moved (see Description.KeysMoved), the error is ErrKeysMove.
func (t *Topic) PartitionOf(key []byte) (n int, err error) {
	if t.dir.opts.Defaults.ReadOnly { // the writer may have grown the topic since the last poll
		err = t.refresh()
	}
	if t.ctx.Err() != nil {
		err = closedError{}
	} else if err == nil {
		n, err = t.state.Load().locate(key)
	}
	return n, opError(opLookUp, t.name, err)
}

func (t *Topic) partitionFor(key []byte) (*partition.Partition, error) {
	n, err := t.PartitionOf(key)
	if err != nil {
		return nil, err
	}
	p, err := t.Partition(n)
	if errors.Is(err, ErrNotFound) { // which would say that the key has no record
		err = opError(opLookUp, t.name, fmt.Errorf("%s: %w", err.Error(), fs.ErrNotExist))
	}
	return p, err
}

// closedError does not match ErrNotFound, which would say that the key has no record.
type closedError struct{}

func (closedError) Error() string { return "the topic was deleted, or its data directory was closed" }

func (closedError) Unwrap() error { return partition.ErrClosed }

// locate returns the number of the partition that has all of a key's records.
func (s *state) locate(key []byte) (int, error) {
	switch {
	case key == nil:
		return 0, errNilKey
	case s.metadata.KeysMoved:
		return 0, errKeysMoved
	case len(s.partitions) == 1:
		return 0, nil
	case s.metadata.Partitioner == "":
		return builtIn(murmur2Name)(key, len(s.partitions)), nil
	case s.place == nil:
		return 0, fmt.Errorf("finding keys without the partitioner %q is %w; give it to Ensure, or name the partition", s.metadata.Partitioner, ErrMismatch)
	}
	n := s.place(key, len(s.partitions))
	if n < 0 || n >= len(s.partitions) {
		return 0, s.errMisplaced(n)
	}
	return n, nil
}
