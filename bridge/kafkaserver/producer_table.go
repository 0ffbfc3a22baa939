package kafkaserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

const (
	// A producer is forgotten once it has been idle for producerExpiry, or near the limit for crowdedExpiry.
	// Both are longer than a client tries a batch again by default.
	producerExpiry, crowdedExpiry = 24 * time.Hour, 15 * time.Minute
	maintenanceInterval           = 10 * time.Second
)

// errProducerUnknown is part of an error that left no trace of a new producer.
var errProducerUnknown = errors.New("the producer could not be registered")

// producerTable has the idempotent producers of the partitions that any has written since the server started.
type producerTable struct {
	limit  int64
	logger *logqueue.Queue
	count  atomic.Int64

	mu   sync.Mutex
	logs map[*partition.Partition]*producerLog
}

// producerLog has the producers of one partition.
type producerLog struct {
	table     *producerTable
	partition *partition.Partition
	file      vfs.Path

	mu        chanmutex.Mutex
	id        string // the partition's ID when the producers were loaded, or empty
	producers map[int64]*producer
	saved     savedAt
}

func newProducerTable(limit int, logger *logqueue.Queue) *producerTable {
	return &producerTable{limit: int64(limit), logger: logger, logs: map[*partition.Partition]*producerLog{}}
}

func (all *producerTable) logOf(p *partition.Partition) *producerLog {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.logs[p] == nil {
		file := serving.Partition(p).Dir().Join(producersName)
		all.logs[p] = &producerLog{table: all, partition: p, file: file, mu: chanmutex.New()}
	}
	return all.logs[p]
}

func (all *producerTable) list() []*producerLog {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.logs))
}

func (all *producerTable) remove(l *producerLog) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.logs, l.partition)
}

// maintain forgets idle producers and saves the others, until ctx ends.
func (all *producerTable) maintain(ctx context.Context) {
	for pause(ctx, maintenanceInterval); ctx.Err() == nil; pause(ctx, maintenanceInterval) {
		expiry := producerExpiry
		if all.count.Load() >= all.limit*9/10 {
			expiry = crowdedExpiry
		}
		for _, l := range all.list() {
			l.maintain(ctx, expiry, false)
		}
	}
}

// close saves what has changed, so that the next start reads no batch.
func (all *producerTable) close() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for _, l := range all.list() {
		l.maintain(ctx, producerExpiry, true)
	}
}

func (l *producerLog) append(ctx context.Context, batch *kmsg.RecordBatch, start starter) (queuedBatch, error) {
	if err := l.mu.LockContext(ctx); err != nil {
		return queuedBatch{}, err
	}
	defer l.mu.Unlock()
	if id := l.partition.ID(); id != l.id { // also after a truncation
		if err := l.loadLocked(ctx, id); err != nil {
			return queuedBatch{}, fmt.Errorf("%w: %w", errProducerUnknown, err)
		}
	}
	p := l.producers[batch.ProducerID]
	if p == nil {
		if l.table.count.Add(1) > l.table.limit {
			l.table.count.Add(-1)
			return queuedBatch{}, fmt.Errorf("%w: %w", errProducerUnknown, refuse(kerr.KafkaStorageError, "there are %d, which is the limit", l.table.limit))
		}
		p = newProducer(batch.ProducerID, spanOf(batch)) // it may have been forgotten, so as in Kafka it can start at any number
		l.producers[p.ID] = p
	}
	return p.append(spanOf(batch), start)
}

// replaceLocked keeps the table's count right.
func (l *producerLog) replaceLocked(id string, producers map[int64]*producer) {
	l.table.count.Add(int64(len(producers) - len(l.producers)))
	l.id, l.producers = id, producers
}

func (l *producerLog) maintain(ctx context.Context, expiry time.Duration, closing bool) {
	if ctx.Err() != nil || l.mu.LockContext(ctx) != nil {
		return
	}
	if err := serving.Partition(l.partition).WaitPast(ctx, -1); errors.Is(err, partition.ErrClosed) { // its topic was deleted, or it was reopened
		l.replaceLocked("", nil)
		l.table.remove(l)
	}
	l.expireLocked(time.Now().Add(-expiry))
	var due *producerSnapshot
	if l.id != "" && l.saved.isDue(l.partition.Stats(), closing) {
		due = l.snapshotLocked()
	}
	l.mu.Unlock()
	if due == nil {
		return
	}
	if err := l.save(ctx, due); err != nil && ctx.Err() == nil && !errors.Is(err, partition.ErrClosed) && !errors.Is(err, fs.ErrClosed) {
		l.table.logger.Warn("after a restart, more of the log will be read to find its producers", "path", l.file.String(), "error", err)
	}
}

func (l *producerLog) expireLocked(before time.Time) {
	for id, p := range l.producers {
		p.settle()
		if p.Active < before.UnixMilli() && len(p.queue) == 0 {
			delete(l.producers, id)
			l.table.count.Add(-1)
		}
	}
}
