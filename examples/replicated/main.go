// Replicated is an event log on three nodes. It acknowledges an event only once two of them have
// it on disk, so any one can be killed or lose power, and the others go on with every such event.
//
//	go build ./examples/replicated
//	for n in 0 1 2; do ./replicated -dir /tmp/replicated/$n -node $n & done
//	curl -L -d 'order 1 paid' http://127.0.0.1:8080/events
//	curl -L http://127.0.0.1:8081/events
//
// Node n serves HTTP on port 8080+n and Raft on port 9080+n, and redirects to the leader. Kill the
// leader, and in a few seconds another node has taken over. A POST that fails may still have been
// stored, so a client that repeats one should put an id in the event.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
)

const nodes = 3

func main() {
	dir := flag.String("dir", "", "this node's data directory")
	self := flag.Int("node", 0, "this node's number: 0, 1 or 2")
	httpPort := flag.Int("http-port", 8080, "the HTTP port of node 0")
	raftPort := flag.Int("raft-port", 9080, "the Raft port of node 0")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir, *self, members(*httpPort, *raftPort))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// members lists the nodes. A node's ID is its HTTP address, so that the others can redirect to it.
func members(httpPort, raftPort int) (servers []raft.Server) {
	for n := range nodes {
		servers = append(servers, raft.Server{
			ID:      raft.ServerID(fmt.Sprint("127.0.0.1:", httpPort+n)),
			Address: raft.ServerAddress(fmt.Sprint("127.0.0.1:", raftPort+n)),
		})
	}
	return servers
}

func run(ctx context.Context, dir string, self int, servers []raft.Server) (err error) {
	if self < 0 || self >= len(servers) {
		return fmt.Errorf("there is no node %d: use 0 to %d", self, len(servers)-1)
	}
	transport, err := raft.NewTCPTransport(string(servers[self].Address), nil, nodes, 10*time.Second, os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, transport.Close()) }()
	n, err := startNode(dir, servers[self].ID, servers, transport, os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.close()) }()

	server := &http.Server{Addr: string(servers[self].ID), Handler: n.handler(), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
