// Outbox is an HTTP service that acknowledges an order only once it is on the
// disk, and relays each to a webhook at least once, in order, across any crash.
//
//	go run ./examples/outbox -dir /tmp/outbox [-webhook URL]
//	curl -d '2 coffees' http://127.0.0.1:8080/orders/alice
//
// With no webhook it prints the orders. Kill it and start it again: the relay
// resumes after the last order that it delivered.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

const relayGroup = "relay"

func main() {
	dir := flag.String("dir", "", "the data directory")
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve")
	webhook := flag.String("webhook", "", "the URL to post each order to")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir, *listen, *webhook)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path, address, webhook string) (err error) {
	// An order stays until the relay has committed it, however long that takes.
	dir, err := topic.Open(path, topic.Options{Defaults: partition.Options{SegmentAge: time.Hour, Retention: retention.Consumed(relayGroup)}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	orders, err := dir.Ensure("orders", topic.Config{})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())

	work, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{customer}", accept(orders))
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute}
	go func() { stop(server.Serve(listener)) }()
	go retention.Run(work, 0, func(err error) { log.Print(err) }, dir)
	stop(relay(work, orders, webhook))
	err = server.Shutdown(context.WithoutCancel(ctx))
	if ctx.Err() != nil {
		return err
	}
	return errors.Join(context.Cause(work), err)
}

// accept answers 201 once the order would survive a power cut. Concurrent requests share a sync.
func accept(orders *topic.Topic) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		results, err := orders.Append(topic.Record{Key: []byte(r.PathValue("customer")), Value: body})
		if err != nil {
			log.Print(err)
			http.Error(w, "the order is not confirmed; try again", http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintln(w, orderID(results[0].Partition, results[0].Offset))
	}
}

func orderID(partition int, offset int64) string { return fmt.Sprintf("%d-%d", partition, offset) }

// relay commits an order only after delivering it, so a crash repeats at most that one.
func relay(ctx context.Context, orders *topic.Topic, webhook string) error {
	member, err := orders.Group(relayGroup).Join(topic.MemberOptions{MaxRecords: 1})
	if err != nil {
		return err
	}
	defer member.Leave()
	for {
		batch, err := member.Poll(ctx)
		if err != nil {
			return err
		}
		for _, order := range batch.Records {
			id := orderID(batch.Partition, order.Offset)
			for { // retry here, because Poll would not return this order again
				err := deliver(ctx, webhook, id, order)
				if err == nil {
					break
				}
				select {
				case <-ctx.Done():
					return ctx.Err()
				case <-time.After(time.Second):
					log.Printf("trying order %s again, after: %v", id, err)
				}
			}
		}
		if err := batch.Commit(); err != nil {
			return err
		}
	}
}

// deliver sends the order with its ID, so that the receiver can drop a duplicate.
func deliver(ctx context.Context, webhook, id string, order topic.Record) error {
	if webhook == "" {
		_, err := fmt.Printf("order %s from %q: %q\n", id, order.Key, order.Value)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, webhook, bytes.NewReader(order.Value))
	if err != nil {
		return err
	}
	request.Header.Set("Idempotency-Key", id)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered %s", response.Status)
	}
	return nil
}
