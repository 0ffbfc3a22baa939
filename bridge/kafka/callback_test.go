package kafka_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/partition"
)

// hook calls a function whenever it is used as a log's writer or as a compressor.
type hook func()

func (h hook) Write(b []byte) (int, error) {
	h()
	return len(b), nil
}

func (h hook) Compress(_ *bytes.Buffer, src []byte, _ ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	h()
	return src, kgo.CodecNone
}

func TestAPanicInTheCallersCodeIsAnErrorAndSkipsNothing(t *testing.T) {
	for failure, fail := range map[string]hook{"in the callback": func() { panic("in the callback") }, "Goexit": runtime.Goexit} {
		for name, c := range map[string]struct {
			opts   kafka.Options
			client []kgo.Opt
			cursor int64
		}{
			"SetAside":   {opts: kafka.Options{SetAside: func(*kafka.RejectedError) error { fail(); return nil }}, cursor: 37},
			"OnMissed":   {opts: kafka.Options{OnMissed: func(int, partition.Range) { fail() }}},
			"Logger":     {opts: kafka.Options{Logger: slog.New(slog.NewTextHandler(fail, nil))}},
			"compressor": {client: []kgo.Opt{kgo.WithCompressor(fail)}},
		} {
			t.Run(name+" "+failure, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := newFake(t, 1, c.client...)
					f.failProduce(kerr.NotEnoughReplicas, 1)
					f.refuse(kerr.InvalidRecord)
					p, _ := poisoned(t)
					require.NoError(t, p.CommitCursor(kafka.DefaultCursor, 0))
					if c.opts.OnMissed != nil {
						require.NoError(t, p.DeleteBefore(10))
					}
					require.ErrorContains(t, drain(t, f.client, p, c.opts), failure)
					require.Equal(t, c.cursor, cursor(t, p))
				})
			})
		}
	}
}

func TestABlockedCallbackStopsOnlyThePartitionsThatNeedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 3)
		f.refuse(kerr.InvalidRecord)
		dir, orders := openTopic(t, t.TempDir(), 3)
		all := orders.Partitions()
		appendValue(t, all[0], "poison")
		appendValue(t, all[1], "poison")
		calls, release, done := 0, make(chan struct{}), make(chan error)
		go func() {
			done <- kafka.Forward(t.Context(), f.client, orders, kafka.Options{SetAside: func(*kafka.RejectedError) error {
				calls++
				<-release
				return nil
			}})
		}()
		time.Sleep(time.Minute)
		fill(t, all[2], 10)
		time.Sleep(time.Minute)
		require.EqualValues(t, 10, cursor(t, all[2]))

		require.NoError(t, dir.Close())
		time.Sleep(time.Minute)
		close(release)
		require.ErrorIs(t, <-done, partition.ErrClosed)
		require.Equal(t, 1, calls, "the partition that waited for its turn gave up")
	})
}

func TestManyPartitionsShareTheMetadataAndTheWarnings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions = 40
		f := newFake(t, partitions, kgo.RetryBackoffFn(func(int) time.Duration { return time.Second }))
		_, orders := openTopic(t, t.TempDir(), partitions)
		for _, p := range orders.Partitions() {
			appendValue(t, p, "v")
		}
		outage, metadata := f.failProduce(kerr.NotEnoughReplicas, -1), f.count(kmsg.Metadata)
		time.AfterFunc(10*time.Second, outage.Remove)
		var logged bytes.Buffer
		require.NoError(t, kafka.Forward(t.Context(), f.client, orders, kafka.Options{StopAtEnd: true, Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
		require.Less(t, metadata(), partitions)
		require.Equal(t, 2, strings.Count(logged.String(), "\n"), logged.String())
	})
}

func TestAnIdlePartitionCommitsPromptlyAgainAndNoticesATruncation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		stop := start(t, f.client, p, kafka.Options{})
		for i := range 3 {
			time.Sleep(70 * time.Second)
			appendValue(t, p, fmt.Sprint(i))
			time.Sleep(time.Second)
			require.EqualValues(t, i+1, cursor(t, p))
		}
		time.Sleep(70 * time.Second)
		require.NoError(t, p.TruncateFrom(2))
		appendValue(t, p, "new")
		time.Sleep(time.Second)
		require.Equal(t, context.Canceled, stop())
		require.Equal(t, []string{"0", "1", "2", "new"}, values(f.records(0)))
	})
}
