package logqueue_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/logqueue"
)

type writerFunc func(line string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func newQueue(level slog.Level, write writerFunc) *logqueue.Queue {
	return logqueue.New(slog.New(slog.NewTextHandler(write, &slog.HandlerOptions{Level: level})))
}

func TestMessagesArriveInOrderDespiteAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		q := newQueue(slog.LevelError, func(line string) {
			_, message, _ := strings.Cut(line, "msg=")
			got = append(got, message)
			panic("broken logger")
		})
		mark := q.Mark()
		q.Error("one", "n", 1)
		q.Warn("below the level")
		q.Error("two")
		q.Await(mark)
		require.Equal(t, []string{"one n=1\n", "two\n"}, got)
	})
}

func TestAStuckHandlerCostsBoundedTimeAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		release, began := make(chan struct{}), time.Now()
		q := newQueue(slog.LevelWarn, func(line string) {
			<-release
			got = append(got, line)
		})
		for range 1500 {
			mark := q.Mark()
			q.Warn("again")
			q.Await(mark)
		}
		require.Equal(t, 200*time.Millisecond, time.Since(began), "only the first call waits")
		q.Drain()
		require.Equal(t, 1200*time.Millisecond, time.Since(began))

		close(release)
		q.Drain()
		require.Len(t, got, 1002)
		require.Contains(t, got[1001], `missed messages" count=499`)
	})
}
