package partition

import (
	"errors"
	"fmt"
)

// Close syncs the log, leaves its files as Kafka expects them, and releases the
// directory. Calls under way finish or get ErrClosed, as do all later ones.
//
// If the partition had failed, Close still releases everything, and returns
// ErrUnknownOutcome.
func (p *Partition) Close() error {
	defer p.syncer.background.Wait()
	defer p.cold.source.Close()
	defer p.lockAll()()
	state := p.writable()
	if errors.Is(state, ErrClosed) {
		return p.opError("close", state)
	}
	p.updateViewLocked(func(v *view) { v.closed = true })
	if p.opts.ReadOnly {
		p.tail.timer.Stop()
		return p.opError("close", closeSegments(p.view.Load().segments, nil))
	}
	if state == nil {
		state = p.finishLocked()
	}
	if state != nil {
		state = fmt.Errorf("%w: %w", ErrUnknownOutcome, state)
	}
	return p.opError("close", errors.Join(state, p.release(p.lock.release)))
}

// lockAll stops every change to the partition. Reads go on.
func (p *Partition) lockAll() (unlock func()) {
	p.upkeep.mu.Lock()
	p.settings.mu.Lock()
	p.cursors.mu.Lock()
	p.syncer.mu.Lock()
	p.tail.mu.Lock()
	return func() {
		p.tail.mu.Unlock()
		p.syncer.mu.Unlock()
		p.cursors.mu.Unlock()
		p.settings.mu.Unlock()
		p.upkeep.mu.Unlock()
	}
}

func (p *Partition) finishLocked() error {
	if err := p.tail.active.Trim(); err != nil {
		return err
	}
	if err := p.flushLocked(p.takeWorkLocked(syncIndexes)); err != nil {
		return err
	}
	segments := p.view.Load().segments
	p.save(segments[:len(segments)-1])
	return p.syncer.file.mirror()
}

// release closes all that a writer holds, and last its lock.
func (p *Partition) release(unlock func() error) error {
	p.tail.timer.Stop()
	p.syncer.timer.Stop()
	err := closeSegments(p.view.Load().segments, nil)
	if p.syncer.file.slots != nil {
		err = errors.Join(err, p.syncer.file.slots.Close())
	}
	return errors.Join(err, p.syncer.dir.Close(), unlock())
}
