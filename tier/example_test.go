package tier_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// Retain uploads a sealed segment and evicts its local copy. Reads still find its records.
func Example() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "tier")
	check(err)
	defer func() { check(os.RemoveAll(root)) }()

	store, err := tier.Dir(filepath.Join(root, "cold"))
	check(err)
	p, err := partition.Open(filepath.Join(root, "orders-0"), partition.Options{
		Tier:       store,
		Properties: map[string]string{"local.retention.bytes": "0"}, // evict each segment once it is uploaded
	})
	check(err)
	defer func() { check(p.Close()) }()

	_, err = p.Append(partition.Record{Value: []byte("tea")})
	check(err)
	check(p.Roll()) // only sealed segments are uploaded
	result, err := p.Retain(ctx)
	check(err)
	fmt.Println("uploaded", result.Uploaded, "evicted", result.Evicted)

	record, err := p.Get(ctx, 0)
	check(err)
	fmt.Println(string(record.Value))
	// Output:
	// uploaded 1 evicted 1
	// tea
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
