// Package kafka forwards a local log to a Kafka cluster. While the cluster is
// unreachable, the records wait in the log.
//
//	client, err := kgo.NewClient(kgo.SeedBrokers("kafka:9092"))
//	...
//	err = kafka.Forward(ctx, client, orders, kafka.Options{})
//
// The client supplies the brokers, TLS and SASL. Of its producer options, these apply:
// ProducerBatchCompression or WithCompressor, ProducerBatchMaxBytes,
// ProduceRequestTimeout, DisableIdempotentWrite and AllowAutoTopicCreation.
// RetryBackoffFn sets the delay between retries, whose number has no limit.
//
// # Invariants
//
//  1. Keys, values, headers and timestamps are preserved.
//  2. Delivery is at least once. A partition's cursor passes a record only after every
//     in-sync replica has the record, or Options.SetAside or Options.OnMissed has been
//     told of it. A new call sends again what the cursor had not passed.
//  3. The records that go from one local partition to one Kafka partition arrive in
//     order. Only one request between the two is awaited at a time, and Kafka drops one
//     that arrives late: by its sequence number, or by its epoch if an earlier call sent
//     it. Options.Logger is warned if the cluster refuses either.
//  4. Under one producer ID and epoch, a sequence number that Kafka may have stored is
//     never given to another record, which Kafka would drop as a duplicate.
//  5. Each local partition holds about two batches in memory, however long an outage
//     lasts, and none while it is idle.
//  6. A cursor is used by one call of Forward or ForwardPartition at a time.
//
// # Locks
//
// For contributors: forwarder.callbackMu is held during each call of SetAside or
// OnMissed, which may themselves use a log. producer.mu and remote.fetchMu are each held
// during the request whose answer their waiters need. A wait for any of these three ends
// with its context. The other mutexes guard a few fields each, and nothing is called
// while one of them is held.
package kafka
