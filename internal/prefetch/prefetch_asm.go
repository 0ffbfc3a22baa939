//go:build (amd64 || arm64) && !purego

package prefetch

// Bytes starts to load b into the processor's cache, and does not wait. b need not be mapped.
//
//go:noescape
func Bytes(b []byte)
