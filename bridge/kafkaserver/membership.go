package kafkaserver

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	minSessionTimeout, maxSessionTimeout = 6 * time.Second, 30 * time.Minute
	// maxMembers bounds a group, and maxProtocols what one member offers.
	maxMembers, maxProtocols = 1000, 16
)

func (r *request) joinGroup(in *kmsg.JoinGroupRequest, out *kmsg.JoinGroupResponse) {
	answer, id := make(chan joined, 1), in.MemberID
	err := r.groups.with(in.Group, in.MemberID == "", func(g *group) (err error) {
		id, err = g.join(r.newMember(in), in, answer)
		return err
	})
	result := joined{err: err}
	if err == nil {
		r.lease.set(r.size)
		r.lease.stall()
		select {
		case result = <-answer:
		case <-r.ctx.Done():
			result.err = kerr.NotCoordinator
		}
		r.lease.resume()
	}
	out.MemberID, out.Protocol, out.ErrorCode, out.Generation = id, &result.protocol, r.groupCode(result.err), -1
	if result.err == nil {
		out.Generation, out.LeaderID, out.Members = result.generation, result.leader, result.members
	}
	for _, m := range out.Members {
		r.responseSize += len(m.MemberID) + len(m.ProtocolMetadata)
	}
}

// newMember returns the member that a request describes. It has a new ID if the request has none.
func (r *request) newMember(in *kmsg.JoinGroupRequest) *member {
	host, _, _ := net.SplitHostPort(r.socket.RemoteAddr().String())
	m := &member{
		id: in.MemberID, clientID: r.clientID, host: "/" + host, instanceID: in.InstanceID,
		sessionTimeout: time.Duration(in.SessionTimeoutMillis) * time.Millisecond, rebalanceTimeout: time.Duration(in.RebalanceTimeoutMillis) * time.Millisecond,
	}
	if m.id == "" {
		m.id = fmt.Sprintf("%.100s-%s", r.clientID, rand.Text())
	}
	if m.rebalanceTimeout <= 0 { // version 0 has none
		m.rebalanceTimeout = m.sessionTimeout
	}
	for _, p := range in.Protocols {
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: append([]byte{}, p.Metadata...)})
	}
	return m
}

// weight is about the memory that a member takes.
func (m *member) weight() int {
	size := 1024 + len(m.id) + len(m.clientID) + len(m.assignment)
	if m.instanceID != nil {
		size += len(*m.instanceID)
	}
	for _, p := range m.protocols {
		size += len(p.Name) + len(p.Metadata)
	}
	return size
}

// join puts m in the group, in place of the member that it was before. Unless join fails, answer gets the
// result, now or at the end of the rebalance. It returns the ID to tell the client.
func (g *group) join(m *member, in *kmsg.JoinGroupRequest, answer chan<- joined) (id string, err error) {
	old, err := g.admit(m, in)
	if err != nil {
		return in.MemberID, err
	}
	if needsInvitation := in.MemberID == "" && in.InstanceID == nil && in.Version >= 4; needsInvitation {
		// So a client whose request times out leaves no member behind that the others would wait for.
		m.protocols = nil
		if err := g.coordinator.chargeLocked(m, m.weight()); err != nil {
			return "", err
		}
		g.invited[m.id] = m
		g.touch(m)
		return m.id, kerr.MemberIDRequired
	}

	wasMember := old != nil && g.members[old.id] == old
	g.joins++
	m.seniority = g.joins
	if old != nil {
		m.size = old.size
	}
	if wasMember {
		m.seniority, m.assignment, m.instanceID = old.seniority, old.assignment, old.instanceID
	}
	if err := g.coordinator.chargeLocked(m, m.weight()); err != nil {
		return in.MemberID, err
	}
	if old != nil {
		old.size = 0 // m has taken that over
		g.forget(old, supersededBy(m, old))
	}
	g.members[m.id], g.protocolType, m.joining = m, in.ProtocolType, answer
	g.touch(m)
	if wasMember && g.carriesOn(m, old) {
		g.answer(m, nil) // a static leader is told its old ID as the leader's, and so assigns nothing
	} else {
		g.rebalance()
	}
	if wasMember && g.leader == old.id {
		g.leader = m.id
	}
	return m.id, nil
}

func supersededBy(m, old *member) error {
	if m.id != old.id {
		return kerr.FencedInstanceID
	}
	return kerr.RebalanceInProgress
}

