package partition

import (
	"github.com/seglog/seglog/partition/internal/engine"
)

// Append adds records to the end of the log as one batch, and returns the offset
// of the first. After any crash, all of them are there or none is. If it fails it
// wrote nothing, unless the error is ErrUnknownOutcome.
//
// Append neither keeps nor changes its arguments. With no records it returns
// EndOffset.
func (p *Partition) Append(records ...Record) (first int64, err error) {
	return p.append(engine.Condition{}, records)
}

// AppendAt is Append, but only if the first record would get offset. Otherwise it
// writes nothing, and returns ErrConflict.
func (p *Partition) AppendAt(offset int64, records ...Record) error {
	_, err := p.append(engine.Condition{Offset: offset, Set: true}, records)
	return err
}

// append does not go through Partition.write, which would cost each append two more calls.
func (p *Partition) append(at engine.Condition, records []Record) (first int64, err error) {
	if p.engine == nil {
		return 0, p.opError("append to", p.errNoEngine())
	}
	mark := p.logger.Mark()
	first, err = p.engine.Append(at, records)
	p.logger.Await(mark)
	return first, p.opError("append to", err)
}

// Sync returns when every record appended before the call survives power loss.
func (p *Partition) Sync() error { return p.write("sync", (*engine.Engine).Sync) }

// Roll seals the active segment and starts a new one, unless it is empty. Under
// a SyncInterval the sealing runs in the background; Sync and Retain wait for it.
func (p *Partition) Roll() error { return p.write("roll", (*engine.Engine).Roll) }
