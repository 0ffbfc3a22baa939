//go:build !unix

package segment

import "math"

func descriptorLimit() uint64 { return math.MaxUint64 }
