package segment

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/log"
)

// recoverTail does what a partition does with its last segment at start-up.
func (d testDir) recoverTail(known Known) *Segment {
	d.t.Helper()
	s := d.must(d.Scan(base, known))
	require.NoError(d.t, s.Damage())
	require.NoError(d.t, s.Extend(math.MaxInt64))
	require.NoError(d.t, s.Activate(known.Synced.Byte))
	return s
}

// requireAppendable checks that the durable .log of s holds exactly the offsets below end,
// and that appends continue from there.
func (d testDir) requireAppendable(s *Segment, end int64) {
	d.t.Helper()
	require.Equal(d.t, end, s.End().Offset)
	require.Equal(d.t, span(base, end), decode(d.t, d.afterPowerCut().read(Log)))
	require.NoError(d.t, s.Append(batches(d.t, end, next+4), limits, math.MaxInt64))
	requireOffsets(d.t, s, span(base, next+4))
}

func TestRecoveryTruncatesATornTail(t *testing.T) {
	data := batches(t, base, next)
	zeroed := slices.Clone(data)
	clear(zeroed[position(6).Byte+log.HeaderSize : position(7).Byte])
	for name, c := range map[string]struct {
		file []byte
		kept int64 // batches, of which four were synced
	}{
		"nothing after the synced position": {data[:position(4).Byte], 4},
		"whole batches":                     {data, batchCount},
		"part of a header":                  {data[:position(6).Byte+20], 6},
		"part of the records":               {data[:position(7).Byte-1], 6},
		"preallocated zeros":                {slices.Concat(data, make([]byte, 4096)), batchCount},
		"whole batches after a torn one":    {zeroed, 6},
		"a gap in the offsets":              {slices.Concat(data[:position(6).Byte], data[position(7).Byte:]), 6},
		"a repeated batch":                  {slices.Concat(data[:position(6).Byte], data[position(5).Byte:]), 6},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.write(Log, c.file)
			d.requireAppendable(d.recoverTail(Known{Synced: position(4)}), position(c.kept).Offset)
		})
	}
}

func TestRecoveryAfterAPowerCutKeepsEverySyncedBatch(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.Mode = mode
			s := d.active(base, 110)
			require.NoError(t, s.Sync())
			digests, err := s.FlushIndexes(110)
			require.NoError(t, err)
			known := Known{Synced: s.End(), Vouch: digests}
			require.NoError(t, s.Append(batches(t, 110, next), limits, math.MaxInt64))
			for seed := range uint64(sweep.Size(15, 300)) {
				crashed := dirOn(t, d.disk.Crash(rand.New(rand.NewPCG(seed, 0))))
				recovered := crashed.recoverTail(known)
				end := recovered.End().Offset
				require.GreaterOrEqual(t, end, known.Synced.Offset, "seed %d", seed)
				crashed.requireAppendable(recovered, end)
			}
		})
	}
}

func TestScanReportsDamageBelowTheSyncedPosition(t *testing.T) {
	data := batches(t, base, next)
	flipped := func(at int64) []byte {
		file := slices.Clone(data)
		file[at] ^= 1
		return file
	}
	for name, c := range map[string]struct {
		file     []byte
		from, to int64 // the damaged batches
	}{
		"the first batch":  {flipped(fields["value"]), 0, 1},
		"a length":         {flipped(position(4).Byte + fields["length"]), 4, 5},
		"a base offset":    {flipped(position(4).Byte + fields["base offset"]), 4, 5},
		"the last batch":   {flipped(position(9).Byte + fields["CRC"]), 9, 10},
		"zeroed batches":   {slices.Concat(data[:position(2).Byte], make([]byte, 3*batchSize), data[position(5).Byte:]), 2, 5},
		"a shortened file": {data[:position(8).Byte+30], 8, 10},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.write(Log, c.file)
			d.forbidWrites()
			s := d.must(d.Scan(base, Known{Synced: position(batchCount)}))
			require.Equal(t, position(c.from), damagePosition(t, s.Damage()))
			require.Equal(t, position(batchCount), s.End())
			requireDamage(t, s, position(c.from).Offset, position(c.to).Offset)
		})
	}
}

