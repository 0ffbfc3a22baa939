package partition_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// openTemp opens a partition in a new directory, which done removes.
func openTemp(opts partition.Options) (p *partition.Partition, done func()) {
	dir := must(os.MkdirTemp("", "seglog"))
	p = must(partition.Open(dir, opts))
	return p, func() { check(errors.Join(p.Close(), os.RemoveAll(dir))) }
}

func Example() {
	p, done := openTemp(partition.Options{})
	defer done()

	// One batch: after any crash, both records are there or neither is.
	must(p.Append(
		partition.Record{Key: []byte("order-1"), Value: []byte("placed")},
		partition.Record{Key: []byte("order-1"), Value: []byte("paid")},
	))
	for record, err := range p.Records(context.Background(), partition.Earliest) {
		check(err)
		fmt.Printf("%d %s %s\n", record.Offset, record.Key, record.Value)
	}
	// Output:
	// 0 order-1 placed
	// 1 order-1 paid
}

func ExamplePartition_AppendAt() {
	p, done := openTemp(partition.Options{})
	defer done()

	seen := p.EndOffset()
	check(p.AppendAt(seen, partition.Record{Value: []byte("withdraw 70")}))
	err := p.AppendAt(seen, partition.Record{Value: []byte("withdraw 50")})
	if conflict, ok := errors.AsType[*partition.ConflictError](err); ok {
		fmt.Println("read up to offset", conflict.Next, "and decide again")
	}
	// Output: read up to offset 1 and decide again
}

func ExamplePartition_Follow() {
	p, done := openTemp(partition.Options{})
	defer done()

	records := p.Follow(context.Background(), partition.Latest)
	go func() { must(p.Append(partition.Record{Value: []byte("news")})) }()
	for record, err := range records {
		check(err)
		fmt.Printf("%s\n", record.Value)
		break
	}
	// Output: news
}

// A consumer that resumes where it left off, and sees each record at least once.
func ExampleReader() {
	p, done := openTemp(partition.Options{})
	defer done()
	must(p.Append(make([]partition.Record, 5)...))

	from, err := p.Cursor("billing")
	if errors.Is(err, partition.ErrNotFound) {
		from, err = partition.Earliest, nil
	}
	check(err)
	reader := must(p.NewReader(from, partition.ReaderOptions{MaxRecords: 3, ReuseBuffers: true}))
	for {
		records, err := reader.Read(context.Background())
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		fmt.Println(len(records), "records from offset", records[0].Offset)
		check(reader.Commit("billing"))
	}
	// Output:
	// 3 records from offset 0
	// 2 records from offset 3
}

func ExamplePartition_Retain() {
	p, done := openTemp(partition.Options{Retention: retention.Any(retention.Consumed(), retention.MaxBytes(10<<30))})
	defer done()
	must(p.Append(make([]partition.Record, 3)...))
	check(p.Roll())
	check(p.CommitCursor("billing", 3))

	for _, drop := range must(p.Retain(context.Background())).Dropped {
		fmt.Println("dropped offsets", drop.BaseOffset, "to", drop.NextOffset-1, "by", drop.Reason)
	}
	// Output: dropped offsets 0 to 2 by offset
}
