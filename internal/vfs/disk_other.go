//go:build !linux

package vfs

import "errors"

// Only Linux is known to guarantee preallocated space. Other systems therefore never write
// through a mapping, and do not need the hints that speed such writes up.

func (file) Reserve(int64, int64) error     { return errors.ErrUnsupported }
func (file) WriteBack(int64, int64)         {}
func (*memory) Advise(Advice, int64, int64) {}
