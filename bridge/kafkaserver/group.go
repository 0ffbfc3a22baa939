package kafkaserver

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file is the state machine of Kafka's classic group protocol. The members' leader assigns the
// partitions, and the server only passes bytes on. Every method needs coordinator.mu.

type groupState string

const (
	empty      groupState = "Empty"
	preparing  groupState = "PreparingRebalance"  // waiting for every member to join again
	completing groupState = "CompletingRebalance" // waiting for the leader's assignment
	stable     groupState = "Stable"
)

type group struct {
	coordinator *coordinator
	name        string
	release     func() // ends the claim on the name
	pins        int
	// commits is read-locked from the check of a commit until it is durable. Taking it in between
	// two generations' requests makes sure that the later one sees every commit of the earlier.
	commits sync.RWMutex

	state                  groupState
	deadline               *time.Timer // of the state
	generation             int32
	protocolType, protocol string
	leader                 string
	members                map[string]*member
	invited                map[string]*member // those who were given an ID, and have yet to join with it
	joins                  int
}

type member struct {
	id, clientID, host string
	instanceID         *string // nil unless it is a static member
	seniority          int
	size               int
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte

	sessionTimeout, rebalanceTimeout time.Duration
	session                          *time.Timer
	expires                          time.Time

	// At most one of these is not nil. It gets the answer to a request that is held.
	joining chan<- joined
	syncing chan<- synced
}

type joined struct {
	err              error
	generation       int32
	protocol, leader string
	members          []kmsg.JoinGroupResponseMember // only for the leader
}

type synced struct {
	err        error
	assignment []byte
}

// list returns the members, longest-serving first.
func (g *group) list() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return a.seniority - b.seniority })
}

// find returns the member that a request is from.
func (g *group) find(id string, instanceID *string) (*member, error) {
	m := g.members[id]
	if instanceID != nil && (m == nil || m.instanceID == nil || *m.instanceID != *instanceID) {
		if g.instance(*instanceID) != nil {
			return nil, kerr.FencedInstanceID
		}
		m = nil
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// findCurrent is find for a request that is about one generation. It counts as a heartbeat.
func (g *group) findCurrent(id string, instanceID *string, generation int32) (*member, error) {
	m, err := g.find(id, instanceID)
	if err != nil {
		return nil, err
	} else if generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	g.touch(m)
	return m, nil
}

func (g *group) instance(id string) *member {
	for _, m := range g.members {
		if m.instanceID != nil && *m.instanceID == id {
			return m
		}
	}
	return nil
}

// touch starts a member's session again. It does not expire while a request of the member's is held.
func (g *group) touch(m *member) {
	m.expires = time.Now().Add(m.sessionTimeout)
	if m.session != nil {
		m.session.Reset(m.sessionTimeout)
		return
	}
	m.session = g.coordinator.after(m.sessionTimeout, g, func() {
		switch {
		case time.Now().Before(m.expires) || m.joining != nil || m.syncing != nil:
		case g.members[m.id] == m:
			g.remove(m)
		case g.invited[m.id] == m:
			g.forget(m, nil)
		}
	})
}

// answer ends the request that is held for a member, if there is one.
func (g *group) answer(m *member, err error) {
	switch {
	case m.joining != nil:
		m.joining <- g.joinedFor(m, err)
	case m.syncing != nil:
		m.syncing <- synced{err, m.assignment}
	default:
		return
	}
	m.joining, m.syncing = nil, nil
	g.touch(m)
}

func (g *group) joinedFor(m *member, err error) joined {
	if err != nil {
		return joined{err: err}
	}
	result := joined{generation: g.generation, protocol: g.protocol, leader: g.leader}
	if m.id == g.leader {
		for _, other := range g.list() {
			metadata, _ := other.metadata(g.protocol)
			result.members = append(result.members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instanceID, ProtocolMetadata: metadata})
		}
	}
	return result
}

func (m *member) metadata(protocol string) (_ []byte, supported bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

// allSupport reports whether every member, apart from one that may be nil, supports a protocol.
func (g *group) allSupport(protocol string, except *member) bool {
	for _, m := range g.members {
		if _, supported := m.metadata(protocol); !supported && m != except {
			return false
		}
	}
	return true
}

// forget takes a member out of the group, and answers its held request with err.
func (g *group) forget(m *member, err error) {
	g.answer(m, err)
	m.session.Stop()
	delete(g.members, m.id)
	delete(g.invited, m.id)
	_ = g.coordinator.chargeLocked(m, 0) // less always fits
}

// remove is forget, and has the others rebalance.
func (g *group) remove(members ...*member) {
	for _, m := range members {
		g.forget(m, kerr.UnknownMemberID)
	}
	g.rebalance()
}

// enter changes the state. Those who keep a rebalance waiting for too long are then removed.
func (g *group) enter(state groupState) {
	if g.deadline != nil {
		g.deadline.Stop()
	}
	g.state, g.deadline = state, nil
	if state != preparing && state != completing {
		return
	}
	var timeout time.Duration
	for _, m := range g.members {
		timeout = max(timeout, m.rebalanceTimeout)
	}
	var own *time.Timer
	own = g.coordinator.after(timeout, g, func() {
		if g.deadline == own {
			g.remove(slices.DeleteFunc(g.list(), func(m *member) bool { return m.joining != nil || m.syncing != nil })...)
		}
	})
	g.deadline = own
}

// rebalance starts a rebalance unless one is under way, and goes on to the next generation once
// every member has joined.
func (g *group) rebalance() {
	if g.state != preparing {
		for _, m := range g.members {
			if m.syncing != nil {
				g.answer(m, kerr.RebalanceInProgress)
			}
		}
		g.enter(preparing)
	}
	for _, m := range g.members {
		if m.joining == nil {
			return
		}
	}
	g.generation++
	members := g.list()
	if len(members) == 0 {
		g.enter(empty)
		return
	}
	if g.members[g.leader] == nil {
		g.leader = members[0].id
	}
	g.protocol = g.vote(members)
	g.enter(completing)
	for _, m := range members {
		g.answer(m, nil)
	}
}

// vote returns the protocol that most members prefer, among those that all support.
func (g *group) vote(members []*member) (winner string) {
	common, votes := map[string]bool{}, map[string]int{}
	for _, p := range members[0].protocols {
		common[p.Name] = g.allSupport(p.Name, nil)
	}
	for _, m := range members {
		if i := slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return common[p.Name] }); i >= 0 {
			name := m.protocols[i].Name
			if votes[name]++; votes[name] > votes[winner] {
				winner = name
			}
		}
	}
	return winner
}
