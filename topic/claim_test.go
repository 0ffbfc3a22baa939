package topic_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func TestAClaimAndMembersExcludeEachOther(t *testing.T) {
	_, d, tp := orders(t, 2)
	member := must(tp.Group("g").Join(topic.MemberOptions{}))(t)
	_, err := d.ClaimGroup("g")
	require.ErrorIs(t, err, topic.ErrGroupActive)
	member.Leave()

	release := must(d.ClaimGroup("g"))(t)
	_, claimErr := d.ClaimGroup("g")
	_, joinErr := tp.Group("g").Join(topic.MemberOptions{})
	for _, err := range []error{claimErr, joinErr, tp.Group("g").Reset(partition.Latest), tp.Group("g").Delete()} {
		require.ErrorIs(t, err, topic.ErrGroupActive)
	}
	release()
	again := must(d.ClaimGroup("g"))(t)
	release()
	require.ErrorIs(t, tp.Group("g").Delete(), topic.ErrGroupActive, "a second release does not end another's claim")
	again()

	for range 200 {
		joined := make(chan *topic.Member)
		go func() {
			member, _ := tp.Group("g").Join(topic.MemberOptions{})
			joined <- member
		}()
		release, _ := d.ClaimGroup("g")
		member := <-joined
		require.False(t, member != nil && release != nil)
		if member != nil {
			member.Leave()
		} else if release != nil {
			release()
		}
	}
}
