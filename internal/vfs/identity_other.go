//go:build !linux

package vfs

func birthOf(DirFS) birth { return birth{} }
