package s3_test

import (
	"context"
	"fmt"
	"log"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier/s3"
)

// This log keeps a day on the local disk and a year in a bucket. The region and the
// credentials come from the environment.
func Example() {
	store, err := s3.New("s3://my-bucket/logs", s3.Options{})
	if err != nil {
		log.Fatal(err)
	}
	p, err := partition.Open("data/orders-0", partition.Options{
		Tier:       store,
		Properties: map[string]string{"local.retention.ms": "1d", "retention.ms": "365d"},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Retain does the uploads. A service calls it periodically, with retention.Run.
	if _, err := p.Retain(context.Background()); err != nil {
		log.Print(err) // partition.ErrUnavailable, if the bucket cannot be reached
	}
	if err := p.Close(); err != nil {
		log.Fatal(err)
	}
}

// A server other than Amazon's needs an Endpoint. New sends no request, so it succeeds
// even while the server is down.
func ExampleNew() {
	store, err := s3.New("s3://my-bucket/logs", s3.Options{
		Endpoint:    "http://127.0.0.1:8333",
		Region:      "us-east-1",
		Credentials: s3.Static("access-key-id", "secret-access-key", ""),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store)
	// Output: s3://my-bucket/logs/
}
