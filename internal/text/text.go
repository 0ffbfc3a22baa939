// Package text decodes what users give as text.
package text

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errNotUTF16 = errors.New("the input starts as UTF-16 does, but is UTF-32, binary or cut short; save it as UTF-8")

// NewDecoder drops a byte-order mark, and converts UTF-16 that has one to UTF-8. It copies
// any other input as it is. It fails at the first character that does not convert cleanly.
func NewDecoder() transform.Transformer { return strict{unicode.BOMOverride(transform.Nop)} }

// strict checks the output of a decoder that reports no errors itself. That decoder writes
// U+FFFD for invalid UTF-16, and turns UTF-32 into text with zeros between the characters.
type strict struct{ transform.Transformer }

func (s strict) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = s.Transformer.Transform(dst, src, atEOF)
	in, out := src[:nSrc], dst[:nDst]
	copied := bytes.Equal(in, out) || bytes.Equal(bytes.TrimPrefix(in, []byte("\ufeff")), out)
	if copied {
		return nDst, nSrc, err
	}
	signsOfFailure := "\x00"
	givenReplacements := bytes.Count(in, []byte("\xff\xfd")) + bytes.Count(in, []byte("\xfd\xff"))
	if bytes.Count(out, []byte("\ufffd")) > givenReplacements {
		signsOfFailure += "\ufffd"
	}
	if i := bytes.IndexAny(out, signsOfFailure); i >= 0 {
		return i, nSrc, errNotUTF16
	}
	return nDst, nSrc, err
}
