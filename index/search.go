package index

// firstAtLeast returns the index of the first of count ascending keys that is at least
// target, or count if there is none. The keys of an index are spread about evenly, so it
// starts from an interpolated guess, which avoids most of a binary search's cache misses.
func firstAtLeast(target int64, count int, key func(int) int64) int {
	if count == 0 {
		return 0
	}
	first, last := key(0), key(count-1)
	if target <= first {
		return 0
	} else if target > last {
		return count
	}
	guess := int(float64(count-1) * min(float64(uint64(target-first))/float64(uint64(last-first)), 1))
	low, high := guess, guess+1
	for reach := 8; low > 0 && key(low) >= target; reach = min(8*reach, count/8+1) {
		low, high = max(low-reach, 0), low
	}
	for reach := 8; high < count-1 && key(high) < target; reach = min(8*reach, count/8+1) {
		low, high = high, min(high+reach, count-1)
	}
	for low+1 < high {
		if middle := (low + high) / 2; key(middle) < target {
			low = middle
		} else {
			high = middle
		}
	}
	return high
}
