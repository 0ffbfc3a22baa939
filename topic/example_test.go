package topic_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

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
