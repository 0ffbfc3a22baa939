//go:build unix

package segment

import "syscall"

// descriptorLimit is how many files the process may open, or 0 if that is not known.
func descriptorLimit() uint64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // on failure it stays 0
	return uint64(limit.Cur)                             //nolint:unconvert // it is signed on some systems
}
