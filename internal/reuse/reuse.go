// Package reuse has the one rule for keeping a buffer from one use to the next, so that a
// buffer which grew for a burst does not stay large for good.
package reuse

import "unsafe"

// alwaysKept is the size, in bytes, up to which a buffer is not worth giving back.
const alwaysKept = 64 << 10

// IsLarge reports whether Keep might drop buf.
func IsLarge[T any](buf []T) bool {
	var element T
	return uintptr(cap(buf))*unsafe.Sizeof(element) > alwaysKept
}

// Keep returns buf emptied, for a use that needs about n elements. If buf is large and that
// is less than an eighth of it, Keep returns nil instead. Uses of one size then allocate
// nothing, and uses of mixed sizes allocate in proportion to their work.
func Keep[T any](buf []T, n int) []T {
	if IsLarge(buf) && n < cap(buf)/8 {
		return nil
	}
	return buf[:0]
}
