//go:build !unix

package vfs

// MatchOwner does nothing here, where a new directory inherits its permissions.
func MatchOwner(_, _ string) {}
