package kafkaserver

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// maxCommitMetadata is offset.metadata.max.bytes. A cursor holds only the offset, so the text is dropped.
const maxCommitMetadata = 4096

var errCommitsReadOnly = refuse(kerr.GroupAuthorizationFailed, "the server is read-only")

// changeOffsets runs change if check accepts the group. Meanwhile the group's name is claimed.
func (s *server) changeOffsets(name string, check func(*group) error, change func() error) error {
	if s.opts.ReadOnly {
		return errCommitsReadOnly
	}
	g, unpin, err := s.groups.pin(name, true)
	if err != nil {
		return err
	}
	defer unpin()
	g.commits.RLock()
	defer g.commits.RUnlock()
	if err := s.groups.with(name, false, check); err != nil {
		return err
	}
	return change()
}

func (r *request) offsetCommit(in *kmsg.OffsetCommitRequest, out *kmsg.OffsetCommitResponse) {
	// Each cursor is a file of its own, so their syncs overlap.
	const parallelism = 16
	var commits []func()
	for _, t := range in.Topics {
		answered := kmsg.NewOffsetCommitResponseTopic()
		answered.Topic, answered.Partitions = t.Topic, make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		out.Topics = append(out.Topics, answered)
		for i, p := range t.Partitions {
			answered.Partitions[i].Partition = p.Partition
			commits = append(commits, func() { answered.Partitions[i].ErrorCode = r.groupCode(r.commit(in.Group, t.Topic, &p)) })
		}
	}
	err := r.changeOffsets(in.Group, func(g *group) error { return g.checkCommit(in) }, func() error {
		var running sync.WaitGroup
		for part := range slices.Chunk(commits, len(commits)/parallelism+1) {
			running.Go(func() {
				for _, commit := range part {
					commit()
				}
			})
		}
		running.Wait()
		return nil
	})
	if errors.Is(err, topic.ErrGroupActive) { // as when the members are Kafka's
		err = kerr.UnknownMemberID
	}
	for _, t := range out.Topics {
		for i := 0; err != nil && i < len(t.Partitions); i++ {
			t.Partitions[i].ErrorCode = r.groupCode(err)
		}
	}
}

func (g *group) checkCommit(in *kmsg.OffsetCommitRequest) error {
	if fromOutside := in.Generation < 0; fromOutside && len(g.members) == 0 {
		return nil
	} else if g.generation == 0 { // the group was lost in a restart
		return kerr.IllegalGeneration
	}
	_, err := g.findCurrent(in.MemberID, in.InstanceID, in.Generation)
	if err == nil && g.state == completing {
		return kerr.RebalanceInProgress
	}
	return err
}

func (s *server) commit(group, name string, asked *kmsg.OffsetCommitRequestTopicPartition) (err error) {
	defer errs.Recover("a commit", &err)
	_, p, err := s.partition(name, asked.Partition)
	switch {
	case err != nil:
		return err
	case asked.Metadata != nil && len(*asked.Metadata) > maxCommitMetadata:
		return kerr.OffsetMetadataTooLarge
	case asked.Offset < 0: // which Kafka stores, and its clients read as no offset
		return deleteCursor(p, group)
	}
	if _, err := p.Cursor(group); errors.Is(err, partition.ErrNotFound) {
		if cursors, _ := p.Cursors(); len(cursors) >= s.opts.MaxGroups {
			s.logger.Warn("a Kafka client's commit was refused, as the partition has MaxGroups cursors", "topic", name, "group", group)
			return kerr.InvalidCommitOffsetSize
		}
	}
	return p.CommitCursor(group, asked.Offset)
}

func deleteCursor(p *partition.Partition, name string) error {
	if err := p.DeleteCursor(name); !errors.Is(err, partition.ErrNotFound) {
		return err
	}
	return nil
}

