package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// mutex is a lock that may be held during I/O. Unlike with a sync.Mutex, Close can wake those who
// wait for it, and the clock of testing/synctest advances meanwhile.
type mutex struct{ chanmutex.Mutex }

func newMutex() mutex { return mutex{chanmutex.New()} }

// with runs work under the lock, or returns partition.ErrClosed if ctx ends first.
func (m mutex) with(ctx context.Context, work func() error) error {
	if err := m.LockContext(ctx); err != nil {
		return partition.ErrClosed
	}
	defer m.Unlock()
	if ctx.Err() != nil {
		return partition.ErrClosed
	}
	return work()
}

// nameLocks has a mutex for each topic name that is in use. Names that could collide share one.
type nameLocks struct {
	mu    sync.Mutex
	locks map[string]*nameLock // by folded name
}

type nameLock struct {
	mutex
	users int // who hold it or wait for it
}

func (l *nameLocks) with(ctx context.Context, name string, work func() error) error {
	lock := l.addUsers(fold(name), 1)
	defer l.addUsers(fold(name), -1)
	return lock.with(ctx, work)
}

func (l *nameLocks) addUsers(key string, n int) mutex {
	l.mu.Lock()
	defer l.mu.Unlock()
	lock := l.locks[key]
	if lock == nil {
		lock = &nameLock{mutex: newMutex()}
		l.locks[key] = lock
	}
	lock.users += n
	if lock.users == 0 {
		delete(l.locks, key)
	}
	return lock.mutex
}

// drain waits for each lock that is held to be released.
func (l *nameLocks) drain() {
	l.mu.Lock()
	keys := slices.Collect(maps.Keys(l.locks))
	l.mu.Unlock()
	for _, key := range keys {
		_ = l.with(context.Background(), key, func() error { return nil })
	}
}

const writerLockName, editLockName = "seglog.writer.lock", "seglog.edit.lock"

// lockWriter takes the writer's lock, which holds even if its file is deleted.
func (c catalog) lockWriter() (vfs.File, error) {
	file, err := c.handle.Lock(writerLockName)
	if err != nil {
		return nil, exposeHeld(err)
	}
	clearFailures(file)
	return file, nil
}

func exposeHeld(err error) error {
	if held, ok := errors.AsType[*vfs.HeldError](err); ok {
		return (*partition.LockedError)(held)
	}
	return err
}

type partitionID struct {
	topic string
	n     int
}

// writerLock is seglog.writer.lock. After the name of its holder, the file has a line for each
// partition that takes no writes: its name, a space, and the cause. The file is already open and
// needs no sync, so this mostly works on a disk that is failing.
type writerLock struct {
	writing mutex
	file    vfs.File

	mu       sync.Mutex
	failures map[partitionID]error
}

func (l *writerLock) failure(id partitionID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures[id]
}

// setFailure stores the result of current, which may be nil. No other setFailure comes between
// the two. A nil writerLock does nothing.
func (l *writerLock) setFailure(id partitionID, current func() error) {
	if l == nil {
		return
	}
	l.mu.Lock()
	old, cause := l.failures[id], current()
	l.failures[id] = cause
	if cause == nil {
		delete(l.failures, id)
	}
	l.mu.Unlock()
	if old != nil || cause != nil {
		_ = l.writing.with(context.Background(), l.write) // if it fails, only this process knows
	}
}

func (l *writerLock) write() error {
	l.mu.Lock()
	failures := maps.Clone(l.failures)
	l.mu.Unlock()
	var text []byte
	for id, cause := range failures {
		text = fmt.Appendf(text, "%s %.400s\n", partitionName(id.topic, id.n), strings.ReplaceAll(cause.Error(), "\n", "; "))
	}
	_, err := l.file.WriteAt(text, vfs.LockTextSize)
	return errors.Join(err, l.file.Truncate(int64(vfs.LockTextSize+len(text))))
}

func (l *writerLock) release() error {
	return l.writing.with(context.Background(), l.file.Close)
}

// clearFailures removes the lines of the writer before.
func clearFailures(lock vfs.File) {
	if size, _ := lock.Size(); size > vfs.LockTextSize {
		_ = lock.Truncate(vfs.LockTextSize) // at worst, readers show failures that are over
	}
}

// editLock is seglog.edit.lock, which keeps other catalogs from changing any .topic file. The
// edits of one catalog share it, so that one topic does not wait for the files of another.
type editLock struct {
	closed <-chan struct{} // ends the wait for another process; may be nil
	naming mutex           // held to use the temporary name of a new .topic file

	mu      mutex
	holders int
	file    vfs.File
}

func (c catalog) withEditLock(work func() error) error {
	const timeout = 10 * time.Second
	l, deadline := c.edits, time.Now().Add(timeout)
	err := l.mu.with(context.Background(), func() (err error) {
		if l.holders == 0 {
			l.file, err = l.lockWithRetry(c.join(editLockName), deadline)
		}
		if err == nil {
			l.holders++
		}
		return err
	})
	if err != nil {
		return err
	}
	defer l.release()
	return work()
}

func (l *editLock) release() {
	_ = l.mu.with(context.Background(), func() error { // the file holds nothing that must last
		l.holders--
		if l.holders > 0 {
			return nil
		}
		return l.file.Close()
	})
}

func (l *editLock) lockWithRetry(path vfs.Path, deadline time.Time) (vfs.File, error) {
	const pause = 2 * time.Millisecond // other processes hold the lock only briefly
	for {
		file, err := path.Lock()
		if !errors.Is(err, partition.ErrLocked) || time.Now().After(deadline) {
			return file, exposeHeld(err)
		}
		select {
		case <-time.After(pause):
		case <-l.closed:
			return nil, partition.ErrClosed
		}
	}
}
