package segment

import (
	"context"
	"errors"
	"io"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/log"
)

// Damage is a range of a .log that cannot be read. If whole batches are missing, From and
// To have the same Byte. If the range is stray bytes that cost no record, they have the
// same Offset.
type Damage struct {
	From, To log.Position
	Cause    *log.CorruptError
}

// Findings is what Verify found.
type Findings struct {
	Batches, Records int64
	Damage           []Damage
	// Stale is why the stored indexes could not be used, or nil.
	Stale error
	// Transactional lists the intact batches that belong to Kafka transactions, in order.
	Transactional []TransactionPart
}

// TransactionPart is a batch of records in a producer's transaction, or the marker that
// ends the transaction.
type TransactionPart struct {
	From, To log.Position
	Producer int64
	Marker   bool
}

// inTransaction reports whether a batch is a producer's records in a transaction, or its marker.
func inTransaction(b log.Batch) (producer int64, isMarker, ok bool) {
	producer, isData := b.Transaction()
	_, _, isMarker = b.Marker()
	return producer, isMarker, isData || isMarker
}

func (f *Findings) addTransactionPart(p piece) {
	if producer, isMarker, ok := inTransaction(p.batch); ok {
		from := log.Position{Byte: p.at.Byte, Offset: p.batch.BaseOffset()}
		f.Transactional = append(f.Transactional, TransactionPart{From: from, To: p.end, Producer: producer, Marker: isMarker})
	}
}

// Verify reads and decodes every batch. Damage, including a missing .log, is reported in
// the Findings and is not an error.
func (s *Segment) Verify(ctx context.Context) (found Findings, err error) {
	f, err := s.acquire()
	if missing, ok := errors.AsType[*log.CorruptError](err); ok {
		return Findings{Damage: []Damage{{From: log.Position{Offset: s.base}, To: s.End(), Cause: missing}}}, nil
	} else if err != nil {
		return found, err
	}
	defer s.release()
	found.Stale = s.stale
	r, decoder, maxTime := s.newReader(f), new(log.Decoder), log.NoTime
	for p, err := range r.walk(log.Position{Offset: s.base}) {
		err = errors.Join(err, ctx.Err())
		if err != nil {
			return found, err
		}
		if p.damage == nil {
			records, err := countRecords(decoder, p.batch)
			if err == nil {
				maxTime = max(maxTime, p.batch.MaxTime())
				found.Batches++
				found.Records += records
				found.addTransactionPart(p)
				continue
			}
			p.damage = s.Corrupt(log.Position{Byte: p.at.Byte, Offset: p.batch.BaseOffset()}, err)
		}
		if last := len(found.Damage) - 1; last >= 0 && found.Damage[last].To == p.at {
			found.Damage[last].To = p.end
		} else {
			found.Damage = append(found.Damage, Damage{From: p.at, To: p.end, Cause: p.damage})
		}
	}
	timeFits, err := s.fitsTime(f, r.end, maxTime)
	if err != nil {
		return found, err
	}
	if len(found.Damage) == 0 && !timeFits {
		found.Damage = append(found.Damage, Damage{From: r.end, To: r.end, Cause: f.log.Corrupt(log.Position{Offset: s.base}, segfile.Replaced)})
	}
	if !s.Finished() {
		return found, nil
	}
	// seglog ignores bytes beyond the sealed size, but Kafka would read them.
	size, err := f.log.Size()
	if size > r.end.Byte && s.seal.Load().saved {
		found.Damage = append(found.Damage, Damage{
			From: r.end, To: log.Position{Byte: size, Offset: r.end.Offset}, Cause: f.log.Corrupt(r.end, "the file is longer than its seal says"),
		})
	}
	return found, err
}

// fitsTime reports whether maxTime, the largest time of the batches before end, is what the seal
// or the time index says.
func (s *Segment) fitsTime(f *files, end log.Position, maxTime int64) (bool, error) {
	switch {
	case s.name != "": // a Remote segment keeps its time after a repair
		return true, nil
	case s.Finished() || !s.dir.ReadOnly:
		return maxTime == s.maxTime.Load(), nil
	}
	peak, err := f.times.Last() // a writer in another process may have appended since
	return peak.LastOffset >= end.Offset || peak.Time <= maxTime, err
}

func countRecords(decoder *log.Decoder, b log.Batch) (records int64, err error) {
	decoder.Recycle()
	var record log.Record
	for err = decoder.Reset(b); err == nil && decoder.More(); records++ {
		err = decoder.Next(&record)
	}
	return records, err
}

// Excise closes a finished segment, copies its .log without the damaged ranges to a
// temporary file, and removes the indexes and the seal. The caller syncs the directory,
// so that a crash cannot leave the old seal beside the new .log, and then calls install,
// which renames the copy over the .log.
func (s *Segment) Excise(damage []Damage) (install func() error, err error) {
	if err := s.Close(); err != nil {
		return nil, err
	}
	path := s.file(Log)
	kept := io.MultiReader()
	if size := s.size.Load(); size > 0 { // a Missing segment has no file to open
		file, err := log.Open(path.Ref())
		if err != nil {
			return nil, err
		}
		defer file.Close()
		kept = segfile.WithoutDamage(file, size, damage)
	}
	temp := path.Temp()
	if err := temp.WriteFile(kept); err != nil {
		return nil, err
	}
	s.setModTime(temp)
	return func() error { return temp.Rename(path) }, s.dir.removeDerived(s.base)
}
