package topic

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/partition"
)

// Batch is the next records of one partition. The caller may keep and change them.
type Batch struct {
	Partition int
	// Records is in order, and empty only if Missed is not.
	Records []Record
	// Missed is the offsets that AutoOffsetReset skipped, because retention or ResetTo had
	// removed the next record to read. Such a batch has no Records. Committing it stores the skip.
	Missed partition.Range

	err      error
	owner    *Member
	log      *partition.Partition
	offsets  offsetList    // of Records as they were read
	released chan struct{} // closed by the next Poll

	mu     mutex             // held for a commit
	reader *partition.Reader // positioned just after the batch; nil once a commit is refused
	rest   *partition.Reader // positioned at the records to deliver again, if there are any
}

// Commit durably sets the group's offset in the batch's partition to just after the
// batch. That also commits every earlier record of the partition, including any batch
// that was polled and never committed. Other partitions are not affected.
//
// Call Commit before the member's next Poll. Commit stores nothing and returns
// ErrNotOwner after that Poll, after Leave, once the topic is closed or the partition reopened, or when
// HandOverTimeout has passed since the partition was reassigned. It returns
// partition.ErrTruncated if a truncation has removed any of the records read.
func (b *Batch) Commit() error { return b.CommitFirst(b.offsets.count) }

// CommitFirst commits the first n records of the batch, and has the rest delivered again: by a
// later Poll, or to the partition's next owner. n is a count, not an offset, of Records as Poll
// returned them. With 0 the whole batch comes again, and with len(Records) this is Commit. Any n
// outside that range is fs.ErrInvalid, and changes nothing.
//
// Like Commit, it also commits the partition's earlier batches, and it has the same errors. If the
// offset cannot be stored, the rest is still delivered again. Of several calls of CommitFirst
// and Commit on one batch, the last decides.
func (b *Batch) CommitFirst(n int) error {
	if b.owner == nil { // not from Poll
		return ErrNotOwner
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	switch {
	case n < 0 || n > b.offsets.count:
		err = fmt.Errorf("the count of records is %d, and must be from 0 to the batch's %d: %w", n, b.offsets.count, fs.ErrInvalid)
	case b.reader == nil || b.owner.ctx.Err() != nil:
		err = ErrNotOwner
	default:
		err = b.commitLocked(n)
		if !errors.Is(err, partition.ErrClosed) {
			return err
		}
		err = fmt.Errorf("%w: %w", ErrNotOwner, err)
	}
	return fmt.Errorf("commit partition %d of group %q: %w", b.Partition, b.owner.group.name, err)
}

func (b *Batch) commitLocked(n int) error {
	group := b.owner.group.name
	b.rest = nil
	if n == b.offsets.count {
		return b.reader.Commit(group)
	}
	// The new reader knows only of later truncations, so it is made before CommitAt looks for earlier ones.
	rest, err := b.owner.newReader(b.log, b.offsets.at(n))
	if err != nil {
		return err
	}
	err = b.reader.CommitAt(group, rest.Offset())
	if !errors.Is(err, partition.ErrTruncated) { // otherwise the old reader stays, to report it to Poll
		b.rest = rest
	}
	return err
}

// revoke waits for a commit that is under way, and makes later ones fail. After it, b.rest is fixed.
func (b *Batch) revoke() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reader = nil
}

// offsetList holds ascending offsets. It allocates only if they have gaps.
type offsetList struct {
	first  int64
	count  int
	sparse []int64
}

func offsetsOf(records []Record) offsetList {
	if len(records) == 0 {
		return offsetList{}
	}
	l := offsetList{first: records[0].Offset, count: len(records)}
	hasGaps := records[l.count-1].Offset != l.at(l.count-1)
	if hasGaps {
		l.sparse = make([]int64, l.count)
		for i := range records {
			l.sparse[i] = records[i].Offset
		}
	}
	return l
}

func (l offsetList) at(i int) int64 {
	if l.sparse != nil {
		return l.sparse[i]
	}
	return l.first + int64(i)
}
