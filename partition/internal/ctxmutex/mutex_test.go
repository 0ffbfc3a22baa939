package ctxmutex_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
)

func TestLockWaitsForUnlockTheContextOrClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed := make(chan struct{})
		m := ctxmutex.New(closed)
		results := make(chan error, 2)
		require.NoError(t, m.Lock(t.Context()))

		ctx, cancel := context.WithCancel(t.Context())
		go func() { results <- m.Lock(ctx) }()
		go func() { results <- m.Lock(t.Context()) }()
		synctest.Wait()
		require.Empty(t, results, "both callers wait")

		cancel()
		require.ErrorIs(t, <-results, context.Canceled)
		synctest.Wait()
		require.Empty(t, results, "a cancelled Lock does not release the mutex")

		m.Unlock()
		require.NoError(t, <-results)

		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, m.Lock(ctx), context.DeadlineExceeded, "the caller that waited now holds the mutex")

		go func() { results <- m.Lock(t.Context()) }()
		close(closed)
		require.ErrorIs(t, <-results, errs.ErrClosed)
	})
}
