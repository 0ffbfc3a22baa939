package kafka_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// link is a network that can hold a produce request back, and deliver it at any later time.
// The client gets no response to such a request.
type link struct {
	t    *testing.T
	dial dialFunc

	mu sync.Mutex
	// intercept, if not nil, is called for each produce request, with a function that
	// delivers it. If intercept returns false, the request goes on as usual.
	intercept func(deliver func()) bool
}

func (l *link) setIntercept(intercept func(deliver func()) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.intercept = intercept
}

// holdNext holds the next produce request. The channel gets the function that delivers it.
func (l *link) holdNext() <-chan func() {
	held := make(chan func(), 1)
	l.setIntercept(func(deliver func()) bool {
		l.setIntercept(nil)
		held <- deliver
		return true
	})
	return held
}

func (l *link) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := l.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &linkConn{Conn: conn, link: l, addr: addr}, nil
}

type linkConn struct {
	net.Conn
	link    *link
	addr    string
	stalled bool // a request was held, so no later one on this connection arrives
}

// Write gets one whole request: its size, its key, and the rest.
func (c *linkConn) Write(b []byte) (int, error) {
	c.link.mu.Lock()
	intercept := c.link.intercept
	c.link.mu.Unlock()
	if isProduce := binary.BigEndian.Uint16(b[4:]) == uint16(kmsg.Produce); isProduce && intercept != nil && !c.stalled {
		request := bytes.Clone(b)
		c.stalled = intercept(func() { assert.NoError(c.link.t, c.exchange(request)) })
	}
	if c.stalled {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

// exchange sends a request on a connection of its own, and waits for the response.
func (c *linkConn) exchange(request []byte) error {
	conn, err := c.link.dial(context.Background(), "tcp", c.addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if _, err := conn.Write(request); err != nil {
		return err
	}
	var size int32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	_, err = io.CopyN(io.Discard, conn, int64(size))
	return err
}

// throughLink returns a link to the cluster, and a client that uses it.
func (f fake) throughLink(opts ...kgo.Opt) (*link, *kgo.Client) {
	l := &link{t: f.t, dial: f.client.OptValue(kgo.Dialer).(dialFunc)}
	return l, kafkatest.Client(f.t, f.ListenAddrs()[0], append(opts, kgo.Dialer(l.Dial))...)
}
