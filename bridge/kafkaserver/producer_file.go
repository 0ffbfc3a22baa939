package kafkaserver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// The file seglog.producers spares a restart from reading the whole log to find its producers. It is
// derived from the log, so it can be lost. docs/format.md has the layout.
const (
	producersName               = "seglog.producers"
	producersKind sidefile.Kind = "PROD"
)

// producersHeader starts the file, and a producerState for each producer follows.
type producersHeader struct {
	Log [sha256.Size]byte // the digest of the partition's ID
	// Offset is where to go on reading. The file covers every batch below it, and only durable ones.
	Offset int64
}

// producerSnapshot is the producers at one moment. Their queues have yet to be settled.
type producerSnapshot struct {
	id        string
	offset    int64
	producers []producer
}

// savedAt is the moment of the last snapshot.
type savedAt struct {
	time          time.Time
	offset, bytes int64
}

func (s savedAt) isDue(now partition.Stats, closing bool) bool {
	return now.EndOffset != s.offset && (closing || now.AppendedBytes-s.bytes >= 1<<20 || time.Since(s.time) >= time.Minute)
}

func (l *producerLog) snapshotLocked() *producerSnapshot {
	stats := l.partition.Stats()
	l.saved = savedAt{time.Now(), stats.EndOffset, stats.AppendedBytes}
	s := &producerSnapshot{id: l.id, offset: stats.EndOffset}
	for _, p := range l.producers {
		s.producers = append(s.producers, producer{p.producerState, slices.Clone(p.queue)})
	}
	return s
}

// save does not sync the directory, since an older file is as good.
func (l *producerLog) save(ctx context.Context, s *producerSnapshot) error {
	payload := sidefile.Encode(nil, &producersHeader{sha256.Sum256([]byte(s.id)), s.offset})
	for _, p := range s.producers {
		for _, b := range p.queue {
			if _, err := b.pending.Wait(ctx); err != nil && ctx.Err() != nil {
				return err
			}
		}
		p.settle()
		payload = sidefile.Encode(payload, &p.producerState)
	}
	if err := l.partition.Sync(); err != nil {
		return err
	}
	return l.file.ReplaceFile(bytes.NewReader(producersKind.Wrap(nil, payload)))
}

// loadLocked reads the file and the batches after it. If there is no valid file, it stores one
// before any batch can be appended.
func (l *producerLog) loadLocked(ctx context.Context, id string) error {
	l.replaceLocked("", nil)
	segments := l.partition.Segments()
	producers, from, err := l.read(id)
	isNew := producers == nil
	switch {
	case err != nil:
		return err
	case isNew:
		producers, from = map[int64]*producer{}, segments[max(len(segments)-2, 0)].BaseOffset
	}
	l.saved = savedAt{offset: from}
	if err := l.replay(ctx, producers, from, segments); err != nil {
		return err
	}
	l.replaceLocked(id, producers)
	if !isNew {
		return nil
	}
	if err = l.save(ctx, l.snapshotLocked()); err == nil {
		err = l.file.Parent().SyncDir()
	}
	if err != nil {
		l.replaceLocked("", nil)
	}
	return err
}

// read returns no producers if the file is missing, damaged, or from another history of the log.
func (l *producerLog) read(id string) (producers map[int64]*producer, offset int64, err error) {
	var header producersHeader
	payload, err := producersKind.Read(l.file)
	if err == nil {
		payload, err = sidefile.Decode(l.file.String(), payload, &header)
	}
	producers = map[int64]*producer{}
	for err == nil && len(payload) > 0 {
		p := new(producer)
		payload, err = sidefile.Decode(l.file.String(), payload, &p.producerState)
		producers[p.ID] = p
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, log.ErrCorrupt), errors.Is(err, errors.ErrUnsupported):
		return nil, 0, nil
	case err != nil:
		return nil, 0, err
	case header.Log != sha256.Sum256([]byte(id)), header.Offset > l.partition.EndOffset():
		return nil, 0, nil
	}
	return producers, header.Offset, nil
}

// replay notes the batches from an offset on. It passes over damage, and over segments so old that
// their producers would be forgotten.
func (l *producerLog) replay(ctx context.Context, producers map[int64]*producer, from int64, segments []partition.Segment) error {
	r := replayer{producers: producers, next: from, buffer: newBuffer(1 << 20)}
	defer recycle(r.buffer)
	oldest := segments[len(segments)-1].WrittenAt.Add(-producerExpiry)
	for _, s := range segments {
		if s.WrittenAt.Before(oldest) {
			continue
		}
		if err := r.read(ctx, l.partition, s); err != nil && !errors.Is(err, log.ErrCorrupt) {
			return err
		}
	}
	r.skipTo(segments[len(segments)-1].NextOffset)
	for _, p := range producers {
		p.MaySkip = p.MaySkip || p.Recent[0].Offset < r.gapEnd
	}
	return nil
}

type replayer struct {
	producers map[int64]*producer
	buffer    []byte
	next      int64
	gapEnd    int64 // one past the last offset that could not be read, or 0
}

func (r *replayer) skipTo(offset int64) {
	if offset > r.next {
		r.next, r.gapEnd = offset, offset
	}
}

func (r *replayer) read(ctx context.Context, p *partition.Partition, s partition.Segment) error {
	for r.skipTo(s.BaseOffset); r.next < s.NextOffset; {
		batches, err := serving.Partition(p).ReadBatches(ctx, r.buffer, r.next)
		if outside, ok := errors.AsType[*partition.RangeError](err); ok && r.next < outside.StartOffset {
			r.skipTo(outside.StartOffset)
			continue
		} else if len(batches) == 0 {
			return err
		}
		for len(batches) > 0 {
			var b log.Batch
			b, batches = log.First(batches)
			r.note(b)
		}
	}
	return nil
}

func (r *replayer) note(b log.Batch) {
	var header kmsg.RecordBatch
	_ = header.ReadFrom(b) // cannot fail: ReadBatches has checked the batch's length
	r.skipTo(b.BaseOffset())
	r.next = b.NextOffset()
	if header.NumRecords == 0 { // it stands for a gap
		r.gapEnd = r.next
	}
	if header.ProducerID < 0 || header.FirstSequence < 0 {
		return
	}
	p := r.producers[header.ProducerID]
	if p == nil {
		p = newProducer(header.ProducerID, spanOf(&header))
		r.producers[p.ID] = p
	}
	p.Active = time.Now().UnixMilli()
	p.remember(storedBatch{spanOf(&header), b.BaseOffset()})
}
