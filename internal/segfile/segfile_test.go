package segfile_test

import (
	"bytes"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

func TestDerivedListsTheSealBeforeTheIndexes(t *testing.T) {
	require.Equal(t, []string{string(segment.Seal), string(segment.OffsetIndex), string(segment.TimeIndex)}, segfile.Derived)
}

// badSectors is a file in which a read fails if it includes an x.
type badSectors string

func (f badSectors) ReadAt(p []byte, at int64) (int, error) {
	n, err := strings.NewReader(string(f)).ReadAt(p, at)
	if bytes.ContainsRune(p[:n], 'x') {
		return 0, syscall.EIO
	}
	return n, err
}

func TestWithoutDamageReadsOnlyWhatItReturns(t *testing.T) {
	damage := func(from, to int64) segment.Damage {
		return segment.Damage{From: log.Position{Byte: from}, To: log.Position{Byte: to}}
	}
	for name, test := range map[string]struct {
		file    badSectors
		damaged []segment.Damage
		want    string
		wantErr error
	}{
		"no damage":       {file: "abcdef", want: "abcdef"},
		"a longer file":   {file: "abcdefxx", want: "abcdef"},
		"a shorter file":  {file: "abcd", want: "abcd", wantErr: io.ErrUnexpectedEOF},
		"in the middle":   {file: "abxxef", damaged: []segment.Damage{damage(2, 4)}, want: "abef"},
		"at both ends":    {file: "xbcdxx", damaged: []segment.Damage{damage(0, 1), damage(4, 6)}, want: "bcd"},
		"missing batches": {file: "abcdef", damaged: []segment.Damage{damage(3, 3)}, want: "abcdef"},
		"everything":      {file: "xxxxxx", damaged: []segment.Damage{damage(0, 2), damage(2, 6)}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := io.ReadAll(segfile.WithoutDamage(test.file, 6, test.damaged))
			require.ErrorIs(t, err, test.wantErr)
			require.Equal(t, test.want, string(got))
		})
	}
}
