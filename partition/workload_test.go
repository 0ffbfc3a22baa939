package partition_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// workload applies each step to a partition and to its model. A step changes the model even
// if it fails, so that the caller has the models of both outcomes: from before and from after.
type workload struct {
	root, dir string
	opts      Options
	choose    func(n int) int
	clock     clock
	serial    int
	keyed     bool

	p     *partition.Partition
	model *model
	acked atomic.Int64 // the end of the appends that a group commit has acknowledged so far
}

// step is one change to a log, such as an append or a truncation.
type step struct {
	name string
	run  func(*workload) error
}

// steps is what TestModel, TestCrash, their tiered forms, TestEveryOperationFails and
// TestEverySyncIsNeeded choose from. A step that is listed twice is chosen twice as often.
var steps = []step{
	{"append", (*workload).append}, {"append", (*workload).append}, {"append", (*workload).append},
	{"append", (*workload).append}, {"append", (*workload).append},
	{"group", (*workload).appendTogether}, {"group", (*workload).appendTogether},
	{"roll", func(w *workload) error { return w.p.Roll() }},
	{"sync", (*workload).sync},
	{"retain", (*workload).retain},
	{"delete", (*workload).deleteBefore},
	{"truncate", (*workload).truncate},
	{"alter", (*workload).alter},
	{"commit", (*workload).commit}, {"commit", (*workload).commit},
	{"uncommit", (*workload).deleteCursor},
	{"reopen", (*workload).reopen},
	{"backup", (*workload).backup},
	{"repair", (*workload).repair},
	{"async", (*workload).appendAsync},
	{"reset", (*workload).reset},
}

func newWorkload(root string, opts Options, choose func(int) int) *workload {
	w := &workload{root: root, dir: filepath.Join(root, "data", "log-0"), choose: choose, model: newModel()}
	opts.SegmentBytes, opts.Clock = 1500, w.clock.Now
	opts.Properties = map[string]string{"index.interval.bytes": "200", "retention.ms": "5h"}
	w.opts = opts
	return w
}

func (w *workload) open() error {
	p, err := partition.Open(w.dir, w.opts)
	if err == nil {
		w.p = p
		w.model.syncAll()
	}
	return err
}

func (w *workload) reopen() error {
	if err := w.p.Close(); err != nil {
		return err
	}
	return w.open()
}

func (w *workload) someTime() time.Time {
	return w.clock.Now().Add(time.Duration(w.choose(9)-6) * time.Hour)
}

func (w *workload) someOffset() int64 {
	return w.model.start + int64(w.choose(int(w.model.end-w.model.start)+1))
}

// someBatch returns records to append, and the same as they should read back.
func (w *workload) someBatch() (given, stored []Record) {
	for range 1 + w.choose(4) {
		w.serial++
		r := Record{Value: bytes.Repeat(strconv.AppendInt(nil, int64(w.serial), 36), 1+w.choose(80))}
		switch w.choose(4) {
		case 1:
			r.Key, r.Time = []byte{}, w.someTime()
		case 2:
			r.Key, r.Value, r.Time = r.Value, nil, w.someTime()
		case 3:
			r.Headers = []partition.Header{{Key: "h"}, {Key: "h", Value: []byte{}}, {Value: []byte("v")}}
		}
		if w.keyed {
			r.Key = w.someKey()
		}
		given = append(given, r)
		if r.Time.IsZero() || w.model.overrides["message.timestamp.type"] == "LogAppendTime" {
			r.Time = w.clock.Now()
		}
		stored = append(stored, r)
	}
	return given, stored
}

func (w *workload) append() error {
	w.clock.Add(time.Duration(w.choose(3)) * time.Hour)
	given, stored := w.someBatch()
	offset := w.model.end
	w.model.append(stored)
	return w.appended(w.p.AppendAt(offset, given...))
}

func (w *workload) appended(err error) error {
	if err == nil && w.opts.SyncInterval == 0 {
		w.model.synced = w.model.end
	}
	return err
}