func (r *request) offsetFetch(in *kmsg.OffsetFetchRequest, out *kmsg.OffsetFetchResponse) {
	if g, unpin, err := r.groups.pin(in.Group, false); err == nil {
		defer unpin()
		g.commits.Lock()
		defer g.commits.Unlock()
	}
	add := func(name string, n int32, offset int64, err error) {
		if last := len(out.Topics) - 1; last < 0 || out.Topics[last].Topic != name {
			out.Topics = append(out.Topics, kmsg.OffsetFetchResponseTopic{Topic: name})
		}
		result, t := kmsg.NewOffsetFetchResponseTopicPartition(), &out.Topics[len(out.Topics)-1]
		result.Partition, result.Offset, result.Metadata = n, offset, new("")
		if err != nil {
			result.Offset = -1
		}
		if err != nil && !errors.Is(err, partition.ErrNotFound) { // it must not pass for a group with no offset
			result.ErrorCode = r.groupCode(err)
			out.ErrorCode = result.ErrorCode
		}
		t.Partitions = append(t.Partitions, result)
	}
	if in.Topics == nil {
		out.ErrorCode = r.groupCode(r.eachCursor(in.Group, func(name string, n int32, _ *partition.Partition, offset int64) error {
			add(name, n, offset, nil)
			return nil
		}))
	}
	for _, t := range in.Topics {
		for _, n := range t.Partitions {
			var offset int64
			_, p, err := r.partition(t.Topic, n)
			if err == nil {
				offset, err = p.Cursor(in.Group)
			}
			add(t.Topic, n, offset, err)
		}
	}
}

// eachCursor visits the partitions in which a group has an offset.
func (r *request) eachCursor(group string, visit func(topic string, n int32, p *partition.Partition, offset int64) error) error {
	return r.eachPartition(func(name string, n int32, p *partition.Partition) error {
		offset, err := p.Cursor(group)
		if err == nil {
			return visit(name, n, p, offset)
		} else if errors.Is(err, partition.ErrNotFound) {
			return nil
		}
		return err
	})
}

func (r *request) hasOffsets(group string) (found bool, err error) {
	err = r.eachCursor(group, func(string, int32, *partition.Partition, int64) error {
		found = true
		return nil
	})
	return found, err
}

func (r *request) offsetDelete(in *kmsg.OffsetDeleteRequest, out *kmsg.OffsetDeleteResponse) {
	var subscribed map[string]bool
	var hasMembers bool
	err := r.changeOffsets(in.Group, func(g *group) (err error) {
		hasMembers = len(g.members) > 0
		subscribed, err = g.subscriptions()
		return err
	}, func() error {
		if found, err := r.hasOffsets(in.Group); !found && !hasMembers {
			return cmp.Or(err, error(kerr.GroupIDNotFound))
		}
		for _, t := range in.Topics {
			answered := kmsg.NewOffsetDeleteResponseTopic()
			answered.Topic = t.Topic
			for _, asked := range t.Partitions {
				_, p, err := r.partition(t.Topic, asked.Partition)
				if err == nil && subscribed[t.Topic] {
					err = kerr.GroupSubscribedToTopic
				} else if err == nil {
					err = deleteCursor(p, in.Group)
				}
				answered.Partitions = append(answered.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: asked.Partition, ErrorCode: r.groupCode(err)})
			}
			out.Topics = append(out.Topics, answered)
		}
		return nil
	})
	if errors.Is(err, topic.ErrGroupActive) {
		err = kerr.NonEmptyGroup
	}
	out.ErrorCode = r.groupCode(err)
}

// subscriptions returns the topics that the members consume.
func (g *group) subscriptions() (map[string]bool, error) {
	topics := map[string]bool{}
	for _, m := range g.members {
		// Every version of a consumer's metadata starts alike. kmsg would allocate the later lists too.
		in := kbin.Reader{Src: m.protocols[0].Metadata}
		in.Int16()
		for n := in.ArrayLen(); n > 0 && in.Ok(); n-- {
			topics[in.String()] = true
		}
		if g.protocolType != consumerProtocol || !in.Ok() {
			return nil, kerr.NonEmptyGroup
		}
	}
	return topics, nil
}
