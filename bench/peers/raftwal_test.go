package peers

import (
	"errors"
	"sync"

	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/fs"
	"github.com/hashicorp/raft-wal/metadb"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"
)

// raftWAL is github.com/hashicorp/raft-wal, which is built to sync every append. For
// appends that survive a kill, its VFS hook puts off the syncs of segments, which
// leaves one pwrite for each StoreLogs; a roll still syncs its metadata. It has no
// group commit, as Raft batches above it, so writers take turns.
//
// It checks CRCs only in recovery, not in reads. Replay uses Filer.DumpLogs, which is
// faster than a loop of GetLog. Its codec always copies, so every value is owned.
var raftWAL = adapter{
	name:       "raft-wal",
	create:     func(c config) (writer, error) { return openRaft(c) },
	openReplay: func(c config) (replayer, error) { return openRaft(c) },
	openGet:    func(c config) (getter, error) { return openRaft(c) },
}

type raftLog struct {
	wal      *wal.WAL
	filer    *segment.Filer
	meta     metadb.BoltMetaDB
	deferred deferredFS
	entry    raft.Log // the last one read

	mu   sync.Mutex
	last uint64
}

func openRaft(c config) (*raftLog, error) {
	l := &raftLog{filer: segment.NewFiler(c.Dir, fs.New())}
	if !c.Synced {
		l.filer = segment.NewFiler(c.Dir, &l.deferred)
	}
	var err error
	l.wal, err = wal.Open(c.Dir, wal.WithSegmentSize(c.SegmentBytes), wal.WithSegmentFiler(l.filer), wal.WithMetaStore(&l.meta))
	return l, err
}

func (l *raftLog) appender(values [][]byte) func() error {
	entries := make([]*raft.Log, len(values))
	for i, value := range values {
		entries[i] = &raft.Log{Data: value}
	}
	return func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, entry := range entries {
			l.last++
			entry.Index = l.last
		}
		return l.wal.StoreLogs(entries)
	}
}

func (l *raftLog) finish() error { return l.deferred.sync() }

// Close also closes the metadata store, which WAL.Close leaves open and locked.
func (l *raftLog) Close() error { return errors.Join(l.wal.Close(), l.meta.Close()) }

func (l *raftLog) replay(_ bool, visit func([]byte)) error {
	var codec wal.BinaryCodec
	return l.filer.DumpLogs(0, 0, func(_ types.SegmentInfo, e types.LogEntry) (bool, error) {
		if err := codec.Decode(e.Data, &l.entry); err != nil {
			return false, err
		}
		visit(l.entry.Data)
		return true, nil
	})
}

func (l *raftLog) get(n int64) ([]byte, error) {
	err := l.wal.GetLog(uint64(n)+1, &l.entry)
	return l.entry.Data, err
}

// deferredFS creates files that are synced only by its own sync.
type deferredFS struct {
	fs.FS
	mu    sync.Mutex // rolls run in the background
	files []types.WritableFile
}

type deferredFile struct{ types.WritableFile }

func (deferredFile) Sync() error { return nil }

func (d *deferredFS) Create(dir, name string, size uint64) (types.WritableFile, error) {
	f, err := d.FS.Create(dir, name, size)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.files = append(d.files, f)
	return deferredFile{f}, nil
}

func (d *deferredFS) sync() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.files {
		err = errors.Join(err, f.Sync())
	}
	return err
}
