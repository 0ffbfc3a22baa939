package topic

import (
	"context"
	"sync"
)

// roster has a topic's groups, their members, and which partitions each member is assigned.
type roster struct {
	topic *Topic

	mu     sync.Mutex // also guards some fields of each Group and Member, and is never held for I/O
	groups map[string]*Group
	active map[*Group]bool // the groups that have members
}

func (r *roster) group(name string) *Group {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.groups[name] == nil {
		r.groups[name] = &Group{topic: r.topic, name: name, balance: newBalance()}
	}
	return r.groups[name]
}

func (r *roster) hasMembers(group string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.groups[group] != nil && r.groups[group].members > 0
}

// members returns those of every group.
func (r *roster) members() (all []*Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.active {
		all = append(all, g.balance.least.members...)
	}
	return all
}

// admit adds m to its group if the group's cursors are known to exist, as they do while it has
// members, and it is not claimed.
func (r *roster) admit(m *Member, hasCursors bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := m.group
	if g.members == 0 && (!hasCursors || g.checkUnclaimed() != nil) {
		return false
	}
	m.ctx, m.cancel = context.WithCancel(r.topic.ctx)
	g.members++
	r.active[g] = true
	g.balance.add(m)
	g.balance.grow(len(r.topic.state.Load().partitions))
	return true
}

// dismiss stops m, and gives its partitions to the others. It counts as a member until forget.
func (r *roster) dismiss(m *Member) (isFirstCall bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.cancel()
	if m.left {
		return false
	}
	m.left = true
	m.group.balance.remove(m)
	return true
}

func (r *roster) forget(m *Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := m.group
	g.members--
	if g.members == 0 {
		g.balance = newBalance()
		delete(r.active, g)
	}
}

func (r *roster) startFetching(m *Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.polled = true
	for _, n := range m.partitions {
		m.group.balance.assignments[n].start()
	}
}

func (r *roster) partitionsOf(m *Member) (numbers []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.ctx.Err() != nil {
		return nil
	}
	return append(numbers, m.partitions...)
}

// assignNewPartitions hands the partitions that were added to the members of every group.
func (r *roster) assignNewPartitions() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.active {
		g.balance.grow(len(r.topic.state.Load().partitions))
	}
}
