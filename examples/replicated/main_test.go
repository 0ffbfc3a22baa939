package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition/partitiontest"
)

// network avoids the in-memory transport's pipeline, which waits on a timer while it holds a
// mutex. The clock of a synctest bubble would never reach that timer.
type network struct{ *raft.InmemTransport }

func (network) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// cluster has its disks and its network in memory.
type cluster struct {
	t        *testing.T
	servers  []raft.Server
	disks    [nodes]*partitiontest.Disk
	networks [nodes]network
	nodes    [nodes]*node
}

func (c *cluster) start(i int) {
	var err error
	c.nodes[i], err = startNode(c.disks[i].Path("raft"), c.servers[i].ID, c.servers, c.networks[i], io.Discard)
	require.NoError(c.t, err)
	for j, other := range c.networks {
		other.Connect(c.servers[i].Address, c.networks[i].InmemTransport)
		c.networks[i].Connect(c.servers[j].Address, other.InmemTransport)
	}
}

func (c *cluster) disconnect(i int) {
	c.networks[i].DisconnectAll()
	for _, other := range c.networks {
		other.Disconnect(c.servers[i].Address)
	}
}

// cutPower stops a node without closing its store.
func (c *cluster) cutPower(i int) {
	require.NoError(c.t, c.nodes[i].raft.Shutdown().Error())
	c.disks[i].PowerCut()
	_ = c.nodes[i].store.Close() // only ends its goroutines
}

func (c *cluster) request(i int, method, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	c.nodes[i].handler().ServeHTTP(w, httptest.NewRequest(method, "/events", strings.NewReader(body)))
	return w
}

// list waits for a leader, and returns it and its events.
func (c *cluster) list() (leader int, events []string) {
	for try := range 1000 {
		if w := c.request(try%nodes, "GET", ""); w.Code == http.StatusOK {
			return try % nodes, strings.Split(w.Body.String(), "\n")
		}
		time.Sleep(time.Second)
	}
	require.FailNow(c.t, "no node became the leader")
	return 0, nil
}

// killWhileAppending kills the leader in the middle of a stream of events, and returns the lines
// of those that it acknowledged.
func (c *cluster) killWhileAppending(leader int) (acknowledged []string) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	for client := range 4 {
		clients.Go(func() {
			for i := range 100 {
				event := fmt.Sprintf("client %d, event %d, to node %d", client, i, leader)
				w := c.request(leader, "POST", event)
				if w.Code != http.StatusOK {
					return
				}
				mu.Lock()
				acknowledged = append(acknowledged, fmt.Sprintf("%s %q", strings.TrimSpace(w.Body.String()), event))
				if len(acknowledged) == 40 {
					c.disconnect(leader)
				}
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	require.GreaterOrEqual(c.t, len(acknowledged), 40)
	c.cutPower(leader)
	return acknowledged
}

func TestKillingTheLeaderLosesNothingAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, servers: members(8080, 9080)}
		for i, server := range c.servers {
			c.disks[i] = partitiontest.NewDisk(t)
			_, c.networks[i].InmemTransport = raft.NewInmemTransport(server.Address)
		}
		for i := range nodes {
			c.start(i)
		}
		leader, _ := c.list()
		synctest.Wait()
		redirect := c.request((leader+1)%nodes, "POST", "event")
		require.Equal(t, http.StatusTemporaryRedirect, redirect.Code)
		require.Equal(t, fmt.Sprintf("http://127.0.0.1:%d/events", 8080+leader), redirect.Header().Get("Location"))

		var acknowledged []string
		for range 3 {
			killed, _ := c.list()
			acknowledged = append(acknowledged, c.killWhileAppending(killed)...)
			_, events := c.list()
			require.Subset(t, events, acknowledged)
			c.start(killed)
			time.Sleep(time.Minute) // for it to catch up
		}

		for i := range nodes {
			c.cutPower(i)
		}
		for i := range nodes {
			c.start(i)
		}
		_, events := c.list()
		require.Subset(t, events, acknowledged)
		for _, n := range c.nodes {
			require.NoError(t, n.close())
		}
	})
}

func TestRunRefusesAnUnknownNode(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), t.TempDir(), 3, members(8080, 9080)), "there is no node 3")
}
