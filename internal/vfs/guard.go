package vfs

import (
	"errors"
	"io"
	"runtime/debug"
)

// ErrFault is the cause when touching a mapping faults.
var ErrFault = errors.New("memory fault in a mapped file: it was shortened, or the disk failed")

// Guard turns a memory fault in the calling function into ErrFault:
//
//	defer vfs.Guard(debug.SetPanicOnFault(true), &err)
func Guard(previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	switch r := recover(); r.(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = ErrFault
	default:
		panic(r) // any other panic is a bug, and must not be hidden
	}
}

// memory is a Mapping made by the operating system.
type memory struct{ data []byte }

func (m *memory) Bytes() []byte { return m.data }

func (m *memory) ReadAt(p []byte, off int64) (n int, err error) {
	if off+int64(len(p)) > int64(len(m.data)) {
		return 0, io.EOF
	}
	defer Guard(debug.SetPanicOnFault(true), &err)
	return copy(p, m.data[off:]), nil
}

func (m *memory) WriteAt(p []byte, off int64) (n int, err error) {
	if off+int64(len(p)) > int64(len(m.data)) {
		return 0, io.ErrShortWrite
	}
	defer Guard(debug.SetPanicOnFault(true), &err)
	return copy(m.data[off:], p), nil
}
