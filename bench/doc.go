// Package bench measures seglog at scale and through a cold store, by its public API:
//
//	go test -run '^$' -bench . ./bench
//
// The files go under TMPDIR, so point that at the disk to measure. The speed of
// appends and reads, beside other logs, is measured by the module in bench/peers.
package bench
