// Package operations has the work of each seglog command that needs a data directory's writer
// lock. The command parses the flags and prints the results. It calls an Operation either on a
// directory that it has opened, or through the socket on the one that a service has open, where
// package topic/admin answers with the same function.
//
// A call is one connection, with values in encoding/gob:
//
//	command  the operation's name, then its request
//	service  any number of notes and events, each of which the command acknowledges
//	service  the result, and the text of any error
//
// The command may send an interrupt at any time, and still gets the result.
//
// Invariants:
//
//  1. An error crosses the socket only as text. So whatever depends on its kind is decided in
//     the operation.
//  2. No operation waits for the command while it holds a lock of the library's.
//  3. gob ignores a field that it does not know. So an operation gets a new name when its request
//     gains a field, and a service that is too old refuses the call.
//
// Locks: consumer.mu, then the lock that keeps a call to one message at a time.
package operations
