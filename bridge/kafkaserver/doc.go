// Package kafkaserver opens a data directory to Kafka's clients and tools, which see a cluster of
// one broker. The service goes on using the same topics through Go.
//
//	l, err := net.Listen("tcp", "127.0.0.1:9092")
//	...
//	go kafkaserver.Serve(ctx, l, dir, kafkaserver.Options{})
//
// It has producers, idempotent ones too, fetches with long polling, offsets by time, classic
// consumer groups, and the administration of topics, settings, groups and records. It has no
// replication and no transactions. docs/server.md lists the limits, and the differences from Kafka.
//
// # Invariants
//
//  1. A produce request is acknowledged when Append would have returned. Its batches are checked,
//     and then stored and served as they came.
//  2. A fetch returns only records that survive power loss, unless the directory is read-only.
//  3. A producer's batches are stored in the order of their sequence numbers, each once: a batch
//     is written only if the one before it was.
//  4. What is known of a partition's producers is its seglog.producers file, and the headers of the
//     batches from that file's offset on.
//  5. While a group has members here, its name is claimed in the topic.Dir. Its offsets are the
//     partitions' cursors; nothing else about it is stored.
//  6. The requests of a connection take effect, and are answered, in order. Only produce requests
//     overlap, so that they share syncs.
//  7. A request that takes more than 64 KiB of memory has a lease for it, and no input ends the process.
//
// # Locks
//
// group.commits comes before coordinator.mu. That, memory.mu, producerTable.mu and connections.mu
// are never held for I/O. producerLog.mu is held to read a partition's producers, and to queue a
// batch. Options.Authenticate runs under no lock, and the Logger in a goroutine of its own.
package kafkaserver
