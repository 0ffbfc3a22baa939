// Package bench measures seglog through its public API, and in the same run a baseline
// that does the same I/O on a bare file. The baselines have "floor" in their names.
//
//	go test -run '^$' -bench . ./bench
//
// The files go under TMPDIR, so point that at the disk to measure.
package bench
