// Package sweep sizes the tests that sweep a large space, such as every crash point or
// every byte of a file. By default such a test checks a fixed sample, so that go test is
// quick. With SEGLOG_FULL_SWEEPS=1 in the environment, as in CI, it checks the whole space.
//
// Call these functions from a test, not from a package's initialization or TestMain: the
// go command only notices the variable while tests run, and would otherwise reuse the
// cached result of a sample for a full sweep.
package sweep

import "os"

// Full reports whether SEGLOG_FULL_SWEEPS=1 is set.
func Full() bool { return os.Getenv("SEGLOG_FULL_SWEEPS") == "1" }

// Size returns sample by default, and full in a full sweep.
func Size(sample, full int) int {
	if Full() {
		return full
	}
	return sample
}
