package kafkaserver

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// nodeID is that of the only broker, which is also the controller.
const nodeID = 1

// stopTimeout is how long the requests under way have to be answered when the server stops.
const stopTimeout = 2 * time.Second

type server struct {
	dir       *topic.Dir
	opts      Options
	logger    *logqueue.Queue
	clusterID string

	// aborted ends stopTimeout after the server begins to stop.
	aborted context.Context

	connections connections
	memory      *memory
	checking    chan struct{}   // has an element for each batch that is being decompressed
	creating    chanmutex.Mutex // held to add partitions, so that MaxPartitions holds
	producers   *producerTable
	groups      *coordinator
}

// Serve answers Kafka's protocol on l until ctx ends or dir is closed. It then gives the requests under
// way two seconds to be answered, closes the connections, and returns nil. It always closes l. Run one
// Serve on a directory at a time, since each has its own groups and producers.
//
// If other machines can reach l, Serve fails with fs.ErrPermission unless opts has both TLS and
// Authenticate, or InsecureOffLoopback. An option that is not valid is fs.ErrInvalid.
func Serve(ctx context.Context, l net.Listener, dir *topic.Dir, opts Options) error {
	if err := serve(ctx, l, dir, opts); err != nil {
		return fmt.Errorf("serve Kafka's protocol: %w", err)
	}
	return nil
}

func serve(ctx context.Context, l net.Listener, dir *topic.Dir, opts Options) error {
	if l == nil {
		return fmt.Errorf("the listener is nil: %w", fs.ErrInvalid)
	}
	defer l.Close()
	s, err := newServer(dir, opts, l.Addr())
	if err != nil {
		return err
	}
	defer s.close()

	ctx, stop := context.WithCancel(ctx)
	aborted, abort := context.WithCancel(context.Background())
	s.aborted = aborted
	var background, conns sync.WaitGroup
	background.Go(func() { s.producers.maintain(ctx) })
	background.Go(func() {
		select {
		case <-ctx.Done():
		case <-serving.Dir(dir).Done():
			stop()
		}
		_ = l.Close() // Accept fails either way
		pause(aborted, stopTimeout)
		abort()
	})
	err = s.accept(ctx, l, &conns)
	stop()
	conns.Wait()
	abort()
	background.Wait()
	return err
}

// served has as keys the directories that a server is writing.
var served sync.Map

func newServer(dir *topic.Dir, opts Options, listening net.Addr) (*server, error) {
	if dir == nil {
		return nil, fmt.Errorf("the data directory is nil: %w", fs.ErrInvalid)
	}
	if err := opts.check(listening); err != nil {
		return nil, err
	}
	path, err := serving.Dir(dir).Path()
	if err != nil {
		return nil, err
	}
	opts.ReadOnly = opts.ReadOnly || serving.Dir(dir).ReadOnly()
	digest := sha256.Sum256([]byte(path))
	s := &server{
		dir: dir, opts: opts, logger: logqueue.New(opts.Logger), clusterID: base64.RawURLEncoding.EncodeToString(digest[:16]),
		memory: newMemory(opts.MaxMemoryBytes), checking: make(chan struct{}, min(runtime.GOMAXPROCS(0), 4)), creating: chanmutex.New(),
	}
	s.connections.limit, s.groups, s.producers = opts.MaxConnections, newCoordinator(s), newProducerTable(opts.MaxProducers, s.logger)
	if opts.ReadOnly {
		return s, nil
	}
	if _, taken := served.LoadOrStore(dir, nil); taken {
		return nil, fmt.Errorf("%s is already served, and only one server may change it: %w", path, fs.ErrExist)
	}
	return s, nil
}

func (s *server) close() {
	s.groups.close()
	s.producers.close()
	if !s.opts.ReadOnly {
		served.Delete(s.dir)
	}
	s.logger.Drain()
}

func (s *server) accept(ctx context.Context, l net.Listener, conns *sync.WaitGroup) error {
	for {
		socket, err := l.Accept()
		failure, _ := errors.AsType[*net.OpError](err)
		switch {
		case err == nil:
			if c := newConn(ctx, s, socket); s.connections.admit(c) {
				conns.Go(c.run)
			} else {
				c.drop(fmt.Errorf("there are %d connections, which is the limit", s.opts.MaxConnections))
			}
		case ctx.Err() != nil:
			return nil
		case failure != nil && failure.Temporary(): // as when the process is out of descriptors
			s.logger.Warn("a connection could not be accepted", "error", err)
			pause(ctx, 100*time.Millisecond)
		default:
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// partition returns a partition by the name and the number that a client gave.
func (s *server) partition(name string, n int32) (*topic.Topic, *partition.Partition, error) {
	t, err := s.dir.Topic(name)
	if errors.Is(err, topic.ErrName) {
		return nil, nil, topic.ErrNotFound
	} else if err != nil {
		return nil, nil, err
	}
	p, err := t.Partition(int(n))
	return t, p, err
}

// connections counts the open connections.
type connections struct {
	limit int

	mu   sync.Mutex
	open []*conn // oldest first
}

// admit makes room, if it must, by dropping a connection whose client has not shown what it is.
func (all *connections) admit(c *conn) bool {
	admitted, replaced := all.add(c)
	if replaced != nil {
		replaced.drop(errors.New("it made no request or login, and another client needed its place"))
	}
	return admitted
}

func (all *connections) add(c *conn) (admitted bool, replaced *conn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) >= all.limit {
		i := slices.IndexFunc(all.open, func(other *conn) bool { return !other.established.Load() })
		if i < 0 {
			return false, nil
		}
		replaced = all.open[i]
		all.open = slices.Delete(all.open, i, i+1)
	}
	all.open = append(all.open, c)
	return true, replaced
}

func (all *connections) remove(c *conn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.Index(all.open, c); i >= 0 {
		all.open = slices.Delete(all.open, i, i+1)
	}
}
