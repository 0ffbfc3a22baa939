package export

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/crc32c"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// splitBytes is the size at which a re-encoded segment rolls. It may be compressed less than the
// original, and so could otherwise reach 2 GiB, which Kafka cannot load.
var splitBytes = 1 << 30

// encodeRecords writes a batch for the records of each read. It returns the offset at which the
// next file must start.
func encodeRecords(ctx context.Context, w io.Writer, p *partition.Partition, offsets partition.Range) (next int64, err error) {
	reader, readerErr := p.NewReader(offsets.From, partition.ReaderOptions{ReuseBuffers: true, MaxBytes: 256 << 10})
	compressor, compressorErr := compressorOf(p)
	if err := errors.Join(readerErr, compressorErr); err != nil {
		return 0, err
	}
	next = offsets.From
	for size := 0; reader.Offset() < offsets.To; {
		if size >= splitBytes {
			return next, nil
		}
		records, err := reader.Read(ctx)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, err
		}
		records = slices.DeleteFunc(records, func(r partition.Record) bool { return r.Offset >= offsets.To })
		if len(records) == 0 {
			continue
		}
		batch := encodeBatch(records, compressor)
		if _, err := w.Write(batch); err != nil {
			return 0, err
		}
		next, size = batch.NextOffset(), size+len(batch)
	}
	if next < offsets.To { // or Kafka's consumers would never reach the end of a log that ends in a gap
		_, err = w.Write(log.EmptyBatch(offsets.To - 1))
	}
	return offsets.To, err
}

// compressorOf returns the compressor for a partition's compression.type, or nil.
func compressorOf(p *partition.Partition) (kgo.Compressor, error) {
	codecs := map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	codec, compresses := codecs[p.Settings()[settings.Compression].Value]
	if !compresses {
		return nil, nil
	}
	return kgo.DefaultCompressor(codec)
}

// encodeBatch keeps the gaps between the records' offsets, which log.Encoding would close.
func encodeBatch(records []partition.Record, compressor kgo.Compressor) log.Batch {
	const lengthAt, crcAt = 8, 17
	first := &records[0]
	header := kmsg.RecordBatch{
		FirstOffset: first.Offset, Magic: 2, LastOffsetDelta: int32(records[len(records)-1].Offset - first.Offset),
		FirstTimestamp: millis(first), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(len(records)),
	}
	var scratch []byte
	for i := range records {
		r := &records[i]
		record := kmsg.Record{TimestampDelta64: millis(r) - millis(first), OffsetDelta: int32(r.Offset - first.Offset), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		scratch = record.AppendTo(scratch[:0])
		body := scratch[1:] // without the length, which was left at 0
		header.Records = append(binary.AppendVarint(header.Records, int64(len(body))), body...)
		header.MaxTimestamp = max(header.MaxTimestamp, millis(r))
	}
	if compressor != nil {
		if data, codec := compressor.Compress(new(bytes.Buffer), header.Records); codec > kgo.CodecNone && len(data) < len(header.Records) {
			header.Records, header.Attributes = data, int16(codec)
		}
	}
	batch := header.AppendTo(nil)
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthAt-4))
	binary.BigEndian.PutUint32(batch[crcAt:], crc32c.Sum(batch[crcAt+4:]))
	return batch
}

// millis dates a record that has no timestamp 1970.
func millis(r *partition.Record) int64 { return max(r.Time.UnixMilli(), 0) }
