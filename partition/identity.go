package partition

import "fmt"

// ID names the log and its history: synced records with the same ID and offset are
// the same record. It survives a restart, and changes with each TruncateFrom and
// with a Repair that gives up records. A backup has its own, and a directory of
// Kafka's has a new one at each Open until a writer adopts it.
func (p *Partition) ID() string {
	if p.opts.ReadOnly {
		p.latestView()
		p.tail.mu.Lock() // a survey may find that the directory was adopted
		defer p.tail.mu.Unlock()
	}
	return fmt.Sprintf("%x.%d", p.dir.ID, p.view.Load().history.generation)
}
