package errs_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
)

func TestOpMatchesErrFullOnlyIfARetryCanSucceed(t *testing.T) {
	for name, test := range map[string]struct {
		cause    error
		wantFull bool
	}{
		"full disk":       {syscall.ENOSPC, true},
		"already ErrFull": {errors.Join(errs.ErrFull, syscall.ENOSPC), true},
		"unknown outcome": {errors.Join(log.ErrUnknownOutcome, syscall.ENOSPC), false},
		"failed":          {errors.Join(errs.ErrFailed, syscall.ENOSPC), false},
		"other error":     {syscall.EIO, false},
	} {
		t.Run(name, func(t *testing.T) {
			err := errs.Op("append", "orders-0", test.cause)
			require.ErrorIs(t, err, test.cause)
			require.Regexp(t, "^append orders-0: ", err.Error())
			require.Equal(t, test.wantFull, errors.Is(err, errs.ErrFull))
			require.LessOrEqual(t, strings.Count(err.Error(), errs.ErrFull.Error()), 1)
		})
	}
}

type publicError errs.RangeError

func (e *publicError) Error() string { return (*errs.RangeError)(e).Error() }

func TestExposeAddsThePublicTypeAndKeepsTheMessage(t *testing.T) {
	convert := func(e *errs.RangeError) error { return (*publicError)(e) }
	internal := &errs.RangeError{Offset: 9, StartOffset: 1, EndOffset: 5}
	for _, cause := range []error{internal, fmt.Errorf("read: %w", internal), errors.Join(io.EOF, internal)} {
		err := errs.Expose(cause, convert)
		var public *publicError
		require.ErrorAs(t, err, &public)
		require.Equal(t, publicError(*internal), *public)
		require.EqualError(t, err, cause.Error())
		require.Equal(t, errors.Is(cause, io.EOF), errors.Is(err, io.EOF), "the other causes stay")
	}
	require.Same(t, io.EOF, errs.Expose(io.EOF, convert))
	require.NoError(t, errs.Expose(nil, convert))
}

func TestDetailedErrorsMatchTheirSentinels(t *testing.T) {
	require.ErrorIs(t, &errs.RangeError{}, errs.ErrOutOfRange)
	require.ErrorIs(t, &errs.TruncatedError{}, errs.ErrTruncated)
	require.ErrorIs(t, &errs.ConflictError{}, errs.ErrConflict)
	require.ErrorIs(t, errs.NoCursor("billing"), errs.ErrNotFound)
}
