package keyindex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
)

const maxTokenSize = 1024

// Condition is partition.Condition.
type Condition struct {
	Keys  [][]byte
	Since int64
	Token string
}

// AppendIf is partition.AppendIf, for a log that is writable.
//
//  1. A guard starts to note where the condition's keys and token are written.
//  2. A look-up tests the condition against the records that readers see, under no lock.
//  3. The engine writes the batch, unless the guard has noted an offset that the look-up did not
//     cover. Readers see that record by the time the engine says so, and the steps start again.
func (ix *Index) AppendIf(ctx context.Context, c Condition, records []log.Record) (first int64, duplicate bool, err error) {
	if err := ix.checkArguments(c, records); err != nil {
		return 0, false, err
	}
	if c.Token != "" || slices.ContainsFunc(records, hasTokenHeader) {
		records = append(make([]log.Record, 0, 1), records...) // a copy, which for one record is on the stack
		for i := range records {
			if hasTokenHeader(records[i]) {
				records[i].Headers = slices.DeleteFunc(slices.Clone(records[i].Headers), isTokenHeader)
			}
		}
	}
	if c.Token != "" {
		records[0].Headers = append(slices.Clip(records[0].Headers), log.Header{Key: engine.TokenHeader, Value: []byte(c.Token)})
	}
	for {
		first, duplicate, err = ix.tryAppend(ctx, c, records)
		if !errors.Is(err, engine.ErrLookAgain) && !errors.Is(err, errChanged) {
			return first, duplicate, err
		}
	}
}

func isTokenHeader(h log.Header) bool { return h.Key == engine.TokenHeader }

func hasTokenHeader(r log.Record) bool { return slices.ContainsFunc(r.Headers, isTokenHeader) }

func (ix *Index) checkArguments(c Condition, records []log.Record) error {
	switch {
	case !ix.isOn():
		return &settings.Error{Name: "key.index", Value: "false", Reason: "AppendIf needs the key index; set Options.KeyIndex, or key.index to true"}
	case slices.ContainsFunc(c.Keys, func(key []byte) bool { return key == nil }):
		return errNilKey
	case len(c.Token) > maxTokenSize:
		return fmt.Errorf("the token has %d bytes, and the most is %d: %w", len(c.Token), maxTokenSize, fs.ErrInvalid)
	case c.Token != "" && len(records) == 0:
		return fmt.Errorf("a token is stored in a record, and there is none: %w", fs.ErrInvalid)
	}
	return nil
}

func (ix *Index) tryAppend(ctx context.Context, c Condition, records []log.Record) (first int64, duplicate bool, err error) {
	guard, err := ix.engine.NewGuard(c.Keys, c.Token)
	if err != nil {
		return 0, false, err
	}
	defer guard.Release()
	v := ix.judgeUntil(ctx, c)
	switch {
	case v.err != nil:
		return 0, false, v.err
	case v.duplicate:
		return v.original, true, nil
	case len(records) == 0:
		return v.covered.End, false, nil
	}
	first, err = ix.engine.AppendGuarded(ctx, guard, v.covered, records)
	return first, false, err
}

// verdict is what the records that readers see say of a condition.
type verdict struct {
	covered   engine.Covered
	duplicate bool
	original  int64 // the offset of the record with the token
	err       error
}

// judgeUntil is judge that returns when ctx ends, even if a read of the log hangs.
func (ix *Index) judgeUntil(ctx context.Context, c Condition) verdict {
	if ctx.Done() == nil {
		return ix.judge(ctx, c, false)
	}
	if v := ix.judge(ctx, c, true); !errors.Is(v.err, errMustRead) { // as when the condition holds
		return v
	}
	return ix.judgeInBackground(ctx, c)
}

func (ix *Index) judgeInBackground(ctx context.Context, c Condition) verdict {
	// The caller may reuse the keys once this returns. Sharing nothing also lets c stay on its stack.
	own := Condition{Keys: make([][]byte, len(c.Keys)), Since: c.Since, Token: strings.Clone(c.Token)}
	for i, key := range c.Keys {
		own.Keys[i] = append([]byte{}, key...)
	}
	result := make(chan verdict, 1)
	go func() { result <- ix.judge(ctx, own, false) }()
	select {
	case v := <-result:
		return v
	case <-ctx.Done():
		return verdict{err: ctx.Err()}
	}
}

func (ix *Index) judge(ctx context.Context, c Condition, memoryOnly bool) (v verdict) {
	l, err := ix.begin(ctx, memoryOnly)
	if err != nil {
		return verdict{err: err}
	}
	v.covered = engine.Covered{Epoch: l.snapshot.Epoch, End: l.end}
	if c.Token != "" {
		var record log.Record
		record, v.duplicate, err = l.newest(ctx, term{bytes: []byte(c.Token), isToken: true}, 0)
		v.original = record.Offset
	}
	var refusal error
	if err == nil && !v.duplicate {
		refusal, err = l.testKeys(ctx, c)
	}
	if v.err = l.settle(err); v.err == nil {
		v.err = refusal
	}
	return v
}

// testKeys returns why the keys of c refuse an append, or nil.
func (l *lookup) testKeys(ctx context.Context, c Condition) (refusal, err error) {
	if c.Since < 0 || c.Since > l.end {
		return l.snapshot.OutOfRange(c.Since), nil
	}
	for _, key := range c.Keys {
		record, found, err := l.newest(ctx, term{bytes: key}, c.Since)
		if err != nil {
			return nil, err
		} else if found {
			return &errs.KeyConflictError{Key: record.Key, Offset: record.Offset, Since: c.Since}, nil
		}
	}
	return nil, nil
}
