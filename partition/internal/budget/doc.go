// Package budget is the arithmetic of disk.budget.bytes: how much space a partition
// takes, and how much more it may take. It touches no file.
//
// Invariant: a partition whose active .log stays within Usage.Room stays within its
// budget, also after the next roll. Space is counted in whole blocks, as du does.
//
// The package has no locks. A Usage reads the sizes of live segments, so its caller keeps
// appends out while it calls a method.
package budget
