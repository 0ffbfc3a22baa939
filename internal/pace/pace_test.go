package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitsGrowOnlyWhileTheyTakeNoRealTime(t *testing.T) {
	const interval, steadyPolls = time.Minute, 100
	p := New(interval, steadyPolls*interval)
	for range steadyPolls {
		require.Equal(t, interval, p.Next())
	}
	for range 1000 {
		p.Next()
	}
	require.Equal(t, maxWait, p.Next())

	for range 2 * steadyPolls {
		p.last -= interval // as if the wait had been real
		require.Equal(t, interval, p.Next())
	}
}
