package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitsGrowOnlyUnderAFakeClock(t *testing.T) {
	const interval, steadyPolls = time.Minute, 100
	synctest.Test(t, func(t *testing.T) {
		p := New(interval, steadyPolls*interval)
		for range steadyPolls {
			require.Equal(t, interval, p.Next())
		}
		for range 1000 {
			p.Next()
		}
		require.Equal(t, maxWait, p.Next())
	})

	p := New(interval, steadyPolls*interval)
	for range 2 * steadyPolls {
		require.Equal(t, interval, p.Next())
	}
}
