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

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// ErrUnavailable is partition.ErrUnavailable.
var ErrUnavailable = errors.New("data unavailable; try again")

// ErrNoStore is the error of every call on a Store that has no tier.Store.
var ErrNoStore = fmt.Errorf("%w with the log's store: it has cold segments, and was opened without Options.Tier (--tier)", ErrUnavailable)

// Store is a tier.Store whose calls cannot hang, and fail with the context's
// error, ErrUnavailable or, for an object that is missing, log.ErrCorrupt.
type Store struct{ Tier tier.Store }

// stall is how long a request may go without progress.
const stall = 2 * time.Minute

var errStalled = fmt.Errorf("no progress for %v", stall)

func (s Store) call(ctx context.Context, request func(ctx context.Context, progress func()) error) error {
	if s.Tier == nil {
		return ErrNoStore
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(stall, func() { cancel(errStalled) })
	defer timer.Stop()
	err := request(watched, func() { timer.Reset(stall) })
	switch {
	case err == nil || errors.Is(err, log.ErrCorrupt):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case watched.Err() != nil:
		err = errStalled
	}
	// Not wrapped: the store's EOF, or its full disk, must not pass for the log's.
	return fmt.Errorf("%w: the cold store: %s", ErrUnavailable, err.Error())
}

type readerAtFunc func(p []byte, at int64) (int, error)

func (f readerAtFunc) ReadAt(p []byte, at int64) (int, error) { return f(p, at) }

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func missing(name string, offset int64) error {
	return &log.CorruptError{Path: name, Offset: offset, Reason: "the store has no such object; check that it is this log's store"}
}

// InconsistentDownload is the error for an object that came with different damage in two downloads.
func InconsistentDownload(name string) error {
	return fmt.Errorf("%w: two downloads of %s from the cold store differ", ErrUnavailable, name)
}

// get hands a range of an object to consume. offset is the first that it holds, or -1.
func (s Store) get(ctx context.Context, name string, offset, at, length int64, consume func(io.Reader) error) error {
	return s.call(ctx, func(ctx context.Context, progress func()) error {
		body, err := s.Tier.Get(ctx, name, at, length)
		if errors.Is(err, fs.ErrNotExist) {
			return missing(name, offset)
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

// readAt fills p, unless the object ends first.
func (s Store) readAt(ctx context.Context, name string, offset int64, p []byte, at int64) (n int, err error) {
	err = s.get(ctx, name, offset, at, int64(len(p)), func(body io.Reader) error {
		for n < len(p) { // not io.ReadFull, to which a short object and a broken transfer are alike
			read, err := body.Read(p[n:])
			if n += read; err == io.EOF {
				break
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	return n, err
}

// put stores data, and reads it back to see that it has a digest.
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
	err = s.get(ctx, name, -1, 0, size+1, func(body io.Reader) error {
		_, err := io.CopyBuffer(digest, body, make([]byte, min(size+1, 256<<10)))
		return err
	})
	if errors.Is(err, log.ErrCorrupt) || err == nil && digest.Sum64() != sum {
		return fmt.Errorf("%w: the cold store did not give back %s as it was put", ErrUnavailable, name)
	}
	return err
}

// Upload stores and verifies an image.
func (s Store) Upload(ctx context.Context, home Prefix, generation uint64, image *segment.Image) (Entry, error) {
	e := Entry{Layout: image.Layout, Owner: home.ID, Generation: generation, Nonce: rand.Uint64()}
	return e, s.put(ctx, e.Name(home.Label), image, e.Bytes(), e.Sum)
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
