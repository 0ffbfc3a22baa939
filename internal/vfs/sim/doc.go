// Package sim is a disk in memory for tests to crash and fail.
//
// It tracks what a program reads, as from the page cache, separately from what is
// durable. A crash keeps any subset of the unsynced directory changes and sectors. Each
// other sector is lost, torn or zeroed; bytes that no write changed stay as they are.
// After a failed sync, some unsynced writes never become durable although reads still
// return them, as on Linux. In every Mode the disk refuses to shrink or remove a mapped
// file, because Windows does.
//
// # Locks
//
// One mutex, Disk.mu, guards a whole disk and makes each operation atomic. A Hook runs
// without that mutex, so it may block or call the disk's methods.
package sim
