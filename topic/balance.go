package topic

import (
	"cmp"
	"container/heap"
	"slices"
)

// balance spreads a group's partitions evenly over its members, and moves as few as it can. A
// change costs as much as the partitions that it moves. roster.mu guards it.
type balance struct {
	least, most memberHeap
	joined      int           // how many members ever have
	assignments []*assignment // by partition; the latest, whose member may have left
}

func newBalance() balance {
	return balance{least: memberHeap{side: leastFirst}, most: memberHeap{side: mostFirst}}
}

// add gives a new member partitions from those who have the most.
func (b *balance) add(m *Member) {
	b.joined++
	m.seniority = b.joined
	var taken []int
	for b.most.Len() > 0 && len(b.most.top().partitions) > len(taken)+1 {
		donor := b.most.top()
		last := len(donor.partitions) - 1
		taken, donor.partitions = append(taken, donor.partitions[last]), donor.partitions[:last]
		b.fix(donor)
	}
	heap.Push(&b.least, m)
	heap.Push(&b.most, m)
	if b.least.Len() == 1 { // the partitions have had no owner
		for n := range b.assignments {
			taken = append(taken, n)
		}
	}
	slices.Sort(taken)
	for _, n := range taken {
		b.assign(n, m)
	}
}

// remove gives a member's partitions to the others.
func (b *balance) remove(m *Member) {
	heap.Remove(&b.least, m.positions[leastFirst])
	heap.Remove(&b.most, m.positions[mostFirst])
	for _, n := range m.partitions {
		b.deal(n)
	}
	m.partitions = nil
}

// grow assigns the partitions below count that are new.
func (b *balance) grow(count int) {
	for n := len(b.assignments); n < count; n++ {
		b.assignments = append(b.assignments, nil)
		b.deal(n)
	}
}

func (b *balance) deal(n int) {
	if b.least.Len() > 0 {
		b.assign(n, b.least.top())
	}
}

func (b *balance) assign(n int, m *Member) {
	at, _ := slices.BinarySearch(m.partitions, n)
	m.partitions = slices.Insert(m.partitions, at, n)
	b.fix(m)
	b.assignments[n] = newAssignment(m, n, b.assignments[n])
}

func (b *balance) fix(m *Member) {
	heap.Fix(&b.least, m.positions[leastFirst])
	heap.Fix(&b.most, m.positions[mostFirst])
}

// The sides of a balance.
const leastFirst, mostFirst = 0, 1

// memberHeap orders members by how many partitions they have, and then oldest first.
type memberHeap struct {
	side    int
	members []*Member
}

func (h *memberHeap) top() *Member { return h.members[0] }

func (h *memberHeap) Len() int { return len(h.members) }

func (h *memberHeap) Less(i, j int) bool {
	a, b := h.members[i], h.members[j]
	byLoad := len(a.partitions) - len(b.partitions)
	if h.side == mostFirst {
		byLoad = -byLoad
	}
	return cmp.Or(byLoad, a.seniority-b.seniority) < 0
}

func (h *memberHeap) Swap(i, j int) {
	h.members[i], h.members[j] = h.members[j], h.members[i]
	h.members[i].positions[h.side], h.members[j].positions[h.side] = i, j
}

func (h *memberHeap) Push(member any) {
	m := member.(*Member)
	m.positions[h.side] = len(h.members)
	h.members = append(h.members, m)
}

func (h *memberHeap) Pop() any {
	last := len(h.members) - 1
	m := h.members[last]
	h.members = slices.Delete(h.members, last, last+1)
	return m
}
