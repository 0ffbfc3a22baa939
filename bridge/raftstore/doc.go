// Package raftstore keeps the log and the stable state of a github.com/hashicorp/raft node in
// seglog. Raft then makes an acknowledged record survive the loss of a machine.
//
//	store, err := raftstore.Open(dir, raftstore.Options{})
//	node, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
//
// Every change is durable when its call returns. Every entry that is read has passed a CRC, and
// damage is partition.ErrCorrupt. Only DeleteRange removes entries: nothing expires.
//
// # Files
//
// A store is two partitions. In dir/log, each entry is the record whose offset is its index:
//
//	key     u8 layout (1), u8 Type, u64 Term (big-endian), AppendedAt as by time.Time.MarshalBinary
//	value   Data
//	header  "extensions", unless Extensions is nil
//
// In dir/stable, the last record has the key u8 layout (1), and a header for each key of the stable
// store. In both partitions, another layout is errors.ErrUnsupported.
//
// # Locks
//
// One mutex orders the changes to the log, and another those to the stable store. Reads take
// neither, so they never wait for a sync. The mutex of the read-ahead is never held over I/O.
package raftstore
