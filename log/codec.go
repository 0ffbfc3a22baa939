package log

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/seglog/seglog/internal/reuse"
)

// Codec is how the records of a batch are compressed. The values are Kafka's.
type Codec uint8

// The codecs.
const (
	Uncompressed Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

const maxExpanded = MaxBatchSize - HeaderSize

var errExpands = fmt.Errorf("the batch decompresses to more than the limit of %d bytes; its producer must write smaller batches", MaxBatchSize)

// coder holds compressors and buffers that are too expensive to allocate for each batch.
type coder struct {
	in      bytes.Reader
	out     bytes.Buffer
	gzipIn  gzip.Reader
	gzipOut *gzip.Writer
	lz4In   *lz4.Reader
	lz4Out  *lz4.Writer
	zstdOut *zstd.Encoder
	snappy  []byte // output in either direction
}

var coders = sync.Pool{New: func() any { return new(coder) }}

// release returns c to the pool, after a use that had n bytes of records.
func (c *coder) release(n int) {
	if reuse.Keep(c.out.Bytes(), n) == nil {
		c.out = bytes.Buffer{}
	}
	c.snappy = reuse.Keep(c.snappy, n)
	coders.Put(c)
}

// compress compresses the records of b with the codec in its header, reusing b's memory.
func compress(b Batch) (Batch, error) {
	if b.codec() == Uncompressed {
		return b, nil
	}
	c := coders.Get().(*coder)
	defer c.release(len(b))
	if b.codec() == Snappy {
		// With room for records that do not compress, the encoder allocates nothing.
		c.snappy = slices.Grow(c.snappy[:0], len(b)+len(b)/1024)
		return append(b[:HeaderSize], xerial.EncodeBetter(c.snappy, b[HeaderSize:])...), nil
	}
	c.out.Reset()
	w, err := c.writer(b.codec())
	if err != nil {
		return nil, err
	}
	if _, err = w.Write(b[HeaderSize:]); err == nil {
		err = w.Close()
	}
	return append(b[:HeaderSize], c.out.Bytes()...), err
}

func (c *coder) writer(codec Codec) (w io.WriteCloser, err error) {
	switch codec {
	case Gzip:
		if c.gzipOut == nil {
			c.gzipOut = gzip.NewWriter(nil)
		}
		c.gzipOut.Reset(&c.out)
		return c.gzipOut, nil
	case LZ4:
		if c.lz4Out == nil {
			c.lz4Out = lz4.NewWriter(nil)
		}
		c.lz4Out.Reset(&c.out)
		return c.lz4Out, c.lz4Out.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case Zstd:
		if c.zstdOut == nil {
			c.zstdOut, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
			if err != nil {
				return nil, err
			}
		}
		c.zstdOut.Reset(&c.out)
		return c.zstdOut, nil
	default:
		return nil, fmt.Errorf("unknown codec %d", codec)
	}
}

// expand decompresses src, to at most limit bytes, and appends the result to dst. A false size stated
// in src cannot cause an allocation larger than src could really decompress to.
func expand(codec Codec, dst, src []byte, limit int) (out []byte, err error) {
	c := coders.Get().(*coder)
	defer func() { c.release(len(out) - len(dst)) }()
	c.in.Reset(src)
	defer c.in.Reset(nil)
	switch codec {
	case Gzip:
		if err := c.gzipIn.Reset(&c.in); err != nil {
			return nil, err
		}
		return readAll(dst, &c.gzipIn, len(src), limit)
	case Snappy:
		return c.expandSnappy(dst, src, limit)
	case LZ4:
		if c.lz4In == nil {
			c.lz4In = lz4.NewReader(nil)
		}
		c.lz4In.Reset(&c.in)
		return readAll(dst, c.lz4In, len(src), limit)
	case Zstd:
		return expandZstd(dst, src, limit)
	default:
		return nil, fmt.Errorf("unknown codec %d", codec)
	}
}

// readAll appends r's output to dst, up to limit bytes. compressedSize only guides
// how fast dst grows.
func readAll(dst []byte, r io.Reader, compressedSize, limit int) ([]byte, error) {
	for start := len(dst); ; {
		if len(dst) == cap(dst) {
			done := len(dst) - start
			dst = slices.Grow(dst, min(max(done, 2*compressedSize, 512), limit+1-done))
		}
		n, err := r.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		switch {
		case len(dst)-start > limit:
			return nil, errExpands
		case err == io.EOF:
			return dst, nil
		case err != nil:
			return nil, err
		}
	}
}

// zstdIn is created at start-up because it holds a channel. If it were first created inside
// a testing/synctest bubble, any use outside that bubble would crash the process.
var zstdIn, errZstd = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxExpanded))

