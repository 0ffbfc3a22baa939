package engine

import (
	"errors"
	"fmt"
	"io/fs"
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
	guard  *Guard   // if not nil, it must hold too
	after  *request // if not nil, it is earlier in the queue or done, and must have succeeded
}

func (c Condition) allows(next int64) bool { return !c.Set || c.Offset == next }

func (c Condition) check(next int64) error {
	if c.allows(next) {
		return nil
	}
	return &errs.ConflictError{Offset: c.Offset, Next: next}
}

// request is one append on its way to the log, or a call of Sync.
type request struct {
	batch log.Batch
	at    Condition
	now   int64

	first int64
	err   error

	// An attached request has lead, and a detached one done: see groupCommit.
	lead  chan bool // true to lead, and false once another leader has committed the request
	done  <-chan struct{}
	async bool // its caller does not wait
}

// encoder is an attached request, with what is kept for the next append that reuses it.
type encoder struct {
	request
	clock    cachedClock
	config   *meta.Config
	encoding log.Encoding // derived from config and now
}

// maxUnsealed is how many segments a writer may be ahead of the sealing in the background.
const maxUnsealed = 16

// Append writes records as one batch, and returns the offset of the first.
func (e *Engine) Append(at Condition, records []log.Record) (first int64, err error) {
	if len(records) == 0 {
		if err := e.writable(); err != nil {
			return 0, err
		}
		end := e.current.Load().End()
		return end, at.check(end)
	}
	x, err := e.encode(records)
	if err != nil {
		return 0, err
	}
	x.at = at
	first, err = e.write(&x.request)
	e.encoders.Put(x)
	return first, err
}

// encode returns an encoder that holds records as a batch. The caller puts it back in the pool.
func (e *Engine) encode(records []log.Record) (*encoder, error) {
	x, err := e.encoder()
	if err != nil {
		return nil, err
	}
	return x, x.encode(records)
}

// encoder returns an encoder that has the present time and settings.
func (e *Engine) encoder() (*encoder, error) {
	if err := e.writable(); err != nil {
		return nil, err
	}
	x, _ := e.encoders.Get().(*encoder)
	if x == nil {
		x = &encoder{request: request{lead: make(chan bool, 1)}}
	}
	x.now = x.clock.nowMillis(&e.opts)
	if c := e.Config(); x.config != c || x.encoding.Now != x.now {
		x.configure(c)
	}
	return x, nil
}

// write runs retention and tries again, for as long as that can make room in the disk budget.
func (e *Engine) write(r *request) (first int64, err error) {
	for {
		localStart := e.current.Load().LocalStart()
		if e.opts.SyncInterval == 0 {
			e.commits.commit(r)
		} else {
			e.commits.drain()
			e.limitUnsealed()
			e.tail.writeUnsynced([]*request{r})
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

func (e *Engine) limitUnsealed() {
	if e.tail.unsealed.Load() > maxUnsealed {
		_ = e.syncer.flush(sealRolled) // after a failure, the next write is refused
	}
}

func (x *encoder) configure(c *meta.Config) {
	now := max(x.now, 0)
	x.config = c
	x.encoding = log.Encoding{
		Codec:      log.Codec(c.Values[settings.Compression]),
		MaxSize:    c.Values[settings.MaxMessageBytes],
		Now:        x.now,
		Earliest:   max(0, now-c.Values[settings.TimestampBeforeMaxMs]),
		Latest:     now + min(c.Values[settings.TimestampAfterMaxMs], math.MaxInt64-now),
		AppendTime: c.Values[settings.TimestampType] == settings.LogAppendTime,
	}
}

// accept is encode for a batch that is already encoded. The result is not in the encoder's memory.
func (x *encoder) accept(checked log.Checked) (log.Batch, error) {
	batch, err := x.encoding.Accept(checked)
	if i, found := checked.FirstKeyless(); err == nil && found && x.config.Compacts() {
		return nil, errNoKey(i)
	}
	return batch, err
}

func (x *encoder) encode(records []log.Record) error {
	if x.config.Compacts() {
		if err := requireKeys(records); err != nil {
			return err
		}
	}
	if reuse.IsLarge(x.batch) {
		x.batch = reuse.Keep(x.batch, roughSize(records))
	}
	batch, err := x.encoding.Encode(x.batch, records)
	if err == nil {
		x.batch = batch
	}
	return err
}

func requireKeys(records []log.Record) error {
	for i := range records {
		if records[i].Key == nil {
			return errNoKey(i)
		}
	}
	return nil
}

func errNoKey(record int) error {
	return fmt.Errorf("record %d has no key, which every record needs while cleanup.policy has compact: %w", record, fs.ErrInvalid)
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
