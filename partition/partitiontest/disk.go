// Package partitiontest gives tests a disk in memory, whose power they can cut, whose syncs they
// can fail or stall, and which they can fill. It is the simulator that seglog's own tests use.
//
// A disk shares nothing with any other, so it works in parallel tests. Under testing/synctest,
// make it inside the bubble.
package partitiontest

import (
	"slices"
	"sync"
	"testing"

	"github.com/seglog/seglog/internal/vfs/sim"
)

// Disk is a disk in memory. Only seglog can reach its paths: package os cannot. Its methods may be
// called from any goroutine.
type Disk struct {
	testEnded <-chan struct{}

	mu        sync.Mutex
	disk      *sim.Disk
	syncError error
	stalls    []chan struct{} // each is closed when it ends
}

// NewDisk returns an empty disk with no limit on its size, which lasts until the test ends.
func NewDisk(t testing.TB) *Disk {
	d := &Disk{testEnded: t.Context().Done(), disk: sim.NewIn(sim.Linux)}
	d.disk.SetHook(d.beforeOperation)
	t.Cleanup(d.disk.Mount())
	return d
}

// Path returns a path on the disk, for partition.Open, topic.Open or tier.Dir. It stays valid
// across power cuts.
func (d *Disk) Path(elem ...string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.disk.Path(elem...)
}

// PowerCut loses everything that was not synced, and restarts the disk. What was open is dead:
// its calls fail, and its locks are free. Closing it is harmless, and ends its goroutines. A
// tier.Dir holds nothing open, so it goes on working.
//
// The cut ends FailSyncs and StallSyncs. The capacity stays.
func (d *Disk) PowerCut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disk = d.disk.PowerCut()
	d.disk.Mount() // in place of the old one, so NewDisk's cleanup unmounts it
	d.syncError = nil
	for _, stall := range d.stalls {
		close(stall)
	}
	d.stalls = nil
}

// FailSyncs makes every sync fail with err, until it is called with nil. As on Linux, some of what
// a failed sync should have written is lost for good, although reads still return it.
func (d *Disk) FailSyncs(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.syncError = err
}

// StallSyncs makes every sync wait until resume is called, or the test ends. Calling resume twice
// is harmless.
func (d *Disk) StallSyncs() (resume func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	stall := make(chan struct{})
	d.stalls = append(d.stalls, stall)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if i := slices.Index(d.stalls, stall); i >= 0 {
			d.stalls = slices.Delete(d.stalls, i, i+1)
			close(stall)
		}
	}
}

// SetCapacity limits the size of all files together, counted in blocks of 4 KiB. A limit at or
// below what they already take, such as 0, makes the disk full. A negative one removes the limit.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disk.SetCapacity(bytes)
}

func (d *Disk) beforeOperation(op sim.Op) error {
	if op.Kind != sim.Sync && op.Kind != sim.SyncDir {
		return nil
	}
	for {
		resumed, err := d.syncState()
		if resumed == nil {
			return err
		}
		select {
		case <-resumed:
		case <-d.testEnded: // so that the test's cleanups can close what is open
			return err
		}
	}
}

// syncState returns the channel of any stall that is in force, and the error for syncs.
func (d *Disk) syncState() (resumed <-chan struct{}, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.stalls) > 0 {
		resumed = d.stalls[0]
	}
	return resumed, d.syncError
}
