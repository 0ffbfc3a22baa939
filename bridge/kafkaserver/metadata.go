package kafkaserver

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/topic"
)

// address is where this connection's client can reach the server.
func (c *conn) address() (host string, port int32) {
	host, port, _ = splitAddress(cmp.Or(c.opts.Advertise, c.socket.LocalAddr().String())) // Options.check has tried it
	return host, port
}

func (r *request) metadata(in *kmsg.MetadataRequest, out *kmsg.MetadataResponse) {
	broker := kmsg.NewMetadataResponseBroker()
	broker.NodeID = nodeID
	broker.Host, broker.Port = r.address()
	out.Brokers, out.ClusterID, out.ControllerID = append(out.Brokers, broker), &r.clusterID, nodeID

	var names []string
	for _, t := range in.Topics {
		if t.Topic != nil {
			names = append(names, *t.Topic)
		}
	}
	wantsAll := in.Topics == nil || in.Version == 0 && len(in.Topics) == 0
	if wantsAll {
		if names, r.closeAfter = r.dir.Topics(); r.closeAfter != nil { // this version has no code for that
			r.drop(r.closeAfter)
		}
	}
	mayCreate := !wantsAll && r.opts.AutoCreateTopics && !r.opts.ReadOnly && (in.AllowAutoTopicCreation || in.Version < 4)
	for _, name := range distinct(names, func(name string) string { return name }) {
		described := r.describeTopic(name, mayCreate)
		if deleted := wantsAll && described.ErrorCode == kerr.UnknownTopicOrPartition.Code; !deleted {
			out.Topics = append(out.Topics, described)
		}
	}
}

func (r *request) describeTopic(name string, mayCreate bool) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.Topic = &name
	t, err := r.dir.Topic(name)
	if errors.Is(err, topic.ErrNotFound) && mayCreate {
		if err = r.create(name, topic.Config{}, false); err == nil || errors.Is(err, topic.ErrExists) {
			t, err = r.dir.Topic(name)
		}
	}
	if out.ErrorCode = r.code(err); err != nil {
		return out
	}
	replicas := []int32{nodeID}
	for n := range t.Partitions() {
		p := kmsg.NewMetadataResponseTopicPartition()
		p.Partition, p.Leader, p.Replicas, p.ISR = int32(n), nodeID, replicas, replicas
		if _, err := t.Partition(n); err != nil {
			p.ErrorCode, p.Leader = kerr.LeaderNotAvailable.Code, -1
		}
		out.Partitions = append(out.Partitions, p)
	}
	return out
}

func (r *request) findCoordinator(in *kmsg.FindCoordinatorRequest, out *kmsg.FindCoordinatorResponse) {
	const group, transaction = 0, 1
	out.NodeID, out.Port = -1, -1
	switch in.CoordinatorType {
	case group:
		out.NodeID = nodeID
		out.Host, out.Port = r.address()
	case transaction:
		out.ErrorCode, out.ErrorMessage = r.explain(errNoTransactions)
	default:
		out.ErrorCode = kerr.InvalidRequest.Code
	}
}
