package kafkaserver

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// useDefault is the count of partitions or replicas that leaves it to the server.
const useDefault = -1

func (r *request) createTopics(in *kmsg.CreateTopicsRequest, out *kmsg.CreateTopicsResponse) {
	count := map[string]int{}
	for _, t := range in.Topics {
		count[t.Topic]++
	}
	for _, t := range distinct(in.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
		config, err := configOf(&t)
		if count[t.Topic] > 1 {
			err = refuse(kerr.InvalidRequest, "the request names the topic twice")
		}
		if err = cmp.Or(r.writable(), err); err == nil {
			err = r.create(t.Topic, config, in.ValidateOnly)
		}
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = t.Topic
		result.ErrorCode, result.ErrorMessage = r.explain(err)
		out.Topics = append(out.Topics, result)
	}
}

func configOf(t *kmsg.CreateTopicsRequestTopic) (config topic.Config, err error) {
	config = topic.Config{Partitions: max(int(t.NumPartitions), len(t.ReplicaAssignment)), Overrides: map[string]string{}}
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != useDefault || t.ReplicationFactor != useDefault):
		return config, refuse(kerr.InvalidRequest, "give either the replicas of each partition, or the counts")
	case t.NumPartitions < 1 && t.NumPartitions != useDefault:
		return config, refuse(kerr.InvalidPartitions, "a topic needs at least one partition")
	case t.ReplicationFactor != 1 && t.ReplicationFactor != useDefault:
		return config, refuse(kerr.InvalidReplicationFactor, "the replication factor must be 1, as seglog is a single node")
	}
	for _, assigned := range t.ReplicaAssignment {
		err = cmp.Or(err, checkReplicas(assigned.Replicas))
	}
	for _, c := range t.Configs {
		err = cmp.Or(err, addSetting(config.Overrides, c.Name, c.Value))
	}
	return config, err
}

func checkReplicas(nodes []int32) error {
	if len(nodes) != 1 || nodes[0] != nodeID {
		return refuse(kerr.InvalidReplicaAssignment, "the only replica must be broker %d, as seglog is a single node", nodeID)
	}
	return nil
}

func (r *request) create(name string, config topic.Config, validateOnly bool) error {
	if _, err := r.dir.Topic(name); err == nil {
		return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	} else if !errors.Is(err, topic.ErrNotFound) {
		return err
	}
	return r.withRoomFor(max(config.Partitions, 1), func() error {
		if validateOnly {
			_, err := settings.Parse(settings.Properties(config.Overrides))
			return err
		}
		_, err := r.dir.Create(name, config)
		return err
	})
}

// withRoomFor runs add unless that many more partitions would pass MaxPartitions.
func (r *request) withRoomFor(more int, add func() error) error {
	if err := r.creating.LockContext(r.ctx); err != nil {
		return err
	}
	defer r.creating.Unlock()
	room := r.opts.MaxPartitions
	if err := r.eachPartition(func(string, int32, *partition.Partition) error { room--; return nil }); err != nil {
		return err
	} else if more > room {
		return refuse(kerr.PolicyViolation, "the server allows %d partitions in all, and has room for %d more", r.opts.MaxPartitions, max(room, 0))
	}
	return add()
}

// eachPartition visits every partition that is open, until visit fails. A request may call it for each of
// many names, so it does not start once the client has gone or the server is stopping.
func (r *request) eachPartition(visit func(topic string, n int32, p *partition.Partition) error) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	names, err := r.dir.Topics()
	for _, name := range names {
		t, openErr := r.dir.Topic(name)
		if openErr != nil { // which those who name the topic are told
			continue
		}
		for n, p := range t.Partitions() {
			if p == nil {
				continue
			} else if err := visit(name, int32(n), p); err != nil && !errors.Is(err, partition.ErrClosed) {
				return err
			}
		}
	}
	return err
}

func (r *request) deleteTopics(in *kmsg.DeleteTopicsRequest, out *kmsg.DeleteTopicsResponse) {
	for _, name := range in.TopicNames {
		err := r.writable()
		if err == nil {
			err = r.dir.Delete(name)
		}
		if errors.Is(err, topic.ErrName) {
			err = topic.ErrNotFound
		} else if errors.Is(err, partition.ErrUnavailable) { // the topic is deleted all the same
			r.logger.Warn("a deleted topic's objects stay until the next retention run", "topic", name, "error", err)
			err = nil
		}
		result := kmsg.NewDeleteTopicsResponseTopic()
		result.Topic, result.ErrorCode = &name, r.code(err)
		out.Topics = append(out.Topics, result)
	}
}

func (r *request) createPartitions(in *kmsg.CreatePartitionsRequest, out *kmsg.CreatePartitionsResponse) {
	for _, t := range in.Topics {
		result := kmsg.NewCreatePartitionsResponseTopic()
		result.Topic = t.Topic
		result.ErrorCode, result.ErrorMessage = r.explain(r.grow(&t, in.ValidateOnly))
		out.Topics = append(out.Topics, result)
	}
}

// grow lets keys move, as Kafka does.
func (r *request) grow(asked *kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	t, _, err := r.partition(asked.Topic, 0)
	for _, assigned := range asked.Assignment {
		err = cmp.Or(err, checkReplicas(assigned.Replicas))
	}
	if err = cmp.Or(r.writable(), err); err != nil {
		return err
	}
	count := len(t.Partitions())
	if int(asked.Count) <= count {
		return refuse(kerr.InvalidPartitions, "the topic already has %d partitions, and can only grow", count)
	}
	return r.withRoomFor(int(asked.Count)-count, func() (err error) {
		if !validateOnly {
			_, err = t.Grow(int(asked.Count), topic.GrowOptions{MoveKeys: true})
		}
		return err
	})
}
