package engine

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Close syncs the log, leaves its files as Kafka expects them, and releases the directory's
// lock. If the engine had failed, Close still releases everything, and returns ErrUnknownOutcome.
func (e *Engine) Close() error {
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
	defer resume()
	failure := e.writable()
	if errors.Is(failure, errs.ErrClosed) {
		return failure
	}
	e.current.Update(func(s *snapshot.Snapshot) { s.Closed = true })
	return errors.Join(finish(failure), e.closeFilesLocked(), e.lock.Release())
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

func (e *Engine) closeFilesLocked() error {
	e.tail.intervalSync.stop()
	e.tail.presence.recent.stop()
	e.tail.preallocation.check.stop()
	return errors.Join(snapshot.CloseSegments(e.current.Load().Segments, nil), e.syncer.closeLocked())
}
