package topic_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func TestAClaimAndMembersExcludeEachOther(t *testing.T) {
	_, d, tp := orders(t, 2)
	member := must(tp.Group("g").Join(topic.MemberOptions{}))(t)
	_, err := serving.Dir(d).ClaimGroup("g")
	require.ErrorIs(t, err, topic.ErrGroupActive)
	member.Leave()

	release := must(serving.Dir(d).ClaimGroup("g"))(t)
	_, claimErr := serving.Dir(d).ClaimGroup("g")
	_, joinErr := tp.Group("g").Join(topic.MemberOptions{})
	for _, err := range []error{claimErr, joinErr, tp.Group("g").Reset(partition.Latest), tp.Group("g").Delete()} {
		require.ErrorIs(t, err, topic.ErrGroupActive)
	}
	release()
	again := must(serving.Dir(d).ClaimGroup("g"))(t)
	release()
	require.ErrorIs(t, tp.Group("g").Delete(), topic.ErrGroupActive, "a second release does not end another's claim")
	again()

	for range 200 {
		joined := make(chan *topic.Member)
		go func() {
			member, _ := tp.Group("g").Join(topic.MemberOptions{})
			joined <- member
		}()
		release, _ := serving.Dir(d).ClaimGroup("g")
		member := <-joined
		require.False(t, member != nil && release != nil)
		if member != nil {
			member.Leave()
		} else if release != nil {
			release()
		}
	}
}
