package partition

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

var errOverBudget = errors.New("over the disk budget")

// The budget counts whole blocks, as du does.
const (
	block = 4096
	// fixedSpace is the checkpoint, the settings, the lock and the directory.
	fixedSpace = 2*sidefile.SlotsSize + 2*block
	// cursorSpace is kept from appends, so that a full log can still get the
	// cursors that will let retention empty it.
	cursorSpace = 2 * sidefile.SlotsSize
	// slack is for the active segment's three files each starting one more block,
	// and for the segment that a roll adds.
	slack = 6 * block
	// A seal and the names of its files are the least that a segment takes, and its
	// time index gets an entry when it is sealed.
	sealSpace    = block + 256
	emptySegment = sealSpace + block
)

// budget keeps the partition within disk.budget.bytes. tail.mu guards it.
type budget struct {
	// room is how long the active .log may grow, as worked out under config.
	room   int64
	config *config

	asides   []aside
	dropped  int64 // the space of segments that are yet to be unlinked
	manifest int64
}

// forget makes the next append work the room out again.
func (b *budget) forget() { b.config = nil }

func blocks(bytes int64) int64 { return (bytes + block - 1) / block * block }

// footprint is the space that a segment takes or will take when sealed, with its
// seal and its names.
func footprint(s *segment.Segment) int64 {
	logBytes, offsetBytes, timeBytes := s.Space()
	return blocks(logBytes) + blocks(offsetBytes) + blocks(timeBytes+index.TimeEntrySize) + sealSpace
}

// sideSpaceLocked is the space that no retention pass can free.
func (p *Partition) sideSpaceLocked() int64 {
	used := fixedSpace + p.budget.manifest + int64(len(p.cursors.all()))*sidefile.SlotsSize
	for _, a := range p.budget.asides {
		used += blocks(a.size)
	}
	return used
}

// usedLocked is the space that the partition takes.
func (p *Partition) usedLocked() int64 {
	used := p.sideSpaceLocked() + p.budget.dropped
	for _, s := range p.view.Load().segments {
		used += footprint(s)
	}
	return used
}

// hasRoomLocked reports whether a new file of a size stays within the budget.
func (p *Partition) hasRoomLocked(size int64) bool {
	limit := p.settings.current().Values[settings.DiskBudgetBytes]
	return limit == settings.Off || p.usedLocked()+blocks(size) <= limit
}

// freeLocked is the space left for appends, in the active .log's reserved space
// or beyond it.
func (p *Partition) freeLocked(c *config) int64 {
	return c.Values[settings.DiskBudgetBytes] - p.usedLocked() - cursorSpace - slack + p.reservedSpace()
}

// reservedSpace is what the active .log takes beyond its data.
func (p *Partition) reservedSpace() int64 {
	active := p.view.Load().active()
	length, _, _ := active.Space()
	return length - active.End().Byte
}

// indexShare returns n such that at most every n bytes of log add an entry to each index.
func indexShare(c *config) (n, entries int64) {
	return max(c.limits.IndexInterval, log.HeaderSize), index.OffsetEntrySize + index.TimeEntrySize
}

// checkFitsBudgetLocked refuses a batch that not even an empty log has room for,
// before it can cause a roll or a drop.
func (p *Partition) checkFitsBudgetLocked(size int64, c *config) error {
	limit := c.Values[settings.DiskBudgetBytes]
	if limit == settings.Off || size <= c.limits.Bytes {
		return nil
	}
	n, entries := indexShare(c)
	most := max(0, min(limit-p.sideSpaceLocked()-cursorSpace-slack-emptySegment, math.MaxInt32)*n/(n+entries))
	if size > most {
		return fmt.Errorf("%w: %w: %d bytes, and disk.budget.bytes=%d can hold one of %d at most; append fewer records at once, or raise the budget",
			ErrFull, ErrTooLarge, size, limit, most)
	}
	return nil
}

// checkBudgetLocked returns errOverBudget unless the active segment can take size more bytes.
func (p *Partition) checkBudgetLocked(size int64, c *config) error {
	b, end := &p.budget, p.tail.active.End().Byte
	if b.config == c && end+size <= b.room {
		return nil
	}
	b.config, b.room = c, math.MaxInt64
	if c.Values[settings.DiskBudgetBytes] == settings.Off {
		return nil
	}
	n, entries := indexShare(c)
	b.room = end + min(p.freeLocked(c), math.MaxInt32)*n/(n+entries)
	if end+size > b.room {
		return errOverBudget
	}
	return nil
}

// shortfallLocked is the space that must be freed for an append of size bytes.
func (p *Partition) shortfallLocked(size int64) int64 {
	c := p.settings.current()
	if c.Values[settings.DiskBudgetBytes] == settings.Off {
		return 0
	}
	n, entries := indexShare(c)
	return (size*(n+entries)+n-1)/n - p.freeLocked(c)
}

// overBudget returns how many of the sealed segments must go to make room for an
// append of size bytes. None must, if all of them would not be enough.
func (p *Partition) overBudget(sealed []*segment.Segment, size int64) int {
	p.tail.mu.Lock()
	short := p.shortfallLocked(size)
	p.tail.mu.Unlock()
	for n, s := range sealed {
		if short <= 0 {
			return n
		}
		short -= footprint(s)
	}
	if short > 0 && size > 0 {
		return 0
	}
	return len(sealed)
}

// makeRoom runs the policy for an append that passed the budget when the local
// log started at start, and reports whether the append should try again.
func (p *Partition) makeRoom(size, start int64) (again bool, err error) {
	changes := func() int64 { return p.counters.appends.Load() + p.upkeep.overtaken.Load() }
	before := changes()
	_, err = p.retain(context.Background(), size)
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	if err := p.writable(); err != nil {
		return false, err
	}
	// Only a pass over a log that stood still shows that no room can be made. Other
	// appends may have taken the room it saw, it may have been overtaken before it
	// dropped anything, or what was dropped since the append may not be all that can go.
	short := p.shortfallLocked(size)
	if short <= 0 || changes() != before || p.view.Load().localStart() != start {
		return true, nil
	}
	remedy := "the retention policy frees no more; consume or delete records, raise the budget, or add retention.MakeRoom to the policy"
	if p.tiered(p.view.Load()) {
		remedy = "the segments on the disk are not uploaded yet; run Retain with the store in reach, or raise the budget"
	}
	return false, errors.Join(fmt.Errorf("%w: a batch of %d bytes would pass disk.budget.bytes, which is %d, by %d, and %s",
		ErrFull, size, p.settings.current().Values[settings.DiskBudgetBytes], short, remedy), err)
}
