// Package ctxmutex is a mutex whose Lock returns when a context ends or the log closes. It is
// for locks that are held while a store, a user's policy or a read of a file runs, which may
// take any time.
package ctxmutex
