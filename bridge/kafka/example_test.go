package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

// This forwards the topic "orders" until the program is interrupted, and deletes local
// segments only once Kafka has their records. It needs a broker.
func ExampleForward() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := kgo.NewClient(kgo.SeedBrokers("localhost:9092"))
	check(err)
	defer client.Close()

	opts := kafka.Options{Logger: slog.Default()}
	dir, err := topic.Open("data", topic.Options{
		Defaults: partition.Options{Retention: retention.Consumed(opts.CursorFor("orders"))},
	})
	check(err)
	defer func() { check(dir.Close()) }()
	orders, err := dir.Ensure("orders", topic.Config{})
	check(err)
	go retention.Run(ctx, 0, func(err error) { log.Print(err) }, dir)

	err = kafka.Forward(ctx, client, orders, opts)
	if !errors.Is(err, context.Canceled) {
		log.Print(err) // retrying cannot fix it: a rejected record, say, or refused credentials
	}
}

func ExampleOptions_CursorFor() {
	fmt.Println(kafka.Options{}.CursorFor("orders"))
	fmt.Println(kafka.Options{Topic: "all-orders"}.CursorFor("orders"))
	fmt.Println(kafka.Options{Cursor: "second-cluster"}.CursorFor("orders"))
	// Output:
	// kafka
	// kafka.all-orders
	// second-cluster
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
