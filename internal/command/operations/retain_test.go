package operations

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/retention"
)

func TestRetainContinuesPastARunThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan int)
		wait := startRetention(func() (retention.Result, error) { return retention.Result{Evicted: <-answer}, nil })
		answer <- 3
		result, err := wait()
		require.NoError(t, err)
		require.Equal(t, 3, result.Evicted)
	})
}
