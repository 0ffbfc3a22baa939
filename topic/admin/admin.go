// Package admin lets the seglog command change a data directory while a service has it open:
//
//	go admin.Serve(ctx, dir)
//
// The commands that need the writer's lock then work beside the service, with the same flags,
// output and errors: topics create, alter and delete, produce, consume --group, groups reset and
// delete, retain, compact and erase. The service does the work, so its own partitioner, retention
// policy and store apply.
//
// The package links no module that topic does not. It has no locks of its own.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/internal/command/socket"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Serve answers the command on the Unix socket seglog.sock in the data directory, until ctx ends or
// dir is closed. It then interrupts the commands that are running, waits for them, removes the
// socket, and returns nil.
//
// The socket has the directory's owner and group where the process may set those, and only those who
// may write the directory can connect. A socket that a killed service left is replaced. Serve fails
// with partition.ErrReadOnly if dir is read-only, and with fs.ErrExist if it is already served.
// It needs a real directory, so it cannot run on a partitiontest.Disk.
func Serve(ctx context.Context, dir *topic.Dir) error {
	l, err := listen(dir)
	if err != nil {
		return fmt.Errorf("serve the admin socket: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		select {
		case <-ctx.Done():
		case <-serving.Dir(dir).Done():
			cancel()
		}
		_ = l.Close() // Accept fails either way
	})
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			running.Go(func() { operations.Answer(ctx, conn, dir) })
		case errors.Is(err, net.ErrClosed):
			return nil
		default: // the process is out of descriptors or memory for now
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func listen(dir *topic.Dir) (net.Listener, error) {
	if dir == nil {
		return nil, errors.New("the data directory is nil")
	}
	path, err := serving.Dir(dir).Path()
	if err != nil {
		return nil, err
	} else if serving.Dir(dir).ReadOnly() {
		return nil, partition.ErrReadOnly
	}
	select {
	case <-serving.Dir(dir).Done(): // so the directory may have another writer
		return nil, partition.ErrClosed
	default:
		return socket.Listen(path)
	}
}
