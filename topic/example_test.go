package topic_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Records with the same key go to the same partition, in order.
func Example() {
	path, err := os.MkdirTemp("", "data")
	check(err)
	defer func() { check(os.RemoveAll(path)) }()

	dir, err := topic.Open(path, topic.Options{})
	check(err)
	defer func() { check(dir.Close()) }()
	orders, err := dir.Ensure("orders", topic.Config{Partitions: 3})
	check(err)

	results, err := orders.Append(
		topic.Record{Key: []byte("alice"), Value: []byte("placed")},
		topic.Record{Key: []byte("carol"), Value: []byte("placed")},
		topic.Record{Key: []byte("alice"), Value: []byte("paid")},
	)
	check(err)
	for _, r := range results {
		fmt.Println("partition", r.Partition, "offset", r.Offset)
	}
	// Output:
	// partition 0 offset 0
	// partition 2 offset 0
	// partition 0 offset 1
}

// A consumer polls, processes the batch, and then commits it.
func ExampleGroup_Join() {
	orders, remove := temporaryTopic("tea", "coffee")
	defer remove()

	member, err := orders.Group("billing").Join(topic.MemberOptions{})
	check(err)
	defer member.Leave()
	batch, err := member.Poll(context.Background()) // a service would call this in a loop
	check(err)
	for _, r := range batch.Records {
		fmt.Println(r.Offset, string(r.Value))
	}
	check(batch.Commit())

	positions, err := orders.Group("billing").Positions()
	check(err)
	fmt.Println("committed", positions[0].Offset, "lag", positions[0].Lag)
	// Output:
	// 0 tea
	// 1 coffee
	// committed 2 lag 0
}

// Poll does not return an uncommitted batch again. To restart from the committed offset,
// leave the group and join it again.
func ExampleMember_Poll() {
	orders, remove := temporaryTopic("tea", "coffee")
	defer remove()
	pollWithoutCommit := func(m *topic.Member) string {
		batch, err := m.Poll(context.Background())
		check(err)
		return string(batch.Records[0].Value)
	}

	group, opts := orders.Group("billing"), topic.MemberOptions{MaxRecords: 1}
	member, err := group.Join(opts)
	check(err)
	fmt.Println("first poll:", pollWithoutCommit(member))
	fmt.Println("second poll:", pollWithoutCommit(member))
	member.Leave()

	member, err = group.Join(opts)
	check(err)
	defer member.Leave()
	fmt.Println("after joining again:", pollWithoutCommit(member))
	// Output:
	// first poll: tea
	// second poll: coffee
	// after joining again: tea
}

// Growing a topic that has keyed records moves some keys, so it needs MoveKeys.
func ExampleTopic_Grow() {
	orders, remove := temporaryTopic()
	defer remove()
	_, err := orders.Append(topic.Record{Key: []byte("alice"), Value: []byte("placed")})
	check(err)

	_, err = orders.Grow(2, topic.GrowOptions{})
	fmt.Println("refused:", errors.Is(err, topic.ErrKeysMove))
	moved, err := orders.Grow(2, topic.GrowOptions{MoveKeys: true})
	check(err)
	fmt.Printf("%d partitions; %.0f%% of keys moved\n", len(orders.Partitions()), 100*moved)
	// Output:
	// refused: true
	// 2 partitions; 50% of keys moved
}

// Last finds the newest record of a key. Without key.index it scans the key's partition.
func ExampleTopic_Last() {
	orders, remove := aliceAndBob(map[string]string{"key.index": "true"})
	defer remove()

	r, err := orders.Last(context.Background(), []byte("alice"))
	check(err)
	fmt.Println(string(r.Value))
	_, err = orders.Last(context.Background(), []byte("carol"))
	fmt.Println("carol is unknown:", errors.Is(err, topic.ErrNotFound))
	// Output:
	// paid
	// carol is unknown: true
}

func ExampleTopic_RecordsOf() {
	orders, remove := aliceAndBob(map[string]string{"key.index": "true"})
	defer remove()

	for r, err := range orders.RecordsOf(context.Background(), []byte("alice"), partition.Earliest) {
		check(err)
		fmt.Println(r.Offset, string(r.Value))
	}
	// Output:
	// 0 placed
	// 2 paid
}

// An order is shipped only if it has not changed since it was read, and a retry does no harm.
func ExampleTopic_AppendIf() {
	orders, remove := aliceAndBob(map[string]string{"key.index": "true"})
	defer remove()
	ctx, key := context.Background(), []byte("alice")
	last, err := orders.Last(ctx, key)
	check(err)

	for _, request := range []string{"request-1", "request-1", "request-2"} {
		unchanged := topic.Condition{Keys: [][]byte{key}, Since: last.Offset + 1, Token: request}
		offset, duplicate, err := orders.AppendIf(ctx, unchanged, topic.Record{Key: key, Value: []byte("shipped")})
		if errors.Is(err, partition.ErrConflict) {
			fmt.Println(request, "conflicts")
			continue
		}
		check(err)
		fmt.Println(request, "has offset", offset, "duplicate:", duplicate)
	}
	// Output:
	// request-1 has offset 3 duplicate: false
	// request-1 has offset 3 duplicate: true
	// request-2 conflicts
}

// Retain compacts a topic when that is due. Compact does it now.
func ExampleTopic_Compact() {
	orders, remove := aliceAndBob(map[string]string{"cleanup.policy": "compact"})
	defer remove()

	_, err := orders.Compact(context.Background())
	check(err)
	printRecords(orders)
	// Output:
	// 1 bob placed
	// 2 alice paid
}

// The records that stay keep their offsets.
func ExampleTopic_Erase() {
	orders, remove := aliceAndBob(nil)
	defer remove()

	removed, err := orders.Erase(context.Background(), func(r topic.Record) bool { return string(r.Key) == "alice" })
	check(err)
	fmt.Println("erased", removed)
	printRecords(orders)
	// Output:
	// erased 2
	// 1 bob placed
}

// aliceAndBob is temporaryTopic with some settings and three keyed records.
func aliceAndBob(overrides map[string]string) (orders *topic.Topic, remove func()) {
	orders, remove = temporaryTopic()
	check(orders.Alter(overrides))
	_, err := orders.Append(
		topic.Record{Key: []byte("alice"), Value: []byte("placed")},
		topic.Record{Key: []byte("bob"), Value: []byte("placed")},
		topic.Record{Key: []byte("alice"), Value: []byte("paid")},
	)
	check(err)
	return orders, remove
}

func printRecords(t *topic.Topic) {
	for r, err := range t.Partitions()[0].Records(context.Background(), partition.Earliest) {
		check(err)
		fmt.Println(r.Offset, string(r.Key), string(r.Value))
	}
}

// temporaryTopic returns a topic of one partition that holds values, and a function that
// closes and deletes its data directory.
func temporaryTopic(values ...string) (orders *topic.Topic, remove func()) {
	path, err := os.MkdirTemp("", "data")
	check(err)
	dir, err := topic.Open(path, topic.Options{})
	check(err)
	orders, err = dir.Create("orders", topic.Config{})
	check(err)
	for _, v := range values {
		_, err := orders.Append(topic.Record{Value: []byte(v)})
		check(err)
	}
	return orders, func() { check(errors.Join(dir.Close(), os.RemoveAll(path))) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
