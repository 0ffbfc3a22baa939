package kafkaserver_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/topic"
)

func ExampleServe() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	path, err := os.MkdirTemp("", "seglog")
	check(err)
	defer func() { check(os.RemoveAll(path)) }()
	dir, err := topic.Open(path, topic.Options{})
	check(err)
	defer func() { check(dir.Close()) }()
	orders, err := dir.Ensure("orders", topic.Config{Partitions: 3})
	check(err)

	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- kafkaserver.Serve(ctx, l, dir, kafkaserver.Options{}) }()
	defer func() { stop(); check(<-stopped) }()

	// Any Kafka client can now write to the topic, and the service reads it as before.
	client, err := kgo.NewClient(kgo.SeedBrokers(l.Addr().String()))
	check(err)
	defer client.Close()
	check(client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Key: []byte("order-1"), Value: []byte("paid")}).FirstErr())
	record, err := orders.Last(ctx, []byte("order-1"))
	check(err)
	fmt.Printf("%s\n", record.Value)
	// Output: paid
}
