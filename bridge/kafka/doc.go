// Package kafka forwards a local log to a Kafka cluster. While the cluster is
// unreachable, the records wait in the log.
//
//	client, err := kgo.NewClient(kgo.SeedBrokers("kafka:9092"))
//	...
//	err = kafka.Forward(ctx, client, orders, kafka.Options{})
//
// The client supplies the brokers, TLS and SASL. Of its producer options, these apply:
// ProducerBatchCompression or WithCompressor, ProducerBatchMaxBytes,
// ProduceRequestTimeout and AllowAutoTopicCreation. RetryBackoffFn sets the delay
// between retries, whose number has no limit.
//
// # Invariants
//
//  1. Keys, values, headers and timestamps are preserved.
//  2. Delivery is at least once. A partition's cursor passes a record only after every
//     in-sync replica has the record, or Options.SetAside or Options.OnMissed has been
//     told of it. A crash or a lost response can duplicate records, but drops none.
//  3. The records that go from one local partition to one Kafka partition arrive in
//     order, because only one produce request between the two is in flight at a time.
//  4. Each local partition holds about two batches in memory, however long an outage
//     lasts.
//  5. A cursor is used by one call of Forward or ForwardPartition at a time.
//
// # Locks
//
// For contributors: forwarder.callbackMu is held during each call of SetAside or
// OnMissed, which may themselves use a log. The other mutexes each guard one result,
// and no lock is taken while one of them is held.
package kafka
