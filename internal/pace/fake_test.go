package pace_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/pace"
)

func TestTheClockIsFakeOnlyInABubble(t *testing.T) {
	require.False(t, pace.FakeClock())
	synctest.Test(t, func(t *testing.T) { require.True(t, pace.FakeClock()) })
}

func TestOnlyAFakeClockStretchesAPoll(t *testing.T) {
	stretched := func() time.Duration { return pace.Stretch(time.Second, time.Now().Add(-128*time.Hour)) }
	require.Equal(t, time.Second, stretched())
	synctest.Test(t, func(t *testing.T) { require.Equal(t, time.Hour, stretched()) })
}

func TestAListenerHearsOfItsDirectoryUntilItStops(t *testing.T) {
	calls := 0
	stop := pace.Listen("a", func() { calls++ })
	pace.Notify("a")
	pace.Notify("b")
	stop()
	pace.Notify("a")
	require.Equal(t, 1, calls)
}
