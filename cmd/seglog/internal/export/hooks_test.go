package export

import "testing"

// SplitAt lowers splitBytes for one test.
func SplitAt(t *testing.T, bytes int) {
	before := splitBytes
	splitBytes = bytes
	t.Cleanup(func() { splitBytes = before })
}
