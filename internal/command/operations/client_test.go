package operations

import (
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/topic"
)

func TestAnInterruptedConsumerCommitsWhatItWasSlowToPrint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, err := topic.Open(t.TempDir(), topic.Options{})
		require.NoError(t, err)
		defer func() { require.NoError(t, d.Close()) }()
		tp, err := d.Create("t", topic.Config{})
		require.NoError(t, err)
		_, err = tp.Append(topic.Record{})
		require.NoError(t, err)
		command, service := net.Pipe()
		var answering sync.WaitGroup
		answering.Go(func() { Answer(t.Context(), service, d) })

		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		_, err = Consume.callOver(ctx, command, ConsumeRequest{Topic: "t", Group: "g", Follow: true}, Output[Delivery]{Event: func(Delivery) error {
			interrupt()
			time.Sleep(time.Minute)
			return nil
		}})
		answering.Wait()
		require.ErrorIs(t, err, context.Canceled)
		committed, err := tp.Partitions()[0].Cursor("g")
		require.NoError(t, err)
		require.Equal(t, int64(1), committed)
	})
}
