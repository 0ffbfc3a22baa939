package keyindex

import (
	"cmp"
	"slices"
)

// sorted returns entries, which are in the order of their offsets, in the order of a run. Hashes
// are spread evenly, so one pass that groups them by range leaves little else to do.
func sorted(entries []entry) []entry {
	groups := int64(len(entries)/2 + 1)
	next := make([]int32, groups+1) // where each group's next entry goes
	for _, e := range entries {
		next[bucketOf(e.hash, groups)+1]++
	}
	for i := range groups {
		next[i+1] += next[i]
	}
	result := make([]entry, len(entries))
	for _, e := range entries {
		group := bucketOf(e.hash, groups)
		result[next[group]] = e
		next[group]++
	}
	var start int32
	for _, end := range next {
		sortGroup(result[start:end])
		start = end
	}
	return result
}

func sortGroup(group []entry) {
	if len(group) > 16 { // it has a key that is used often
		slices.SortFunc(group, func(a, b entry) int { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.offset, b.offset)) })
		return
	}
	for i := range group {
		for j := i; j > 0 && group[j].hash < group[j-1].hash; j-- {
			group[j], group[j-1] = group[j-1], group[j]
		}
	}
}
