// Package peers measures seglog beside other embedded logs, Kafka's own storage
// engine, and the floors that a bare file sets. It is a module of its own, so that
// none of them enters the library's go.mod.
//
//	bench/peers/run                       everything, in interleaved rounds
//	bench/peers/run '^BenchmarkGet$' 3    a pattern of go test -bench, and its rounds
//
// Each log is driven at its best for one of two guarantees: when an append returns,
// it survives a kill, because the kernel has it, or it is synced. The file named after
// a log says how, and where the comparison is unequal. Reads come from the page cache.
//
// The files go under TMPDIR, so point that at the disk to measure. With -short the
// sizes shrink to a smoke test, whose figures mean nothing.
package peers
