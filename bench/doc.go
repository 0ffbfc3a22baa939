// Package bench measures seglog through its public API, beside the floors that a
// bare file sets in the same run:
//
//	go test -run '^$' -bench . ./bench
//
// The files go under TMPDIR, so point that at the disk to measure.
package bench
