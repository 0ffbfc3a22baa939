// Package peers measures seglog beside other embedded logs and stores, Kafka's own storage
// engine, and the baselines of a bare file. It is a module of its own, so that
// none of them enters the library's go.mod.
//
//	bench/peers/run                       everything, in interleaved rounds
//	bench/peers/run '^BenchmarkGet$' 3    a pattern of go test -bench, and its rounds
//
// Each log is configured for its best speed under one of two guarantees: when an append
// returns, either the kernel has the data, so that it survives a kill, or it is synced.
// The file named after a log says how, and where the comparison is unequal. Reads come
// from the page cache.
//
// The files go under TMPDIR, so point that at the disk to measure. With -short the
// sizes shrink to a smoke test, whose figures mean nothing.
package peers
