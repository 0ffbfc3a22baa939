//go:build !linux

package vfs

import "errors"

// Only Linux is known to honour a reservation, so nothing else writes through a
// mapping, and the hints that serve that path have nothing to do.

func (file) Reserve(int64, int64) error     { return errors.ErrUnsupported }
func (file) WriteBack(int64, int64)         {}
func (*memory) Advise(Advice, int64, int64) {}
