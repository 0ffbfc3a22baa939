package compaction

import (
	"context"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
)

// round compacts the log with as many of the dirty records as one supersededSet covers.
//
// If their keys do not fit in memory, it reads them once for each of several ranges of hashes. The
// dirty segments are still rewritten only once, as the set collects what each reading finds.
func (p *pass) round(ctx context.Context) error {
	start, err := p.firstDirtyKey(ctx)
	if err != nil {
		return err
	}
	keys := newKeyMap(newSupersededSet(start, p.limit), p.MaxMemory)
	for {
		fits, err := p.mapKeys(ctx, keys)
		hashes := keys.hashes
		switch {
		case err != nil:
			return err
		case !fits:
			hashes.width /= 2
		case hashes.isLast():
			return p.finishRound(ctx, keys, 0)
		default:
			if _, err := p.clean(ctx, keys, 0, p.state.Clean); err != nil {
				return err
			}
			hashes.from += hashes.width
			if keys.bytes < p.MaxMemory/8 { // a few large keys had made the range narrow
				hashes.width *= 2
			}
		}
		keys.reset(hashes)
	}
}

// firstDirtyKey returns the offset of the first dirty record that has a key, or else the limit.
func (p *pass) firstDirtyKey(ctx context.Context) (first int64, err error) {
	first = p.limit
	err = p.eachKey(ctx, p.state.Clean, p.limit, func(r *log.Record) bool {
		first = r.Offset
		return false
	})
	return first, err
}

// mapKeys gives keys the dirty records of the round, and reports whether it had room for them all.
func (p *pass) mapKeys(ctx context.Context, keys *keyMap) (fits bool, err error) {
	fits = true
	err = p.eachKey(ctx, keys.superseded.start, keys.superseded.end, func(r *log.Record) bool {
		fits = keys.add(r.Key, r.Offset)
		return fits
	})
	keys.flush()
	return fits, err
}

// clean rewrites the records from one offset up to another, and sums up the tombstones that stay.
func (p *pass) clean(ctx context.Context, keys *keyMap, from, to int64) (meta.Tombstones, error) {
	c := &cleaner{pass: p, keys: keys, end: to, tombstones: meta.NoTombstones}
	err := p.rewrite(ctx, from, to, job{mergeBy: c.expectedSize, begin: c.begin, clean: c.clean, check: c.check})
	return c.tombstones, err
}

// finishRound rewrites the segments from an offset up to the end of the round, and makes that the
// clean offset.
func (p *pass) finishRound(ctx context.Context, keys *keyMap, from int64) error {
	end := keys.superseded.end
	tombstones, err := p.clean(ctx, keys, from, end)
	if err != nil {
		return err
	}
	if err := p.deleteUnusedObjects(ctx); err != nil {
		return err
	}
	p.state.Clean, p.state.Damaged, p.state.Tombstones = end, min(p.state.Damaged, p.firstDamaged), tombstones
	p.saveLocked(p.state)
	return nil
}
