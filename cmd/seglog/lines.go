package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/seglog/seglog/internal/text"
)

// lineReader splits input into lines, which end in LF, in CRLF, or with the input.
type lineReader struct {
	in     *bufio.Reader
	limit  int
	number int // of the last line asked for
	ended  bool
	spare  []byte // for short lines to share
}

func newLineReader(in io.Reader, limit int) (*lineReader, error) {
	decoded, err := text.Decode(in)
	return &lineReader{in: bufio.NewReaderSize(decoded, 1<<20), limit: limit}, err
}

// ready reports whether there is a line that next need not wait for.
func (l *lineReader) ready() bool {
	buffered, _ := l.in.Peek(l.in.Buffered())
	return bytes.IndexByte(buffered, '\n') >= 0
}

// next returns a line without its end, which the caller may keep, or io.EOF.
func (l *lineReader) next() (line []byte, err error) {
	if l.number++; l.ended { // a terminal would wait for more
		return nil, io.EOF
	}
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		if part, err = l.in.ReadSlice('\n'); len(line)+len(part) > l.limit {
			return nil, fmt.Errorf("it is longer than %s, which no batch can hold", formatBytes(int64(l.limit)))
		}
		if line == nil {
			line = l.keep(part)
		} else {
			line = append(line, part...)
		}
	}
	if l.ended = errors.Is(err, io.EOF); err != nil && (!l.ended || len(line) == 0) {
		return nil, err
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	switch {
	case l.number > 1:
	case l.ended && bytes.IndexByte(line, '\r') >= 0:
		return nil, errors.New(`the input ends its lines with CR alone; convert it with tr '\r' '\n'`)
	case looksLikeUTF16(line):
		return nil, errors.New("the input looks like UTF-16 with no byte-order mark; save it as UTF-8")
	}
	return line, nil
}

func (l *lineReader) keep(part []byte) (kept []byte) {
	if len(l.spare) <= len(part) {
		l.spare = make([]byte, max(len(part), 256<<10))
	}
	n := copy(l.spare, part)
	kept, l.spare = l.spare[:n:n], l.spare[n:]
	return kept
}

// looksLikeUTF16 reports whether every other byte is zero at the start of a line.
func looksLikeUTF16(line []byte) bool {
	for i := range min(len(line), 16) - 1 {
		if (line[i] == 0) == (line[i+1] == 0) {
			return false
		}
	}
	return len(line) >= 4
}
