package topic

import (
	"fmt"
	"math"
)

// Throughput is the input of PlanPartitions. Its rates are all in one unit, such as
// bytes a second.
type Throughput struct {
	// Target is the rate that the whole topic must carry.
	Target float64
	// Producer is the rate at which one partition can be written, and Consumer the rate at
	// which one group member can process records.
	Producer, Consumer float64
	// Headroom is the fraction to add to Target for growth: 0.5 adds 50%.
	Headroom float64
}

// Plan is how many partitions a Throughput needs.
type Plan struct {
	ForProducers, ForConsumers int
	// Partitions is the larger of the two.
	Partitions int
}

// PlanPartitions sizes a topic: the larger of ceil(target/producer) and
// ceil(target/consumer), with the headroom added to the target.
func PlanPartitions(t Throughput) (Plan, error) {
	if !(min(t.Target, t.Producer, t.Consumer) > 0 && t.Headroom >= 0) { // negated, to refuse NaN too
		return Plan{}, fmt.Errorf("the target, producer and consumer rates are %v, %v and %v, and must be above 0; the headroom is %v, and must not be below",
			t.Target, t.Producer, t.Consumer, t.Headroom)
	}
	const rounding = 1 - 1e-12 // 100 * 1.1 is just above 110 in floating point, and must not round up to 111
	need := func(each float64) float64 { return max(1, math.Ceil(t.Target*(1+t.Headroom)/each*rounding)) }
	producers, consumers := need(t.Producer), need(t.Consumer)
	if most := max(producers, consumers); !(most <= maxPartitions) {
		return Plan{}, fmt.Errorf("that takes %.0f partitions, and a topic can have %d; check the units", most, maxPartitions)
	}
	return Plan{ForProducers: int(producers), ForConsumers: int(consumers), Partitions: int(max(producers, consumers))}, nil
}
