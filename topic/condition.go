package topic

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/partition"
)

// Condition says when AppendIf writes: Keys, Since and Token.
type Condition = partition.Condition

// AppendIf is partition.Partition.AppendIf in the partition of the keys, and so writes all the
// records as one atomic batch, or none. c.Since and first are offsets of that partition, which
// PartitionOf names.
//
// The keys of c and of the records must all lie in one partition, or the error is fs.ErrInvalid.
// Records with a nil key go there too. If there is no key at all, c.Token chooses the partition.
// Each partition knows only its own tokens, so a retry must have the same keys as the first call.
//
// If keys have moved (see Description.KeysMoved), a call with a key or a token is ErrKeysMove.
func (t *Topic) AppendIf(ctx context.Context, c Condition, records ...Record) (first int64, duplicate bool, err error) {
	n, err := t.choosePartitionFor(ctx, c, records)
	if err != nil {
		return 0, false, t.appendError(nil, err)
	}
	p, err := t.Partition(n)
	if err != nil {
		return 0, false, err
	}
	first, duplicate, err = p.AppendIf(ctx, c, records...)
	if err != nil {
		t.noteAppendError(ctx, n, err)
	}
	return first, duplicate, err
}

// choosePartitionFor first stores that the topic is keyed. That goes for a token too, which a
// Grow would move just as it moves a key.
func (t *Topic) choosePartitionFor(ctx context.Context, c Condition, records []Record) (int, error) {
	s := t.state.Load()
	if len(c.Keys) == 0 && c.Token == "" && !hasKeys(records) {
		return t.keylessPartition(s), nil
	}
	n, err := s.locateAll(c, records)
	if err != nil || s.metadata.Keyed && s.metadata.Partitioner != "" {
		return n, err
	}
	if err := t.markKeyedContext(ctx); err != nil {
		return 0, err
	}
	return t.state.Load().locateAll(c, records) // the topic may have grown meanwhile
}

// locateAll returns the partition that the keys share, or that of the token if there are no keys.
func (s *state) locateAll(c Condition, records []Record) (int, error) {
	if s.metadata.KeysMoved {
		return 0, errKeysMoved
	}
	keys := append(make([][]byte, 0, 8), c.Keys...)
	for i := range records {
		if key := records[i].Key; key != nil {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 { // a custom partitioner need not understand a token
		return builtIn(murmur2Name)([]byte(c.Token), len(s.partitions)), nil
	}
	shared, err := s.locate(keys[0])
	if err != nil {
		return 0, err
	}
	for _, key := range keys[1:] {
		if n, err := s.locate(key); err != nil {
			return 0, err
		} else if n != shared {
			return 0, fmt.Errorf("the keys lie in partitions %d and %d, and AppendIf is atomic only within one: %w", shared, n, fs.ErrInvalid)
		}
	}
	return shared, nil
}
