package retention

// Reason is why a segment is dropped. All joins the reasons of its policies with " and ".
type Reason string

// The reasons.
const (
	ByAge    Reason = "age"
	BySize   Reason = "size"
	ByOffset Reason = "offset"
	ByBudget Reason = "disk budget"
	// ByPolicy is for a policy from outside this package.
	ByPolicy Reason = "policy"
)

// Drop is a segment that a retention run dropped, or in a dry run would drop.
type Drop struct {
	Segment
	Reason Reason
}

// Result is what a retention run did.
type Result struct {
	// Dropped is oldest first.
	Dropped []Drop
	// Bytes is the total size of the dropped segments' .log files.
	Bytes int64
	// Uploaded counts the segments that were copied to the cold tier, and Evicted
	// those whose local copy was deleted. Both kinds are still in the log. A dry run
	// counts neither.
	Uploaded, Evicted int
}

// Decide returns the segments that the policy p would drop from l.
func Decide(p Policy, l Log) Result {
	var result Result
	for i, why := range reasons(p, l) {
		result.Dropped = append(result.Dropped, Drop{l.Sealed[i], why})
		result.Bytes += l.Sealed[i].Bytes
	}
	return result
}
