package log

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/seglog/seglog/internal/testkit/sweep"
)

func encode(tb require.TestingT, codec Codec, records ...Record) Batch {
	b, err := (&Encoding{Codec: codec, MaxSize: MaxBatchSize, Now: 1000, Latest: math.MaxInt64}).Encode(nil, records)
	require.NoError(tb, err)
	return b
}

func decode(b Batch) (records []Record, err error) {
	var d Decoder
	for err = d.Reset(b); err == nil && d.More(); {
		var r Record
		if err = d.Next(&r); err == nil {
			records = append(records, r)
		}
	}
	return records, err
}

func TestSkip(t *testing.T) {
	b := encode(t, LZ4, Record{Value: []byte{0}}, Record{Value: []byte{1}}, Record{Value: []byte{2}})
	b.SetBaseOffset(10)
	for offset, want := range map[int64]int64{0: 10, 10: 10, 11: 11, 12: 12, 99: 12} {
		var d Decoder
		var r Record
		require.NoError(t, d.Reset(b))
		d.Skip(offset)
		require.NoError(t, d.Next(&r))
		require.Equal(t, want, r.Offset)
		require.Equal(t, []byte{byte(want - 10)}, r.Value)
	}
}

func TestRoundTrip(t *testing.T) {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 200))
	rapid.Check(t, func(t *rapid.T) {
		records := make([]Record, rapid.IntRange(1, 80).Draw(t, "count"))
		for i := range records {
			r := Record{Offset: 7 + int64(i), Time: time.UnixMilli(rapid.Int64Min(0).Draw(t, "time")), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
			for range rapid.IntRange(0, 3).Draw(t, "headers") {
				r.Headers = append(r.Headers, Header{rapid.String().Draw(t, "name"), field.Draw(t, "header")})
			}
			records[i] = r
		}
		b := encode(t, Codec(rapid.IntRange(0, 4).Draw(t, "codec")), records...)
		b.SetBaseOffset(7)
		got, err := decode(b)
		require.NoError(t, err)
		require.Equal(t, records, got)

		records = records[:rapid.IntRange(1, len(records)).Draw(t, "kept")]
		cut, err := b.Before(7 + int64(len(records)))
		require.NoError(t, err)
		want := encode(t, b.codec(), records...)
		want.SetBaseOffset(7)
		require.Equal(t, want, cut, "a truncated batch is the batch of the records that stay")
	})
}

const xerialHeader = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"

func TestKafkasFraming(t *testing.T) {
	noise := make([]byte, 200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise[:100<<10])
	for codec, start := range map[Codec]string{Gzip: "\x1f\x8b", Snappy: xerialHeader, LZ4: "\x04\x22\x4d\x18\x60\x40\x82", Zstd: "\x28\xb5\x2f\xfd"} {
		b := encode(t, codec, Record{Value: noise})
		require.Equal(t, start, string(b[HeaderSize:][:len(start)]))
		require.Less(t, len(b), 120<<10)
		got, err := decode(b)
		require.NoError(t, err)
		require.Equal(t, noise, got[0].Value)
	}

	plain := encode(t, Uncompressed, Record{Value: noise})
	got, err := decode(withBody(Snappy, snappy.Encode(nil, plain[HeaderSize:])))
	require.NoError(t, err, "a bare Snappy block")
	require.Equal(t, noise, got[0].Value)
}

