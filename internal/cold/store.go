package cold

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// ErrNoStore is the error of every call on a Store that has no tier.Store.
var ErrNoStore = fmt.Errorf("%w with the log's store: it has cold segments, and was opened without Options.Tier (--tier)", errs.ErrUnavailable)

// Store is a tier.Store whose calls cannot hang, and fail with the context's
// error, ErrUnavailable or, for an object that is missing, log.ErrCorrupt.
type Store struct{ Tier tier.Store }

// stallTimeout is how long a request may go without progress.
const stallTimeout = 2 * time.Minute

var errStalled = fmt.Errorf("no progress for %v", stallTimeout)

func (s Store) call(ctx context.Context, request func(ctx context.Context, progress func()) error) error {
	if s.Tier == nil {
		return ErrNoStore
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer timer.Stop()
	err := func() (err error) {
		defer errs.Recover("a request", &err)
		return request(watched, func() { timer.Reset(stallTimeout) })
	}()
	switch {
	case err == nil || errors.Is(err, log.ErrCorrupt):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case watched.Err() != nil:
		err = errStalled
	case errors.Is(err, vfs.ErrReplaced): // which pauses eviction
		return fmt.Errorf("%w: the cold store: %w", errs.ErrUnavailable, err)
	}
	// Not wrapped: the store's EOF, or its full disk, must not be mistaken for the log's.
	return fmt.Errorf("%w: the cold store: %s", errs.ErrUnavailable, err.Error())
}

type readerAtFunc func(p []byte, at int64) (int, error)

func (f readerAtFunc) ReadAt(p []byte, at int64) (int, error) { return f(p, at) }

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func errMissing(name string, offset int64) error {
	return &log.CorruptError{Path: name, Offset: offset, Reason: "the store has no such object; check that it is this log's store"}
}

// DownloadTwice calls download, and again if the result is damaged, since the damage may
// have been done in transit. Damage counts only if both results have the same. If they
// are damaged differently, the error is ErrUnavailable.
func DownloadTwice[T any](name string, download func(again bool) (result T, damaged bool, err error), same func(a, b T) bool) (T, error) {
	first, damaged, err := download(false)
	if !damaged {
		return first, err
	}
	second, damaged, err := download(true)
	if damaged && !same(first, second) {
		err = fmt.Errorf("%w: two downloads of %s from the cold store differ", errs.ErrUnavailable, name)
	}
	return second, err
}

// Get passes length bytes of an object, from byte at, to consume. offset is only for the
// error that a missing object gets: the first log offset in the object, or -1.
func (s Store) Get(ctx context.Context, name string, offset, at, length int64, consume func(io.Reader) error) error {
	return s.call(ctx, func(ctx context.Context, progress func()) error {
		body, err := s.Tier.Get(ctx, name, at, length)
		if errors.Is(err, fs.ErrNotExist) {
			return errMissing(name, offset)
		} else if err != nil {
			return err
		}
		defer body.Close()
		return consume(readerFunc(func(p []byte) (int, error) {
			progress()
			return body.Read(p)
		}))
	})
}

// ReadAt fills p from byte at of an object, unless the object ends first. offset is as for Get.
func (s Store) ReadAt(ctx context.Context, name string, offset int64, p []byte, at int64) (n int, err error) {
	err = s.Get(ctx, name, offset, at, int64(len(p)), func(body io.Reader) error {
		for n < len(p) { // not io.ReadFull, which cannot tell a short object from a broken transfer
			read, err := body.Read(p[n:])
			n += read
			if err == io.EOF {
				break
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	return n, err
}

// put stores data, and reads it back to check that its digest is sum.
func (s Store) put(ctx context.Context, name string, data io.ReaderAt, size int64, sum uint64) error {
	err := s.call(ctx, func(ctx context.Context, progress func()) error {
		return s.Tier.Put(ctx, name, readerAtFunc(func(p []byte, at int64) (int, error) {
			progress()
			return data.ReadAt(p, at)
		}), size)
	})
	if err != nil {
		return err
	}
	digest := xxhash.New()
	err = s.Get(ctx, name, -1, 0, size+1, func(body io.Reader) error {
		_, err := io.CopyBuffer(digest, body, make([]byte, min(size+1, 256<<10)))
		return err
	})
	differs := err == nil && digest.Sum64() != sum
	if differs || errors.Is(err, log.ErrCorrupt) {
		return fmt.Errorf("%w: the cold store did not return %s as it was put", errs.ErrUnavailable, name)
	}
	return err
}

// Upload stores and verifies an image. See Entry.WasDamaged for damaged.
func (s Store) Upload(ctx context.Context, prefix Prefix, epoch uint64, image *segment.Image, damaged bool) (Entry, error) {
	e := Entry{Layout: image.Layout, Owner: prefix.ID, Epoch: epoch, Nonce: rand.Uint64() | 1<<63}
	if damaged {
		e.Nonce = uint64(rand.Uint32())
	}
	return e, s.put(ctx, e.Name(prefix.Label), image, e.Bytes(), e.Sum)
}

// List returns the objects whose names start with prefix.
func (s Store) List(ctx context.Context, prefix string) (objects []tier.Object, err error) {
	err = s.call(ctx, func(ctx context.Context, progress func()) error {
		for o, err := range s.Tier.List(ctx, prefix) {
			if err != nil {
				return err
			}
			objects = append(objects, o)
			progress()
		}
		return ctx.Err()
	})
	return objects, err
}

// Delete removes an object.
func (s Store) Delete(ctx context.Context, name string) error {
	return s.call(ctx, func(ctx context.Context, _ func()) error { return s.Tier.Delete(ctx, name) })
}
