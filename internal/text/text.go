// Package text reads text as people and their editors save it.
package text

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Decode drops the byte-order mark at the start of r, and turns UTF-16 that has
// one into UTF-8. Anything else passes as it is. It waits for no more of r than it
// needs to tell.
func Decode(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(r)
	if first, err := in.Peek(1); err != nil {
		return bytes.NewReader(nil), ignoreEOF(err)
	} else if first[0] != 0xef && first[0] < 0xfe {
		return in, nil
	}
	mark, err := in.Peek(4)
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(mark, []byte("\xef\xbb\xbf")):
		_, _ = in.Discard(3) // which Peek has buffered
		return in, ignoreEOF(err)
	case bytes.HasPrefix(mark, []byte("\xff\xfe\x00\x00")):
		return nil, errors.New("the input is UTF-32; save it as UTF-8")
	case bytes.HasPrefix(mark, []byte("\xff\xfe")):
		order = binary.LittleEndian
	case bytes.HasPrefix(mark, []byte("\xfe\xff")):
		order = binary.BigEndian
	default:
		return in, ignoreEOF(err)
	}
	_, _ = in.Discard(2)
	return &utf16Reader{in: in, order: order}, ignoreEOF(err)
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var errUTF16 = errors.New("the input starts as UTF-16, but is not valid as that; save it as UTF-8")

type utf16Reader struct {
	in      *bufio.Reader
	order   binary.ByteOrder
	decoded []byte
	err     error
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.err == nil && (len(u.decoded) == 0 || len(u.decoded) < len(p) && u.in.Buffered() >= 4) {
		var r rune
		if r, u.err = u.unit(); u.err == nil && utf16.IsSurrogate(r) {
			low, _ := u.unit() // zero after an error, which makes no pair
			if r = utf16.DecodeRune(r, low); r == unicode.ReplacementChar {
				u.err = errUTF16
			}
		}
		if u.err == nil {
			u.decoded = utf8.AppendRune(u.decoded, r)
		}
	}
	n := copy(p, u.decoded)
	if u.decoded = u.decoded[n:]; n > 0 {
		return n, nil
	}
	return 0, u.err
}

func (u *utf16Reader) unit() (rune, error) {
	unit, err := u.in.Peek(2)
	if len(unit) == 1 && errors.Is(err, io.EOF) {
		return 0, errUTF16
	} else if err != nil {
		return 0, err
	}
	r := rune(u.order.Uint16(unit))
	_, _ = u.in.Discard(2)
	return r, nil
}
