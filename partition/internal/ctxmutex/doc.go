// Package ctxmutex is a mutex whose Lock returns when a context ends. It is for locks
// that are held while a store or a user's policy runs, which may take any time.
package ctxmutex
