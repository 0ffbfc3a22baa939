package topic

import (
	"fmt"
	"math"
)

// Throughput is what a topic must carry and what one partition can, all in one
// unit, such as bytes a second.
type Throughput struct {
	Target float64
	// Producer is what one partition can take, and Consumer what one member can handle.
	Producer, Consumer float64
	// Headroom is the share to add to Target for growth: 0.5 is half as much again.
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
	if !(t.Target > 0 && t.Producer > 0 && t.Consumer > 0 && t.Headroom >= 0) {
		return Plan{}, fmt.Errorf("the target, producer and consumer rates are %v, %v and %v, and must be above 0; the headroom is %v, and must not be below",
			t.Target, t.Producer, t.Consumer, t.Headroom)
	}
	const rounding = 1 - 1e-12 // 100 with a tenth more is 110, not a hair above
	need := func(each float64) float64 { return max(1, math.Ceil(t.Target*(1+t.Headroom)/each*rounding)) }
	producers, consumers := need(t.Producer), need(t.Consumer)
	if most := max(producers, consumers); !(most <= maxPartitions) {
		return Plan{}, fmt.Errorf("that takes %.0f partitions, and a topic can have %d; check the units", most, maxPartitions)
	}
	return Plan{ForProducers: int(producers), ForConsumers: int(consumers), Partitions: int(max(producers, consumers))}, nil
}
