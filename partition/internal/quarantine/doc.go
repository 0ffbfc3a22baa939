// Package quarantine keeps the bytes that recovery or a repair removes from a log, so that
// an operator can still inspect them. Each file is named for the first offset that its
// bytes held.
//
// Invariant: a quarantine file is never overwritten. Torn tails expire with the records
// around them, and damaged bytes stay until someone deletes them.
//
// The package has no locks. A Files needs one caller at a time.
package quarantine
