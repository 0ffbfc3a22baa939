package engine

import (
	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// editor gives out the Tx to one caller at a time.
type editor struct {
	mu chanmutex.Mutex
	tx Tx
}

// Tx changes which segments the log has, and where they are kept. A method that does so
// commits its change durably and then publishes a snapshot, except for Excise and ReplaceLog,
// which are for a repair. There is no rollback: if a later method fails, the earlier changes stay.
//
// While a Tx is held, appends, rolls and reads go on, but nothing else drops, evicts or
// truncates a segment, and the engine does not close.
type Tx struct {
	*env
	syncer *syncer
	tail   *tail

	dropped        []droppedSegment // oldest first
	manifest       cold.Manifest
	quarantine     *quarantine.Files
	evictionPaused bool
}

// Edit calls f with a Tx, unless the engine is closed or has failed. It is the only way for
// another package to change the segments. Close waits for f, so f must not make a request to
// a store or run a user's code. f must not keep the Tx.
func (ed *editor) Edit(f func(*Tx) error) error {
	tx, resume := ed.pause()
	defer resume()
	if err := tx.writable(); err != nil {
		return err
	}
	return f(tx)
}

func (ed *editor) pause() (tx *Tx, resume func()) {
	ed.mu.Lock()
	return &ed.tx, ed.mu.Unlock
}

// Snapshot returns the latest snapshot.
func (tx *Tx) Snapshot() *snapshot.Snapshot { return tx.current.Load() }

// Cold returns how far tiering has got.
func (tx *Tx) Cold() meta.ColdState { return tx.syncer.Checkpoint().Cold }
