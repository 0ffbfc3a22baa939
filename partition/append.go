package partition

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// Append adds records to the end of the log as one batch, and returns the offset
// of the first. After any crash, all of them are there or none is. If it fails it
// wrote nothing, unless the error is ErrUnknownOutcome.
//
// Append neither keeps nor changes its arguments. With no records it returns
// EndOffset.
func (p *Partition) Append(records ...Record) (first int64, err error) {
	return p.append(condition{}, records)
}

// AppendAt is Append, but only if offset is the next. Otherwise it returns ErrConflict.
func (p *Partition) AppendAt(offset int64, records ...Record) error {
	_, err := p.append(condition{offset: offset, set: true}, records)
	return err
}

// condition is the offset that an append must get, if it is set.
type condition struct {
	offset int64
	set    bool
}

func (c condition) allows(next int64) bool { return !c.set || c.offset == next }

func (c condition) check(next int64) error {
	if c.allows(next) {
		return nil
	}
	return &ConflictError{Offset: c.offset, Next: next}
}

// request is one append on its way to the log.
type request struct {
	batch log.Batch
	at    condition
	now   int64

	// These serve the next append too.
	clock    stopwatch
	config   *config
	encoding log.Encoding // under config, at now

	first int64
	err   error
	turn  chan bool // see groupCommit
}

// tail is the end of the log, where appends go.
type tail struct {
	requests sync.Pool // the partition's own, as a channel must stay in its synctest bubble

	mu          sync.Mutex // held for a write, but for no sync of an append
	active      *segment.Segment
	rolled      []*segment.Segment // not yet handed to a flush
	firstAppend int64              // to the active segment, or log.NoTime
	lastWrite   int64              // the clock, never decreasing
	run         []byte             // a group's batches, end to end
	timer       *time.Timer        // for the sync that SyncInterval promises
	timerSet    bool
}

// maxRun bounds the memory that a group's batches are copied into.
const maxRun = 1 << 20

func (p *Partition) append(at condition, records []Record) (int64, error) {
	err := p.writable()
	if err == nil && len(records) == 0 {
		end := p.EndOffset()
		return end, p.opError("append to", at.check(end))
	}
	r, _ := p.tail.requests.Get().(*request)
	if r == nil {
		r = &request{turn: make(chan bool, 1)}
	}
	if err == nil {
		r.at, r.now = at, r.clock.now(p)
		err = r.encode(p.settings.current(), records)
	}
	for again := err == nil; again; {
		start := p.view.Load().localStart()
		if p.opts.SyncInterval == 0 {
			p.commit(r)
		} else {
			p.writeUnsynced(r)
		}
		if err, again = r.err, false; errors.Is(err, errOverBudget) {
			again, err = p.makeRoom(int64(len(r.batch)), start)
		}
	}
	first := r.first
	p.tail.requests.Put(r)
	if err != nil {
		return 0, p.opError("append to", err)
	}
	return first, nil
}

func (r *request) encode(c *config, records []Record) error {
	if r.config != c || r.encoding.Now != r.now {
		now := max(r.now, 0)
		r.config, r.encoding = c, log.Encoding{
			Codec:      log.Codec(c.Values[settings.Compression]),
			MaxSize:    c.Values[settings.MaxMessageBytes],
			Now:        r.now,
			Earliest:   max(0, now-c.Values[settings.TimestampBeforeMaxMs]),
			Latest:     now + min(c.Values[settings.TimestampAfterMaxMs], math.MaxInt64-now),
			AppendTime: c.Values[settings.TimestampType] == settings.LogAppendTime,
		}
	}
	batch, err := r.encoding.Encode(r.batch, records)
	if err == nil {
		r.batch = batch
	}
	return err
}

// writeUnsynced is the write path under a SyncInterval.
func (p *Partition) writeUnsynced(r *request) {
	if p.syncer.unsealed.Load() > maxUnsealed {
		_ = p.flush(sealRolled) // a failure stops the write below
	}
	t := &p.tail
	t.mu.Lock()
	if p.writeLocked([]*request{r}); r.err == nil {
		p.reveal(r.batch.NextOffset())
		if !t.timerSet {
			t.timerSet = true
			t.timer.Reset(p.opts.SyncInterval)
		}
	}
	t.mu.Unlock()
}

// writeLocked writes the first request, and as many after it as can share its
// write. It sets their results and returns how many they were.
func (p *Partition) writeLocked(requests []*request) int {
	t, c := &p.tail, p.settings.current()
	if requests[0].err = p.admitLocked(requests[0], c); requests[0].err != nil {
		return 1
	}
	end, stamp := t.active.End(), t.lastWrite
	data, next, n := []byte(requests[0].batch), end.Offset, 0
	for _, r := range requests {
		if n > 0 {
			size := int64(len(data) + len(r.batch))
			if size > maxRun || !r.at.allows(next) || end.Byte+size > p.budget.room ||
				t.isOld(r.now, c) || !t.active.Fits(n+1, size, next+r.span(), &c.limits) {
				break
			}
		}
		stamp = max(stamp, r.now)
		if r.first = next; r.batch.HasAppendTime() {
			r.batch.SetAppendTime(stamp)
		}
		r.batch.SetBaseOffset(next)
		if n == 1 {
			t.run = append(t.run[:0], data...)
		}
		if n > 0 {
			t.run = append(t.run, r.batch...)
			data = t.run
		}
		next, n = r.batch.NextOffset(), n+1
	}

	err := t.active.Append(data, &c.limits, p.budget.room)
	if err == nil {
		t.wrote(requests[0].now, stamp)
		p.counters.appended(n, next-end.Offset, len(data))
	} else if errors.Is(err, ErrUnknownOutcome) {
		_ = p.fail(err) // which already says so
	}
	for _, r := range requests[:n] {
		r.err = err
	}
	return n
}

func (r *request) span() int64 { return r.batch.NextOffset() - r.batch.BaseOffset() }

// admitLocked readies the active segment for a request, or says why it must fail.
func (p *Partition) admitLocked(r *request, c *config) error {
	if err := p.writable(); err != nil {
		return err
	}
	t, size := &p.tail, int64(len(r.batch))
	end := t.active.End()
	if err := r.at.check(end.Offset); err != nil {
		return err
	}
	if end.Offset > math.MaxInt64-r.span() {
		return errors.New("the log has used every 64-bit offset")
	}
	err := p.checkFitsBudgetLocked(size, c)
	if err != nil {
		return err
	}
	if !t.active.Fits(1, size, end.Offset+r.span(), &c.limits) {
		err = p.rollLocked(t.active.Pace())
	} else if t.isOld(r.now, c) {
		err = p.rollLocked(0)
	}
	if err != nil {
		return err
	}
	return p.checkBudgetLocked(size, c)
}

// wrote records an append that read now from the clock, when the latest that the
// clock has shown is stamp.
func (t *tail) wrote(now, stamp int64) {
	const jitter = 1000 // appends read the clock before they take their turn
	t.lastWrite = stamp
	t.active.Touch(stamp, now < stamp-jitter)
	// If the clock stepped back, the segment's age starts again from there.
	if t.firstAppend == log.NoTime || now < t.firstAppend-jitter {
		t.firstAppend = max(now, 0)
	}
}