// appendTogether appends one batch from several goroutines, so that the order does not matter.
func (w *workload) appendTogether() error {
	given, stored := w.someBatch()
	errs := make([]error, 4)
	var group sync.WaitGroup
	for i := range errs {
		group.Go(func() {
			var first int64
			first, errs[i] = w.p.Append(given...)
			for end, old := first+int64(len(given)), w.acked.Load(); errs[i] == nil && w.opts.SyncInterval == 0 && old < end; old = w.acked.Load() {
				w.acked.CompareAndSwap(old, end)
			}
		})
	}
	group.Wait()
	return w.noteResults(errs, func(int) []Record { return stored })
}

// noteResults adds the batches to the model that were written, or may have been.
func (w *workload) noteResults(errs []error, batch func(i int) []Record) error {
	unknown := false
	for i, err := range errs {
		mayBeWritten := errors.Is(err, partition.ErrUnknownOutcome)
		unknown = unknown || mayBeWritten
		if err == nil || mayBeWritten {
			w.model.append(batch(i))
		}
	}
	if unknown {
		return errors.Join(errs...)
	}
	return w.appended(nil)
}

// appendAsync queues some batches, of which one is already encoded, and then appends one more with a context.
func (w *workload) appendAsync() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var batches [4][]Record
	var pending []serving.Pending
	errs := make([]error, len(batches))
	for i := range batches {
		var given []Record
		given, batches[i] = w.someBatch()
		switch i {
		case 0, 2:
			pending = append(pending, w.p.AppendAsync(ctx, given...))
		case 1:
			batch, err := checked(batches[i]...)
			if err != nil {
				return err
			}
			pending = append(pending, serving.Partition(w.p).AppendBatch(ctx, batch, pending[0]))
		default:
			_, errs[i] = w.p.AppendContext(ctx, given...)
		}
	}
	for i, p := range pending {
		_, errs[i] = p.Wait(ctx)
	}
	return w.noteResults(errs, func(i int) []Record { return batches[i] })
}

func (w *workload) reset() error {
	offset := []int64{0, w.someOffset(), w.model.end + 100}[w.choose(3)]
	w.model.reset(offset)
	return w.p.ResetTo(offset)
}

func (w *workload) sync() error {
	err := w.p.Sync()
	if err == nil {
		w.model.syncAll()
	}
	return err
}

func (w *workload) retain() error {
	if !w.compacts() {
		return w.expire()
	}
	return w.removing(w.model.mayCompact, func(Record) bool { return false }, func() (int64, error) { return -1, w.expire() })
}

func (w *workload) expire() error {
	w.clock.Add(time.Duration(w.choose(4)) * time.Hour)
	if w.opts.Tier != nil {
		clear(w.model.backups) // a backup shares the original's objects, which retention may delete
	}
	plan, err := w.p.RetainDryRun(context.Background())
	if err != nil {
		return err
	}
	if n := len(plan.Dropped); n > 0 {
		w.model.start = max(w.model.start, plan.Dropped[n-1].NextOffset)
	}
	result, err := w.p.Retain(context.Background())
	if err == nil && (len(result.Dropped) != len(plan.Dropped) || result.Bytes != plan.Bytes) {
		return fmt.Errorf("the retention run dropped %v, and its dry run %v", result, plan)
	}
	if err != nil && !errors.Is(err, partition.ErrUnknownOutcome) {
		w.model.start = w.p.StartOffset() // a roll that fails leaves less to drop
	}
	return err
}

func (w *workload) deleteBefore() error {
	w.model.start = min(w.someOffset(), w.someOffset())
	return w.p.DeleteBefore(w.model.start)
}

func (w *workload) truncate() error {
	offset := max(w.someOffset(), w.someOffset())
	w.model.truncate(offset)
	return w.p.TruncateFrom(offset)
}

var alterations = [][]string{
	{"compression.type", "gzip", "snappy", "lz4", "zstd", "uncompressed"},
	{"segment.bytes", "14", "700", "4000"},
	{"segment.ms", "3600000"},
	{"segment.index.bytes", "12", "48"},
	{"index.interval.bytes", "0", "4096"},
	{"retention.bytes", "2000", "-1"},
	{"message.timestamp.type", "LogAppendTime"},
}

func (w *workload) alter() error {
	values := alterations[w.choose(len(alterations))]
	name, i := values[0], w.choose(len(values))
	if i == 0 {
		delete(w.model.overrides, name)
		return w.p.Alter(nil, name)
	}
	w.model.overrides[name] = values[i]
	return w.p.Alter(map[string]string{name: values[i]})
}