func TestScanAcceptsAGapOnlyUpToDenseFrom(t *testing.T) {
	for name, c := range map[string]struct {
		denseFrom int64
		want      error
	}{
		"no gaps allowed":        {0, log.ErrCorrupt},
		"the gap ends above it":  {111, log.ErrCorrupt},
		"the gap ends at it":     {112, nil},
		"the gap ends before it": {next, nil},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			data := slices.Concat(batches(t, base, 108), batches(t, 112, next))
			d.write(Log, data)
			s := d.must(d.Scan(base, Known{Synced: log.Position{Byte: int64(len(data)), Offset: next}, DenseFrom: c.denseFrom}))
			require.ErrorIs(t, s.Damage(), c.want)
			if c.want != nil {
				return
			}
			require.True(t, s.Info().Gaps)
			requireOffsets(t, s, slices.Concat(span(base, 108), span(112, next)))
			got, err := readFrom(t, s, 109, logSize)
			require.NoError(t, err)
			require.Equal(t, span(112, next), got, "a read from inside the gap")
		})
	}
}

func TestScanReadsTheWholeLogOnlyIfTheDigestsDoNotMatch(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(d testDir)
		readsAll bool
	}{
		"intact indexes":             {func(testDir) {}, false},
		"entries beyond the digests": {func(d testDir) { d.write(OffsetIndex, append(d.read(OffsetIndex), "unsynced"...)) }, false},
		"a damaged offset index":     {func(d testDir) { d.flip(OffsetIndex, 7) }, true},
		"a damaged time index":       {func(d testDir) { d.flip(TimeIndex, 7) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			s := d.active(base, next)
			require.NoError(t, s.Sync())
			digests, err := s.FlushIndexes(next)
			require.NoError(t, err)
			d = d.afterPowerCut()
			c.change(d)

			before := d.disk.Usage().BytesRead
			scanned := d.must(d.Scan(base, Known{Synced: s.End(), Vouch: digests}))
			require.Equal(t, c.readsAll, d.disk.Usage().BytesRead-before >= logSize)
			require.Equal(t, s.Info(), scanned.Info())
			requireOffsets(t, scanned, span(base, next))
			again, err := scanned.FlushIndexes(next)
			require.NoError(t, err)
			require.Equal(t, digests, again)
		})
	}
}

func TestExtendStopsAtItsLimit(t *testing.T) {
	d := newDir(t)
	d.write(Log, batches(t, base, next))
	d.forbidWrites()
	s := d.must(d.Scan(base, Known{Synced: position(0)}))
	for _, c := range []struct{ limit, batches int64 }{{0, 0}, {3*batchSize - 1, 2}, {3 * batchSize, 3}, {batchSize, 3}, {math.MaxInt64, batchCount}} {
		require.NoError(t, s.Extend(c.limit))
		require.Equal(t, position(c.batches), s.End(), "limit %d", c.limit)
		requireOffsets(t, s, span(base, s.End().Offset))
	}
}

func TestLastBatch(t *testing.T) {
	data := batches(t, base, next)
	oldFormat := slices.Clone(data)
	oldFormat[position(9).Byte+fields["magic"]] = 1
	for name, c := range map[string]struct {
		file    []byte
		batches int64
		want    error
	}{
		"an empty file":                  {nil, 0, nil},
		"a torn tail":                    {data[:logSize-1], 9, nil},
		"damage before the last batch":   {slices.Concat(make([]byte, batchSize), data[batchSize:]), batchCount, nil},
		"a tail in Kafka's older format": {oldFormat, 9, log.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.write(Log, c.file)
			end, err := d.LastBatch(base)
			require.ErrorIs(t, err, c.want)
			require.Equal(t, position(c.batches), end)
		})
	}
}
