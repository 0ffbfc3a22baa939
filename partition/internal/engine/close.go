package engine

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Close syncs the log, leaves its files as Kafka expects them, and releases the directory's
// lock. If the engine had failed, Close still releases everything, and returns ErrUnknownOutcome.
func (e *Engine) Close() error {
	e.beginClosing()
	e.commits.drain()
	return e.shutDown(func(failure error) error {
		if failure == nil {
			if err := e.tail.checkPresenceLocked(); err != nil {
				return err
			}
			failure = e.finishLocked()
		}
		if failure != nil {
			return fmt.Errorf("%w: %w", log.ErrUnknownOutcome, failure)
		}
		return nil
	})
}

// Abort releases the files and the directory's lock without writing anything more.
func (e *Engine) Abort() error { return e.shutDown(func(error) error { return nil }) }

// shutDown calls finish once no other call can change the log, with the error that has
// stopped writes, if any has.
func (e *Engine) shutDown(finish func(failure error) error) error {
	defer e.tail.sealing.Wait()
	_, resume := e.pauseAll()
	failure := e.writable()
	if err := e.current.Close(); err != nil {
		resume()
		return err
	}
	err := errors.Join(finish(failure), e.stopLocked())
	resume() // closing a segment may wait for its readers
	return errors.Join(err, e.closeSegments(), e.lock.Release())
}

func (e *Engine) finishLocked() error {
	segments := e.current.Load().Segments
	sealed, active := segments[:len(segments)-1], segments[len(segments)-1]
	if err := active.Trim(); err != nil {
		return err
	}
	if err := e.flushAllLocked(); err != nil {
		return err
	}
	e.syncer.saveIndexes(sealed)
	return e.syncer.mirrorCheckpointLocked()
}

func (e *Engine) flushAllLocked() error {
	return e.syncer.flushLocked(e.tail.takeWorkLocked(syncIndexes))
}

// stopLocked stops the timers, and closes the checkpoint.
func (e *Engine) stopLocked() error {
	e.tail.intervalSync.stop()
	e.tail.presence.recent.stop()
	e.tail.preallocation.check.stop()
	return e.syncer.closeLocked()
}

func (e *Engine) closeSegments() error { return snapshot.CloseSegments(e.current.Load().Segments, nil) }
