package kafkaserver

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/errs"
)

const (
	idleTimeout     = 10 * time.Minute // connections.max.idle.ms
	loginTimeout    = 10 * time.Second
	transferTimeout = time.Minute // to send one request, or take one response
	// maxOverlap is how many produce requests of a connection can wait for their syncs.
	maxOverlap = 8
)

// conn is a client's connection. One goroutine reads its requests, and another answers them.
type conn struct {
	*server
	socket net.Conn
	stream net.Conn // the socket, or TLS over it
	in     *bufio.Reader

	ctx    context.Context // ends when no more requests will be read
	cancel context.CancelFunc

	established atomic.Bool // the client has made a request, and has logged in if it must
	dropped     atomic.Bool
	login       loginState // the goroutines take turns: only a request that overlaps no other changes it

	// writingSince is lease.stalledSince for a response, which also holds up the requests behind it.
	writingSince atomic.Int64
}

// request is one request, from its first byte to the last of its response.
type request struct {
	*conn
	lease       lease
	size        int
	correlation int32
	clientID    string
	body        kmsg.Request

	// answer makes the response. It runs once the earlier requests are answered.
	answer func() kmsg.Response
	// answered, if not nil, is closed after that, and no later request starts before.
	answered chan struct{}
	// A handler may set these.
	responseSize int    // about how large the response is, if that may be much
	buffer       []byte // to recycle once the response is encoded
	closeAfter   error  // why the connection ends with this request
}

func newConn(ctx context.Context, s *server, socket net.Conn) *conn {
	c := &conn{server: s, socket: socket, stream: socket}
	if s.opts.TLS != nil {
		c.stream = tls.Server(socket, s.opts.TLS)
	}
	if s.opts.Authenticate == nil {
		c.login = loggedIn
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

// drop closes the connection at once, and logs the first cause.
func (c *conn) drop(cause error) {
	ordinary := cause == nil || errors.Is(cause, io.EOF) || errors.Is(cause, context.Canceled)
	if already := c.dropped.Swap(true); !already && !ordinary {
		c.logger.Warn("a Kafka client's connection was closed", "client", c.socket.RemoteAddr().String(), "error", cause)
	}
	c.cancel()
	_ = c.socket.Close() // nothing more is to be sent
}

func (c *conn) run() {
	defer c.connections.remove(c)
	defer context.AfterFunc(c.aborted, func() { c.drop(nil) })()
	defer context.AfterFunc(c.ctx, func() { _ = c.socket.SetReadDeadline(time.Now()) })()
	if c.opts.TLS != nil || c.opts.Authenticate != nil {
		defer time.AfterFunc(loginTimeout, func() {
			if !c.established.Load() {
				c.drop(errors.New("it did not log in or make a request in time"))
			}
		}).Stop()
	}
	c.in = bufio.NewReader(c.stream)
	requests := make(chan *request, maxOverlap)
	var answering sync.WaitGroup
	answering.Go(func() {
		for r := range requests {
			r.finish()
		}
	})
	err := c.readRequests(requests)
	if c.ctx.Err() != nil {
		err = nil
	}
	c.cancel() // which ends a long poll, or the wait for a group
	close(requests)
	answering.Wait()
	c.drop(err)
}

func (c *conn) readRequests(requests chan<- *request) (err error) {
	defer errs.Recover("reading a request", &err)
	var previous chan struct{}
	for {
		// Looking for the next request notices a client that goes away while it waits for an answer.
		if err := c.setReadTimeout(idleTimeout); err != nil {
			return err
		} else if _, err := c.in.Peek(1); err != nil {
			return err
		}
		if previous != nil {
			<-previous
		}
		r := &request{conn: c, lease: lease{memory: c.memory, conn: c}}
		if err := r.start(); err != nil {
			return err
		}
		last := r.closeAfter
		previous = r.answered
		requests <- r
		if last != nil {
			return last
		}
	}
}

func (c *conn) setReadTimeout(d time.Duration) error {
	return cmp.Or(c.socket.SetReadDeadline(time.Now().Add(d)), c.ctx.Err())
}

// start reads the request, and sets r.answer.
func (r *request) start() (err error) {
	defer func() {
		if r.answer == nil { // also after a panic
			r.lease.set(0)
		}
	}()
	frame, err := r.readFrame()
	if err != nil {
		return err
	}
	if r.login == awaitingBareToken {
		r.answer, r.answered = func() kmsg.Response { return r.acceptBareToken(frame) }, make(chan struct{})
		return nil
	}
	api, err := r.decode(frame)
	if err != nil {
		return err
	}
	if r.login == loggedIn {
		r.established.Store(true)
	}
	if produce, ok := r.body.(*kmsg.ProduceRequest); ok {
		r.answer = r.produce(produce)
		recycle(frame)
		return nil
	}
	r.answer, r.answered = func() kmsg.Response { return api.handle(r) }, make(chan struct{})
	return nil
}

// finish answers the request, unless the connection has been dropped.
func (r *request) finish() {
	defer r.lease.set(0)
	if r.answered != nil {
		defer close(r.answered)
	}
	if r.dropped.Load() {
		return
	}
	if err := cmp.Or(r.respond(), r.closeAfter); err != nil {
		r.drop(err)
	}
}

func (r *request) respond() (err error) {
	defer errs.Recover("answering a request", &err)
	response := r.answer()
	if response == nil {
		return nil
	}
	if r.responseSize > r.lease.size {
		if err := r.lease.resize(r.ctx, r.responseSize); err != nil {
			return err
		}
	}
	frame := r.encode(response)
	defer recycle(frame)
	recycle(r.buffer)
	r.body, r.answer, r.buffer = nil, nil, nil
	r.lease.set(len(frame))
	return r.write(frame)
}

func (r *request) write(frame []byte) error {
	r.writingSince.Store(time.Now().UnixNano())
	defer r.writingSince.Store(0)
	if err := r.socket.SetWriteDeadline(time.Now().Add(transferTimeout)); err != nil {
		return err
	}
	_, err := r.stream.Write(frame)
	return err
}