func (w *workload) commit() error {
	name, offset := []string{"a", "b"}[w.choose(2)], max(w.someOffset(), w.someOffset())
	w.model.cursors[name] = offset
	err := w.p.CommitCursor(name, offset)
	if err == nil {
		w.model.synced = max(w.model.synced, offset)
	}
	return err
}

func (w *workload) deleteCursor() error {
	if _, ok := w.model.cursors["a"]; !ok {
		return nil
	}
	delete(w.model.cursors, "a")
	return w.p.DeleteCursor("a")
}

func (w *workload) backup() error {
	if len(w.model.backups) > 0 {
		return nil
	}
	w.serial++
	name := fmt.Sprint("backup-", w.serial)
	copied := w.model.clone()
	err := w.p.Backup(context.Background(), filepath.Join(w.root, name))
	if err == nil {
		w.model.backups[name] = copied
	}
	return err
}

// checkBackups checks each backup against its model. If unfinished is set, a backup may also refuse to open.
func (m *model) checkBackups(root string, unfinished bool) error {
	for name, copied := range m.backups {
		p, err := partition.Open(filepath.Join(root, name), withStore(root, Options{ReadOnly: true}))
		if unfinished && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, partition.ErrCorrupt)) {
			continue
		}
		if err == nil {
			_, damage := partition.Verify(context.Background(), filepath.Join(root, name), partition.VerifyOptions{Tier: storeAt(root)})
			err = errors.Join(copied.checkState(p, copied.end), p.Close(), damage)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// repair damages the batch that holds some offset, and has it repaired.
func (w *workload) repair() error {
	if err := w.reopen(); err != nil {
		return err
	}
	w.acked.Store(w.model.end)
	offset := w.someOffset()
	where := tierOf(w.p, offset)
	if where == partition.TierCold {
		return nil
	}
	path, at, batch, err := findBatch(w.dir, offset)
	if batch == nil {
		return err
	}
	if err := w.p.Close(); err != nil {
		return err
	}
	data, err := vfs.At(path).ReadFile()
	if err != nil {
		return err
	}
	data[at+int64([]int{7, 11, 16, 20, len(batch) - 1}[w.choose(5)])] ^= 0x10
	// By replacing the file, so that a backup's link to it keeps the good bytes.
	if err := errors.Join(vfs.At(path).ReplaceFile(bytes.NewReader(data)), vfs.At(w.dir).SyncDir()); err != nil {
		return err
	}
	losesRecords := where == partition.TierLocal && len(w.model.between(max(w.model.start, batch.BaseOffset()), batch.NextOffset())) > 0
	w.model.records = slices.DeleteFunc(w.model.records, func(r Record) bool {
		return where == partition.TierLocal && batch.BaseOffset() <= r.Offset && r.Offset < batch.NextOffset()
	})
	report, err := partition.Repair(context.Background(), w.dir, partition.RepairOptions{Tier: w.opts.Tier})
	if err != nil {
		return err
	}
	if len(report.Damage) != 1 {
		return fmt.Errorf("one batch was damaged, and Repair reports %v", report.Damage)
	}
	if losesRecords { // otherwise nothing shows that the repair took effect
		w.model.quarantined[filepath.Base(report.Damage[0].SavedAs)] = data[at:][:len(batch)]
	}
	return w.open()
}

// findBatch returns the batch that covers an offset, if any, from the files themselves.
func findBatch(dir string, offset int64) (path string, at int64, batch log.Batch, err error) {
	all, err := vfs.At(dir).List()
	for _, name := range all {
		if filepath.Ext(name) == ".log" && name <= filepath.Base(file(dir, offset, ".log")) {
			path = filepath.Join(dir, name)
		}
	}
	if path == "" {
		return "", 0, nil, errors.Join(err, os.ErrNotExist)
	}
	data, err := vfs.At(path).ReadFile()
	for len(data) >= log.HeaderSize && log.Batch(data).Size() >= log.HeaderSize && log.Batch(data).Size() <= int64(len(data)) {
		batch, data = log.First(data)
		if batch.BaseOffset() <= offset && offset < batch.NextOffset() {
			return path, at, batch, nil
		}
		at += batch.Size()
	}
	return path, at, nil, err
}
