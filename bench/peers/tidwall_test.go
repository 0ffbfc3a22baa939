package peers

import (
	"sync"

	"github.com/tidwall/wal"
)

// tidwall is github.com/tidwall/wal, with NoCopy, and NoSync for appends that survive
// a kill: Write and WriteBatch make one write call before they return. Even so it
// syncs a segment as it rolls, which no option turns off. It has no group commit, and
// the caller numbers the entries, so writers take turns.
//
// It stores no checksum, so its reads check none, and it does not sync the directory.
// Opening loads the last segment, so a replay's time leaves that load out. For random
// reads its cache is sized to hold the whole log, because a miss loads a whole segment.
var tidwall = adapter{
	name:       "tidwall",
	create:     func(c config) (writer, error) { return openTidwall(c, 1) },
	openReplay: func(c config) (replayer, error) { return openTidwall(c, 1) },
	openGet:    func(c config) (getter, error) { return openTidwall(c, 1000) },
}

type tidwallLog struct {
	*wal.Log
	mu   sync.Mutex
	last uint64
}

func openTidwall(c config, cachedSegments int) (*tidwallLog, error) {
	log, err := wal.Open(c.Dir, &wal.Options{
		NoSync: !c.Synced, NoCopy: true, SegmentSize: c.SegmentBytes, SegmentCacheSize: cachedSegments,
	})
	if err != nil {
		return nil, err
	}
	last, err := log.LastIndex()
	return &tidwallLog{Log: log, last: last}, err
}

func (l *tidwallLog) appender(values [][]byte) func() error {
	var batch wal.Batch
	return func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, value := range values {
			l.last++
			batch.Write(l.last, value)
		}
		return l.WriteBatch(&batch) // Write is the same, with a batch of one
	}
}

func (l *tidwallLog) finish() error { return l.Sync() }

func (l *tidwallLog) replay(owned bool, visit func([]byte)) error {
	for n := range l.last {
		value, err := l.Read(n + 1)
		if err != nil {
			return err
		}
		visit(cloneIf(owned, value))
	}
	return nil
}

func (l *tidwallLog) get(n int64) ([]byte, error) { return l.Read(uint64(n) + 1) }