// admit checks a join, and returns the member or the invitation that it replaces, if any.
func (g *group) admit(m *member, in *kmsg.JoinGroupRequest) (old *member, err error) {
	switch {
	case m.sessionTimeout < minSessionTimeout || m.sessionTimeout > maxSessionTimeout:
		return nil, kerr.InvalidSessionTimeout
	case g.invited[in.MemberID] != nil && in.InstanceID == nil:
		old = g.invited[in.MemberID]
	case in.MemberID != "":
		old, err = g.find(in.MemberID, in.InstanceID)
	case in.InstanceID != nil:
		old = g.instance(*in.InstanceID)
	}
	fits := func(p kmsg.JoinGroupRequestProtocol) bool { return g.allSupport(p.Name, old) }
	switch {
	case err != nil:
		return nil, err
	case old == nil && len(g.members)+len(g.invited) >= maxMembers:
		return nil, kerr.GroupMaxSizeReached
	case in.ProtocolType == "" || len(g.members) > 0 && in.ProtocolType != g.protocolType,
		len(m.protocols) > maxProtocols || !slices.ContainsFunc(m.protocols, fits):
		return nil, kerr.InconsistentGroupProtocol
	}
	return old, nil
}

// carriesOn reports whether a member that has joined again needs no rebalance.
func (g *group) carriesOn(m, old *member) bool {
	if restarted := m.id != old.id; restarted {
		return g.state == stable && g.vote(g.list()) == g.protocol
	}
	unchanged := slices.EqualFunc(m.protocols, old.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	return unchanged && (g.state == completing || g.state == stable && m.id != g.leader)
}

func (r *request) syncGroup(in *kmsg.SyncGroupRequest, out *kmsg.SyncGroupResponse) {
	answer := make(chan synced, 1)
	result := synced{err: r.groups.with(in.Group, false, func(g *group) error { return g.sync(in, answer) })}
	if result.err == nil {
		r.lease.set(r.size)
		r.lease.stall()
		select {
		case result = <-answer:
		case <-r.ctx.Done():
			result.err = kerr.NotCoordinator
		}
		r.lease.resume()
	}
	out.ErrorCode, out.MemberAssignment = r.groupCode(result.err), []byte{}
	if result.err == nil && result.assignment != nil {
		out.MemberAssignment, r.responseSize = result.assignment, len(result.assignment)
	}
}

// sync gives answer the member's assignment, once the leader has brought it.
func (g *group) sync(in *kmsg.SyncGroupRequest, answer chan<- synced) error {
	m, err := g.findCurrent(in.MemberID, in.InstanceID, in.Generation)
	switch {
	case err != nil:
		return err
	case g.state == preparing:
		return kerr.RebalanceInProgress
	case g.state == completing && m.id == g.leader:
		if err := g.assign(in.GroupAssignment); err != nil {
			return err
		}
		g.enter(stable)
	}
	g.answer(m, kerr.RebalanceInProgress)
	m.syncing = answer
	if g.state == stable {
		for _, waiting := range g.members {
			g.answer(waiting, nil)
		}
	}
	return nil
}

func (g *group) assign(list []kmsg.SyncGroupRequestGroupAssignment) error {
	assignments := map[string][]byte{}
	for _, a := range list {
		assignments[a.MemberID] = a.MemberAssignment
	}
	for id, m := range g.members {
		m.assignment = bytes.Clone(assignments[id])
		if err := g.coordinator.chargeLocked(m, m.weight()); err != nil {
			m.assignment = nil
			return err
		}
	}
	return nil
}

func (r *request) heartbeat(in *kmsg.HeartbeatRequest, out *kmsg.HeartbeatResponse) {
	out.ErrorCode = r.groupCode(r.groups.with(in.Group, false, func(g *group) error {
		_, err := g.findCurrent(in.MemberID, in.InstanceID, in.Generation)
		if err == nil && g.state == preparing { // which is how members learn of it
			return kerr.RebalanceInProgress
		}
		return err
	}))
}

func (r *request) leaveGroup(in *kmsg.LeaveGroupRequest, out *kmsg.LeaveGroupResponse) {
	leave := func(id string, instanceID *string) int16 {
		return r.groupCode(r.groups.with(in.Group, false, func(g *group) error { return g.leave(id, instanceID) }))
	}
	if in.Version < 3 {
		out.ErrorCode = leave(in.MemberID, nil)
	}
	for _, m := range in.Members {
		out.Members = append(out.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: leave(m.MemberID, m.InstanceID)})
	}
}

func (g *group) leave(id string, instanceID *string) error {
	if m := g.invited[id]; m != nil {
		g.forget(m, nil)
		return nil
	}
	if id == "" && instanceID != nil { // an administrator removes a static member
		if m := g.instance(*instanceID); m != nil {
			id = m.id
		}
	}
	m, err := g.find(id, instanceID)
	if err == nil {
		g.remove(m)
	}
	return err
}
