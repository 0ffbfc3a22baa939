package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// dumper shows .log files as they are, without opening their partition. It therefore
// also shows control batches, and records below the log start offset.
type dumper struct {
	*app
	batchesOnly bool

	decoder     log.Decoder
	damaged     int
	unsupported error // about the first data in another format
}

func dumpCommand(a *app) *cobra.Command {
	d := &dumper{app: a}
	c := leaf("dump PATH", "Show the batches and records of a .log file, a partition, a topic or a data directory", 1, 1, d.run)
	c.Flags().BoolVar(&d.batchesOnly, "batches-only", false, "leave out the records")
	return c
}

func (d *dumper) run(ctx context.Context, args []string) error {
	files, err := d.logFiles(args[0])
	for i := 0; i < len(files) && err == nil; i++ {
		err = d.dumpFile(ctx, files[i])
	}
	if err == nil && d.damaged > 0 {
		err = fmt.Errorf("%w in %s; see verify and repair", log.ErrCorrupt, counted(d.damaged, "place"))
	}
	return errors.Join(err, d.unsupported)
}

func (d *dumper) logFiles(path string) (files []string, err error) {
	info, err := os.Stat(path)
	isFile := err == nil && !info.IsDir()
	if isFile && filepath.Ext(path) == string(segment.Log) {
		return []string{path}, checkNotRedpandas(path)
	}
	found, err := d.resolve([]string{path})
	if err != nil && isFile {
		return nil, fmt.Errorf("%s is not a .log file; verify checks the indexes and the side files", path)
	}
	for _, dir := range found.partitions {
		names, err := vfs.At(dir).List()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if _, kind, ok := segment.ParseName(name); ok && kind == segment.Log {
				files = append(files, filepath.Join(dir, name))
			}
		}
	}
	return files, err
}

func (d *dumper) dumpFile(ctx context.Context, path string) error {
	file, err := log.Open(path)
	if err != nil {
		if exists, _ := vfs.At(path).Exists(); !exists {
			d.note("%s was deleted during the dump", path)
			return nil
		}
		return err
	}
	defer file.Close()
	dataEnd, err := file.DataEnd(0) // zeros after dataEnd are preallocated space
	if err != nil {
		return err
	}
	size, err := file.Size()
	if !d.json {
		d.printf("%s\n", escaped(path))
	}
	base, _, _ := segment.ParseName(filepath.Base(path))
	buf := make([]byte, 1<<20)
	for at := (log.Position{Offset: base}); at.Byte < dataEnd && err == nil; {
		var batches []byte
		batches, _, err = file.Read(buf, at, size)
		if errors.Is(err, log.ErrCorrupt) {
			at, err = d.skip(file, path, at, size, err)
			continue
		} else if errors.Is(err, errors.ErrUnsupported) { // batches in v2 follow if the broker was upgraded
			d.unsupported = cmp.Or(d.unsupported, err)
			at, err = file.Skip(at, log.Position{Byte: size, Offset: math.MaxInt64})
			continue
		}
		for len(batches) > 0 {
			var b log.Batch
			b, batches = log.First(batches)
			if b.BaseOffset() < at.Offset {
				d.damage(file.Corrupt(at, fmt.Sprintf("the batch claims to start at offset %d", b.BaseOffset())))
			}
			if err := d.dumpBatch(path, at.Byte, b); err != nil {
				d.damage(file.Corrupt(at, err.Error()))
			}
			at = log.Position{Byte: at.Byte + b.Size(), Offset: b.NextOffset()}
		}
		err = errors.Join(err, d.out.Flush(), ctx.Err())
	}
	return err
}

// skip reports damage, and returns where good batches resume.
func (d *dumper) skip(file *log.File, path string, at log.Position, size int64, cause error) (log.Position, error) {
	next, err := file.Skip(at, log.Position{Byte: size, Offset: math.MaxInt64})
	lock := filepath.Join(filepath.Dir(path), sidefile.LockName)
	if live, _ := vfs.At(lock).Locked(); live && next.Byte == size {
		d.note("%s: the batch at byte %d is incomplete; the writer may still be appending it", path, at.Byte)
	} else {
		d.damage(cause)
	}
	return next, err
}

func (d *dumper) damage(err error) {
	d.damaged++
	_ = d.out.Flush() // so that the message appears after the batches that precede the damage
	d.note("%v", err)
}

func (d *dumper) dumpBatch(path string, position int64, b log.Batch) error {
	const attributesAt, countAt, codecMask, transactionalBit, controlBit = 22, 57, 0x07, 0x10, 0x20
	attributes, count := b[attributesAt], int(int32(binary.BigEndian.Uint32(b[countAt:])))
	codec := [8]string{"uncompressed", "gzip", "snappy", "lz4", "zstd", "unknown", "unknown", "unknown"}[attributes&codecMask]
	transactional, control, latest := attributes&transactionalBit != 0, attributes&controlBit != 0, formatTime(log.Time(b.MaxTime()))
	horizon := ""
	if ms, ok := b.DeleteHorizon(); ok {
		horizon = formatTime(log.Time(ms))
	}
	if d.json {
		horizonJSON, _ := nullable(horizon).MarshalJSON()
		maxTime, _ := nullable(latest).MarshalJSON()
		_, _ = d.out.Write(appendField(nil, `{"path`, []byte(path)))
		d.printf(`,"position":%d,"bytes":%d,"base_offset":%d,"next_offset":%d,"record_count":%d,"codec":%q,"max_time":%s,"transactional":%t,"control":%t,"delete_horizon":%s,"records":[`,
			position, b.Size(), b.BaseOffset(), b.NextOffset(), count, codec, maxTime, transactional, control, horizonJSON)
		defer d.printf("]}\n")
	} else {
		if control {
			codec += ", control"
		} else if transactional {
			codec += ", transactional"
		}
		if horizon != "" {
			latest += ", tombstones kept until " + horizon
		}
		d.printf("byte %d: offsets %d to %d, %s, %s, %s, %s\n",
			position, b.BaseOffset(), b.NextOffset()-1, counted(count, "record"), counted(b.Size(), "byte"), codec, latest)
	}
	if d.batchesOnly {
		return nil
	}
	d.decoder.Discard()
	d.decoder.Recycle()
	if err := d.decoder.Reset(b); err != nil {
		return err
	}
	for opening := "{"; d.decoder.More(); opening = ",{" {
		var r log.Record
		if err := d.decoder.Next(&r); err != nil {
			return err
		}
		if d.json {
			_, _ = d.out.Write(appendRecord(append(d.out.AvailableBuffer(), opening...), &r))
			continue
		}
		var headers strings.Builder
		for _, h := range r.Headers {
			fmt.Fprintf(&headers, " header %q=%s", h.Key, preview(h.Value))
		}
		d.printf("  %d %s key=%s value=%s%s\n", r.Offset, formatTime(r.Time), preview(r.Key), preview(r.Value), &headers)
	}
	return nil
}

// preview quotes the start of some bytes.
func preview(data []byte) string {
	const limit = 200
	switch {
	case data == nil:
		return "null"
	case len(data) > limit:
		return fmt.Sprintf("%q... (%s)", data[:limit], formatBytes(int64(len(data))))
	}
	return fmt.Sprintf("%q", data)
}
