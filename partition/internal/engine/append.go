package engine

import (
	"errors"
	"math"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/reuse"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
)

// Condition is the offset that an append must get. The zero value allows any.
type Condition struct {
	Offset int64
	Set    bool
}

func (c Condition) allows(next int64) bool { return !c.Set || c.Offset == next }

func (c Condition) check(next int64) error {
	if c.allows(next) {
		return nil
	}
	return &errs.ConflictError{Offset: c.Offset, Next: next}
}

// request is one append on its way to the log.
type request struct {
	batch log.Batch
	at    Condition
	now   int64

	// These are kept for the next append that reuses the request.
	clock    cachedClock
	config   *meta.Config
	encoding log.Encoding // derived from config and now

	first int64
	err   error
	lead  chan bool // see groupCommit.join
}

// maxUnsealed is how many segments a writer may be ahead of the sealing in the background.
const maxUnsealed = 16

// Append writes records as one batch, and returns the offset of the first.
func (e *Engine) Append(at Condition, records []log.Record) (first int64, err error) {
	if err := e.writable(); err != nil {
		return 0, err
	}
	if len(records) == 0 {
		end := e.current.Load().End()
		return end, at.check(end)
	}
	r, _ := e.requests.Get().(*request)
	if r == nil {
		r = &request{lead: make(chan bool, 1)}
	}
	r.at, r.now = at, r.clock.nowMillis(&e.opts)
	if err = r.encode(e.Config(), records); err == nil {
		first, err = e.write(r)
	}
	e.requests.Put(r)
	return first, err
}

// write runs retention and tries again, for as long as that can make room in the disk budget.
func (e *Engine) write(r *request) (first int64, err error) {
	for {
		localStart := e.current.Load().LocalStart()
		if e.opts.SyncInterval == 0 {
			e.commits.commit(r, &e.syncer)
		} else {
			if e.tail.unsealed.Load() > maxUnsealed {
				_ = e.syncer.flush(sealRolled) // after a failure, the write below is refused
			}
			e.tail.writeUnsynced(r)
		}
		if r.err == nil {
			return r.first, nil
		}
		if !errors.Is(r.err, errOverBudget) {
			return 0, r.err
		}
		if err := e.retainer.makeRoom(int64(len(r.batch)), localStart); err != nil {
			return 0, err
		}
	}
}

func (r *request) encode(c *meta.Config, records []log.Record) error {
	if r.config != c || r.encoding.Now != r.now {
		now := max(r.now, 0)
		r.config = c
		r.encoding = log.Encoding{
			Codec:      log.Codec(c.Values[settings.Compression]),
			MaxSize:    c.Values[settings.MaxMessageBytes],
			Now:        r.now,
			Earliest:   max(0, now-c.Values[settings.TimestampBeforeMaxMs]),
			Latest:     now + min(c.Values[settings.TimestampAfterMaxMs], math.MaxInt64-now),
			AppendTime: c.Values[settings.TimestampType] == settings.LogAppendTime,
		}
	}
	if reuse.IsLarge(r.batch) {
		r.batch = reuse.Keep(r.batch, roughSize(records))
	}
	batch, err := r.encoding.Encode(r.batch, records)
	if err == nil {
		r.batch = batch
	}
	return err
}

// roughSize is about the size of a batch of records before compression.
func roughSize(records []log.Record) (size int) {
	const perRecord, perHeader = 8, 2
	for i := range records {
		r := &records[i]
		size += perRecord + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			size += perHeader + len(h.Key) + len(h.Value)
		}
	}
	return size
}

// offsets is how many offsets the request takes.
func (r *request) offsets() int64 { return r.batch.NextOffset() - r.batch.BaseOffset() }
