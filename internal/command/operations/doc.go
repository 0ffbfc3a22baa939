// Package operations has the work of each seglog command that needs a data directory's writer
// lock. The command parses the flags and prints the results. It calls an Operation either on a
// directory that it has opened, or through the socket on the one that a service has open, where
// package topic/admin answers with the same function.
//
// A call is one connection, with values in encoding/gob:
//
//	command  the number of its protocol
//	service  the number of its own; if they differ, the call ends here
//	command  the operation's name and the names of the request's fields that are set, then the request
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
//  3. gob ignores a field that it does not know. So the service refuses a request that sets a field
//     it lacks, and the zero value of a new field must ask for what was done without it.
//  4. The two ends may be of different releases. testdata/protocol.txt lists what crosses the
//     socket, and to remove, rename or reinterpret any of it takes a new protocol number.
//
// Locks: consumer.mu, then the lock that keeps a call to one message at a time.
package operations
