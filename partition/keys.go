package partition

import (
	"context"
	"errors"
	"iter"

	"github.com/seglog/seglog/partition/internal/keyindex"
)

// Last returns the newest record with a key, which may be a tombstone, or ErrNotFound. The record
// belongs to the caller. Two keys are the same only if their bytes are. An empty key is a key, and a
// nil one is fs.ErrInvalid.
//
// Without Options.KeyIndex, Last scans the log from its end.
func (p *Partition) Last(ctx context.Context, key []byte) (Record, error) {
	record, err := p.keys.Last(ctx, key)
	if errors.Is(err, keyindex.ErrNoRecord) {
		return record, p.errNoRecord
	}
	return record, p.readError(ctx, err)
}

// RecordsOf is Records that yields only the records with a key, which is as for Last. The key must
// not change until the loop ends. If the log is compacted meanwhile, RecordsOf goes on to the log's
// new end, so that it cannot miss the key's newest record.
//
// Without Options.KeyIndex, RecordsOf scans the log.
func (p *Partition) RecordsOf(ctx context.Context, key []byte, from int64) iter.Seq2[Record, error] {
	return p.keys.RecordsOf(ctx, p.latest(), key, from, func(err error) error { return p.readError(ctx, err) })
}

// Condition says when AppendIf writes. The zero value always holds.
type Condition struct {
	// Keys must have no record at or after Since, or the append is ErrConflict: see KeyConflictError.
	// They need not be the keys of the records that are appended. A tombstone counts as a record,
	// and a record that has left the log does not. A nil key is fs.ErrInvalid.
	Keys [][]byte
	// Since is usually one past the last record that the caller has read. 0, or Earliest, demands that
	// the keys are new. Any other negative offset, or one past the end of the log, is ErrOutOfRange.
	// Only Keys are checked, and not the records' own keys: with no Keys, nothing conflicts.
	Since int64
	// Token, unless it is empty, names the append: if a record in the log has this token, nothing
	// is written. It is stored as the header seglog.token of the first record, and is remembered for
	// as long as that record stays: after retention, compaction or Erase has removed it, a retry is
	// applied again. On a compacted log, min.compaction.lag.ms is how long a retry is safe.
	//
	// A token names one append, not one request: a second append with it is a duplicate even if its
	// keys differ. One of more than 1,024 bytes, or one with no records, is fs.ErrInvalid.
	Token string
}

// AppendIf is AppendContext, but only if a condition holds. The condition is tested in the order of
// the log, so also against appends that are not yet durable. Concurrent calls share one sync.
//
// The token is tested first. If the log has it, AppendIf returns the offset of the original with
// duplicate set, once that is as durable as an append would be. So after a timeout, a kill or
// ErrUnknownOutcome, it is safe to make the same call again. The records are not compared.
//
// With no records, AppendIf only tests the keys, and returns EndOffset. A seglog.token header that
// a record already has, as one from Last may, is not stored; the other appends store it, so that a
// copy of a log keeps its tokens. Without Options.KeyIndex, the error is ErrSetting.
func (p *Partition) AppendIf(ctx context.Context, c Condition, records ...Record) (first int64, duplicate bool, err error) {
	if p.engine == nil {
		return 0, false, p.appendError(p.errNoEngine())
	}
	if c.Since == Earliest {
		c.Since = 0
	}
	first, duplicate, err = p.keys.AppendIf(ctx, keyindex.Condition(c), records)
	return first, duplicate, p.appendError(err)
}
