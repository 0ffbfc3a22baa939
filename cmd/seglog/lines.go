package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lineReader splits input into lines, which end in LF, in CRLF, or with the input.
type lineReader struct {
	in     *bufio.Reader
	limit  int    // the longest line, in bytes
	number int    // of the line that next last returned or failed on
	spare  []byte // unused part of the allocation that short lines share
}

// newLineReader drops a byte-order mark, and converts UTF-16 that has one to UTF-8.
// All other bytes are kept as they are, since a value may be binary. It calls
// beforeRead before each read of in, which may block.
func newLineReader(in io.Reader, limit int, beforeRead func()) *lineReader {
	// The decoder reads 4 KiB at a time. Without this buffer, beforeRead would run as often.
	raw := bufio.NewReaderSize(notifyingReader{in, beforeRead}, 1<<20)
	decoded := transform.NewReader(raw, &eagerDecoder{Transformer: unicode.BOMOverride(transform.Nop)})
	return &lineReader{in: bufio.NewReaderSize(decoded, 64<<10), limit: limit}
}

// notifyingReader calls beforeRead before each Read.
type notifyingReader struct {
	in         io.Reader
	beforeRead func()
}

func (r notifyingReader) Read(p []byte) (int, error) {
	r.beforeRead()
	return r.in.Read(p)
}

// eagerDecoder delivers a very short first line, such as "1\n", at once. BOMOverride
// alone would hold it back until a third byte came, or the input ended.
type eagerDecoder struct {
	transform.Transformer
	started bool
}

func (d *eagerDecoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	shortFirstLine := !d.started && len(src) < 3 && bytes.IndexByte(src, '\n') >= 0
	nDst, nSrc, err = d.Transformer.Transform(dst, src, atEOF || shortFirstLine)
	d.started = d.started || nSrc > 0
	return nDst, nSrc, err
}

// next returns a line without its line ending, or io.EOF. The caller owns the bytes.
func (l *lineReader) next() (line []byte, err error) {
	l.number++
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = l.in.ReadSlice('\n')
		if len(line)+len(part) > l.limit {
			return nil, fmt.Errorf("it is longer than %s, which no batch can hold", formatBytes(int64(l.limit)))
		}
		if line == nil {
			line = l.clone(part)
		} else {
			line = append(line, part...)
		}
	}
	unterminated := errors.Is(err, io.EOF) && len(line) > 0
	if err != nil && !unterminated {
		return nil, err
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	switch {
	case l.number > 1:
	case unterminated && bytes.IndexByte(line, '\r') >= 0:
		return nil, errors.New(`the input ends its lines with CR alone; convert it with tr '\r' '\n'`)
	case hasZerosOfWideText(line):
		return nil, errors.New("the input looks like UTF-32, or UTF-16 with no byte-order mark; save it as UTF-8")
	}
	return line, nil
}

// clone copies part into a shared allocation, which saves one allocation for each line.
func (l *lineReader) clone(part []byte) []byte {
	if len(l.spare) <= len(part) {
		l.spare = make([]byte, max(len(part), 256<<10))
	}
	n := copy(l.spare, part)
	cloned := l.spare[:n:n]
	l.spare = l.spare[n:]
	return cloned
}

// hasZerosOfWideText reports whether a line has a zero byte at both ends, as in UTF-32, or
// starts with one in every other place, as in UTF-16. A binary value may have other zeros.
func hasZerosOfWideText(line []byte) bool {
	if len(line) > 0 && line[0] == 0 && line[len(line)-1] == 0 {
		return true
	}
	for i := range min(len(line), 16) - 1 {
		if (line[i] == 0) == (line[i+1] == 0) {
			return false
		}
	}
	return len(line) >= 4
}