func expandZstd(dst, src []byte, limit int) ([]byte, error) {
	most, err := zstdCapacity(src)
	if err := errors.Join(errZstd, err); err != nil {
		return nil, err
	}
	const usualWindow = 8 << 20 // a decoder refuses a window that is larger than its limit
	decoder := zstdIn
	if limit < maxExpanded && most > int64(limit) { // which is rare, so a decoder with that limit is made for it
		if decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(uint64(max(limit, usualWindow)))); err != nil {
			return nil, err
		}
		defer decoder.Close()
	}
	out, err := decoder.DecodeAll(src, dst[len(dst):])
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(out) > limit {
		return nil, errExpands
	}
	if len(dst) == 0 {
		return out, err
	}
	return append(dst, out...), err
}

// zstdCapacity walks the frames of src, and returns the most that their blocks can hold. It refuses
// a frame that states a size that its blocks cannot fill: the decoder would allocate that much at once.
func zstdCapacity(src []byte) (total int64, err error) {
	const blockHeader, maxBlock, repeated, checksum = 3, 128 << 10, 1, 4
	for len(src) > 0 {
		var frame zstd.Header
		if err := frame.Decode(src); err != nil {
			return 0, err
		}
		at, most := int64(frame.HeaderSize)+int64(frame.SkippableSize), uint64(0)
		for last := frame.Skippable; !last; most += maxBlock {
			if at+blockHeader > int64(len(src)) {
				return 0, io.ErrUnexpectedEOF
			}
			block := int64(src[at]) | int64(src[at+1])<<8 | int64(src[at+2])<<16
			size := block >> 3
			if block>>1&3 == repeated {
				size = 1
			}
			at += blockHeader + size
			last = block&1 != 0
		}
		if frame.HasCheckSum {
			at += checksum
		}
		if frame.FrameContentSize > most || at > int64(len(src)) {
			return 0, errors.New("a zstd frame states an impossible size")
		}
		src, total = src[at:], total+int64(most)
	}
	return total, nil
}

// expandSnappy accepts the xerial framing that Kafka's Java client writes, and the bare
// block that librdkafka writes. The framing states no total size, so when dst has too little
// room, src is decoded into a pooled buffer that grows until the output fits.
// Package xerial ignores up to three stray bytes after the last block.
func (c *coder) expandSnappy(dst, src []byte, most int) ([]byte, error) {
	const maxRatio = 22 // in Snappy, three bytes expand to at most 64
	limit := int(min(maxRatio*(int64(len(src))+1), int64(most)))
	spare := dst[len(dst):]
	out, err := xerial.DecodeCapped(spare[:0:min(cap(spare), limit)], src)
	if err == nil {
		return dst[:len(dst)+len(out)], nil
	}
	for room := 0; errors.Is(err, xerial.ErrDstTooSmall) && room < limit; {
		room = min(max(4*room, 2*min(len(src), limit), cap(c.snappy), 512), limit)
		c.snappy = slices.Grow(c.snappy[:0], room)
		out, err = xerial.DecodeCapped(c.snappy[:0:room], src)
	}
	switch {
	case !errors.Is(err, xerial.ErrDstTooSmall):
		return append(dst, out...), err
	case limit == most:
		return nil, errExpands
	}
	return nil, errors.New("a Snappy block states an impossible size")
}
