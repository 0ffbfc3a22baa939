package meta

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/segment"
)

const (
	cursorPrefix, cursorSuffix               = "seglog.", ".cursor"
	cursorKind                 sidefile.Kind = "CURS"
	maxCursorName                            = 255
)

// Cursor is what a cursor's file holds.
type Cursor struct {
	Name   string
	Offset int64
}

// CursorFile is the file of a cursor in dir. It is named for the hash of the cursor's name,
// so that any name is safe on any file system.
func CursorFile(dir *segment.Dir, name string) File {
	return File{Root(dir).Join(cursorFileName(name)), cursorKind}
}

func cursorFileName(name string) string {
	return fmt.Sprintf("%s%016x%s", cursorPrefix, xxhash.Sum64String(name), cursorSuffix)
}

// CheckCursorName says why a cursor cannot have a name, or returns nil.
func CheckCursorName(name string) error {
	isText := utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
	if name == "" || len(name) > maxCursorName || !isText {
		return fmt.Errorf("a cursor cannot be named %q; use 1 to %d bytes of text with no control characters", name, maxCursorName)
	}
	return nil
}

// Encode returns the payload of the cursor's file.
func (c Cursor) Encode() []byte { return append(sidefile.Encode(nil, &c.Offset), c.Name...) }

// ReadCursor reads a cursor's file. settled means that both slots hold the cursor.
func ReadCursor(file File) (c Cursor, settled bool, err error) {
	state, err := file.Read()
	if err != nil {
		return c, false, err
	}
	name, err := sidefile.Decode(file.Path.String(), state.Payload, &c.Offset)
	c.Name = string(name)
	if err == nil && (c.Offset < 0 || file.Path.Base() != cursorFileName(c.Name)) {
		err = sidefile.Corrupt(file.Path.String(), "it holds another cursor, or none")
	}
	return c, state.Settled, err
}

// ReadCursors returns the offset of each cursor in a listing, and the names of those whose
// two slots differ.
func ReadCursors(l Listing) (offsets map[string]int64, unsettled []string, err error) {
	offsets = map[string]int64{}
	for _, file := range l.CursorFiles() {
		cursor, settled, err := ReadCursor(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue // a running writer deleted it after the listing
		} else if err != nil {
			return nil, nil, err
		}
		offsets[cursor.Name] = cursor.Offset
		if !settled {
			unsettled = append(unsettled, cursor.Name)
		}
	}
	return offsets, unsettled, nil
}
