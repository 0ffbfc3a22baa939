package kafkaserver

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// consumerProtocol is the protocol type of consumers, and so of a group that has only offsets.
const consumerProtocol = "consumer"

func (r *request) listGroups(in *kmsg.ListGroupsRequest, out *kmsg.ListGroupsResponse) {
	groups := map[string]kmsg.ListGroupsResponseGroup{}
	add := func(name, protocolType string, state groupState) {
		groups[name] = kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: protocolType, GroupState: string(state), GroupType: "classic"}
	}
	out.ErrorCode = r.groupCode(r.eachPartition(func(_ string, _ int32, p *partition.Partition) error {
		cursors, err := p.Cursors()
		for _, c := range cursors {
			add(c.Name, consumerProtocol, empty)
		}
		return err
	}))
	r.groups.each(func(g *group) {
		if len(g.members) > 0 {
			add(g.name, g.protocolType, g.state)
		}
	})
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if g := groups[name]; passes(in.StatesFilter, g.GroupState) && passes(in.TypesFilter, g.GroupType) {
			out.Groups = append(out.Groups, g)
		}
	}
}

func (r *request) describeGroups(in *kmsg.DescribeGroupsRequest, out *kmsg.DescribeGroupsResponse) {
	for _, name := range distinct(in.Groups, func(name string) string { return name }) {
		result := kmsg.NewDescribeGroupsResponseGroup()
		result.Group, result.State = name, "Dead"
		_ = r.groups.with(name, false, func(g *group) error { // a failure means that it has no members
			g.describe(&result)
			return nil
		})
		if len(result.Members) == 0 {
			found, err := r.hasOffsets(name)
			if result.ErrorCode = r.groupCode(err); found {
				result.State, result.ProtocolType = string(empty), consumerProtocol
			}
		}
		for _, m := range result.Members {
			r.responseSize += len(m.ClientID) + len(m.ProtocolMetadata) + len(m.MemberAssignment)
		}
		out.Groups = append(out.Groups, result)
	}
}

func (g *group) describe(out *kmsg.DescribeGroupsResponseGroup) {
	for _, m := range g.list() {
		out.State, out.ProtocolType = string(g.state), g.protocolType
		described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.host}
		if g.state == stable {
			out.Protocol, described.MemberAssignment = g.protocol, m.assignment
			described.ProtocolMetadata, _ = m.metadata(g.protocol)
		}
		out.Members = append(out.Members, described)
	}
}

func (r *request) deleteGroups(in *kmsg.DeleteGroupsRequest, out *kmsg.DeleteGroupsResponse) {
	for _, name := range in.Groups {
		err := r.changeOffsets(name, func(g *group) error {
			if len(g.members) > 0 {
				return kerr.NonEmptyGroup
			}
			return nil
		}, func() error {
			missing := error(kerr.GroupIDNotFound)
			err := r.eachCursor(name, func(_ string, _ int32, p *partition.Partition, _ int64) error {
				missing = nil
				return deleteCursor(p, name)
			})
			return cmp.Or(err, missing)
		})
		if errors.Is(err, topic.ErrGroupActive) {
			err = kerr.NonEmptyGroup
		}
		out.Groups = append(out.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: r.groupCode(err)})
	}
}
