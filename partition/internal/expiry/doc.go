// Package expiry decides what a retention run does: whether the active segment rolls,
// which local copies are evicted, and which segments the retention policy drops. It
// changes nothing, so a read-only partition uses it too, for dry runs.
//
// Invariant: the answer is always a number of the oldest segments, so the log stays
// contiguous.
//
// The package has no locks. Decide runs the user's policy, so its caller must hold no
// lock that an append, a read or Close needs.
package expiry
