//go:build !(amd64 || arm64) || purego

package prefetch

// Bytes does nothing here.
func Bytes([]byte) {}
