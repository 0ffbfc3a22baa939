// Package topic keeps many streams in one data directory, laid out as Kafka's.
// A Dir holds topics, a Topic spreads records over its partitions by key, and a
// Group shares those partitions among the workers of one process.
//
//	data/
//	  orders-0/ orders-1/ ...   partitions, as package partition keeps them
//	  orders.topic              their number, the partitioner, the overrides
//	  seglog.writer.lock        held by the one Dir that writes here
//	  seglog.edit.lock          held for a moment, to change a .topic file
//
// Every method is safe for concurrent use, except that a Member serves one
// goroutine. Errors of package partition, such as ErrLocked, ErrReadOnly,
// ErrClosed and ErrSetting, mean here what they mean there.
package topic