// The framing is built here by hand, so that a new version of the codec module cannot
// change the bytes on disk unnoticed.
func TestSnappyFraming(t *testing.T) {
	noise := make([]byte, 100<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, plain := range map[string][]byte{
		"empty": {}, "one byte": {1}, "one full block": noise[:32<<10], "incompressible": noise, "highest ratio": make([]byte, 1<<20),
	} {
		framed := []byte(xerialHeader)
		for block := range slices.Chunk(plain, 32<<10) {
			block = snappy.Encode(nil, block)
			framed = append(be.AppendUint32(framed, uint32(len(block))), block...)
		}
		b, err := compress(withBody(Snappy, plain))
		require.NoError(t, err)
		require.Equal(t, framed, []byte(b[HeaderSize:]), name)

		for _, src := range [][]byte{framed, snappy.Encode(nil, plain)} {
			for _, room := range []int{0, len(plain) / 2, len(plain)} {
				got, err := new(coder).expandSnappy(append(make([]byte, 0, 4+room), "kept"...), src, maxExpanded)
				require.NoError(t, err, name)
				require.Equal(t, "kept"+string(plain), string(got), name)
			}
			_, err = expand(Snappy, nil, src[:len(src)-1], maxExpanded)
			require.Error(t, err, name)
		}
	}
}

// A coder that is new to the pool has no buffer yet, and an empty input suggests no size for one.
func TestEmptySnappyBodyIsMalformed(t *testing.T) {
	_, err := new(coder).expandSnappy(nil, nil, maxExpanded)
	require.Error(t, err)
}

// withBody returns a batch that says it has one record, in body.
func withBody(codec Codec, body []byte) Batch {
	b := make(Batch, HeaderSize)
	b[magicAt], b[attributesAt+1], b[countAt+3] = magic, byte(codec), 1
	b = append(b, body...)
	b.finish()
	return b
}

func TestBatchThatDecompressesPastTheLimit(t *testing.T) {
	// Each codec has to produce 256 MiB before it fails, which only a full sweep pays for.
	// The first cases reach the same three checks without writing that memory.
	const blocks = MaxBatchSize/(128<<10) + 1
	frame := binary.LittleEndian.AppendUint32([]byte("\x28\xb5\x2f\xfd\x80\x50"), blocks<<17)
	frame = slices.Concat(frame, bytes.Repeat([]byte{2, 0, 16, 0}, blocks-1), []byte{3, 0, 16, 0})
	_, err := decode(withBody(Zstd, frame))
	require.ErrorIs(t, err, errExpands)
	untouched := make([]byte, 0, MaxBatchSize)
	_, err = readAll(untouched, endless{}, 0, maxExpanded)
	require.ErrorIs(t, err, errExpands)
	oversized := append(binary.AppendUvarint(nil, maxExpanded+1), make([]byte, MaxBatchSize/21)...)
	_, err = (&coder{snappy: untouched}).expandSnappy(nil, oversized, maxExpanded)
	require.ErrorIs(t, err, errExpands)
	if !sweep.Full() {
		return
	}

	// Frames and blocks can follow each other, which makes a huge batch cheap to build.
	const piece = 1 << 20
	for _, codec := range []Codec{Gzip, Snappy, Zstd} {
		b, err := compress(withBody(codec, make([]byte, piece)))
		require.NoError(t, err)
		head, repeated := b[HeaderSize:HeaderSize], b[HeaderSize:]
		if codec == Snappy {
			head, repeated = repeated[:len(xerialHeader)], repeated[len(xerialHeader):]
		}
		_, err = decode(withBody(codec, slices.Concat(head, bytes.Repeat(repeated, MaxBatchSize/piece))))
		require.ErrorIs(t, err, errExpands, "codec %d", codec)
		runtime.GC()
	}
}

// endless claims to fill every buffer, and writes nothing.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestNoLengthCausesALargeAllocation(t *testing.T) {
	const claim = 200 << 20
	counted := withBody(Uncompressed, []byte{12, 0, 0, 0, 1, 1, 0})
	be.PutUint32(counted[countAt:], claim)
	for name, b := range map[string]Batch{
		"records": counted,
		"record":  withBody(Uncompressed, binary.AppendVarint(nil, claim)),
		"headers": withBody(Uncompressed, binary.AppendVarint([]byte{20, 0, 0, 0, 1, 1}, claim)),
		"snappy":  withBody(Snappy, append(binary.AppendUvarint(nil, claim), 0, 0)),
		"xerial":  withBody(Snappy, be.AppendUint32([]byte(xerialHeader), claim)),
		"zstd":    withBody(Zstd, append(binary.LittleEndian.AppendUint32([]byte("\x28\xb5\x2f\xfd\xa0"), claim), 1, 0, 0)),
	} {
		require.Less(t, allocated(func() { _, err := decode(b); require.Error(t, err, name) }), uint64(8<<20), name)
	}

	path, b := filepath.Join(t.TempDir(), "log"), encode(t, Uncompressed, Record{})
	be.PutUint32(b[lengthAt:], 50<<20)
	require.NoError(t, os.WriteFile(path, b, 0o600))
	require.NoError(t, os.Truncate(path, 60<<20))
	f, err := Open(path)
	require.NoError(t, err)
	defer f.Close()
	require.Less(t, allocated(func() { _, _, err := f.Read(nil, Position{}, 60<<20); require.ErrorIs(t, err, ErrCorrupt) }), uint64(8<<20))
}

func TestMalformedRecords(t *testing.T) {
	for name, body := range map[string][]byte{
		"bytes after the last record": {12, 0, 0, 0, 1, 1, 0, 0},
		"fields short of the length":  {14, 0, 0, 0, 1, 1, 0, 0},
		"a key past the record":       {12, 0, 0, 0, 8, 1, 0},
		"a length of -2":              {12, 0, 0, 0, 3, 1, 0},
		"an offset past the batch":    {12, 0, 0, 2, 1, 1, 0},
		"a negative header count":     {12, 0, 0, 0, 1, 1, 1},
		"a null header key":           {16, 0, 0, 0, 1, 1, 2, 1, 1},
	} {
		_, err := decode(withBody(Uncompressed, body))
		require.ErrorIs(t, err, errRecord, name)
	}
}

func seeds(f *testing.F) (batches []Batch) {
	for codec := range Zstd + 1 {
		batches = append(batches, encode(f, codec, Record{Key: []byte("k"), Headers: []Header{{Key: "h"}}}, Record{Value: bytes.Repeat([]byte("value"), 30)}))
	}
	return batches
}

// FuzzBatch checks that whatever decodes stays inside its batch, and can be truncated.
func FuzzBatch(f *testing.F) {
	for _, b := range seeds(f) {
		f.Add([]byte(b))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(data)
		if !b.plausible() {
			return
		}
		b.Marker()
		records, err := decode(b)
		for _, r := range records {
			require.True(t, b.BaseOffset() <= r.Offset && r.Offset < b.NextOffset())
		}
		if last := len(records) - 1; err == nil && last > 0 {
			cut, err := b.Before(records[last].Offset)
			require.NoError(t, err)
			kept, err := decode(cut)
			require.NoError(t, err)
			require.Equal(t, records[:last], kept)
		}
	})
}

// FuzzCodec checks that whatever expands also survives a round trip.
func FuzzCodec(f *testing.F) {
	for _, b := range seeds(f)[1:] {
		f.Add(uint8(b.codec()), []byte(b[HeaderSize:]))
	}
	f.Fuzz(func(t *testing.T, codec uint8, data []byte) {
		plain, err := expand(Codec(codec), nil, data, maxExpanded)
		if err != nil || len(plain) == 0 || len(plain) > 1<<20 {
			return
		}
		b, err := compress(withBody(Codec(codec), plain))
		require.NoError(t, err)
		again, err := expand(Codec(codec), nil, b[HeaderSize:], maxExpanded)
		require.NoError(t, err)
		require.Equal(t, plain, again)
	})
}
