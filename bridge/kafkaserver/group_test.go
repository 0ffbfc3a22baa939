package kafkaserver_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// twoMembers returns the clients and the joins of a stable group "g". The first is its leader.
func twoMembers(t *testing.T, n *node) (a, b *client, leader, follower *kmsg.JoinGroupResponse) {
	a, b = n.dial(), n.dial()
	leader = ask[*kmsg.JoinGroupResponse](a, joinRequest("g", "", "range"))
	second := begin[*kmsg.JoinGroupResponse](b, joinRequest("g", "", "range"))
	synctest.Wait()
	leader, follower = ask[*kmsg.JoinGroupResponse](a, joinRequest("g", leader.MemberID, "range")), second()
	require.Zero(t, ask[*kmsg.SyncGroupResponse](a, syncRequest("g", leader)).ErrorCode)
	require.Zero(t, ask[*kmsg.SyncGroupResponse](b, syncRequest("g", follower)).ErrorCode)
	return a, b, leader, follower
}

func TestASilentMemberIsRemoved(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		a, b, leader, follower := twoMembers(t, n)
		time.Sleep(9 * time.Second)
		require.Equal(t, "ok", b.heartbeat("g", follower.MemberID, follower.Generation))
		time.Sleep(2 * time.Second)
		require.Equal(t, kerr.RebalanceInProgress.Message, b.heartbeat("g", follower.MemberID, follower.Generation))
		alone := ask[*kmsg.JoinGroupResponse](b, joinRequest("g", follower.MemberID, "range"))
		require.Equal(t, follower.MemberID, alone.LeaderID)
		require.Len(t, alone.Members, 1)
		require.Equal(t, kerr.UnknownMemberID.Message, a.commit(commitRequest("g", leader.MemberID, leader.Generation, "t", 0)))
	})
}

func TestAMemberThatHoldsUpARebalanceIsRemoved(t *testing.T) {
	for _, stage := range []string{"join", "sync"} {
		inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
			a, b, leader, follower := twoMembers(t, n)
			join := begin[*kmsg.JoinGroupResponse](b, joinRequest("g", follower.MemberID, "sticky", "range"))
			held := func() { require.Len(t, join().Members, 1) }
			synctest.Wait()
			if stage == "sync" {
				leader = ask[*kmsg.JoinGroupResponse](a, joinRequest("g", leader.MemberID, "range"))
				assignment := begin[*kmsg.SyncGroupResponse](b, syncRequest("g", join()))
				held = func() { requireCode(t, kerr.RebalanceInProgress, assignment().ErrorCode) }
			}
			for range 4 { // for longer than the session of the member that waits
				time.Sleep(7 * time.Second)
				require.NotEqual(t, kerr.UnknownMemberID.Message, a.heartbeat("g", leader.MemberID, leader.Generation))
			}
			began := time.Now()
			held()
			require.Equal(t, 2*time.Second, time.Since(began))
			require.Equal(t, kerr.UnknownMemberID.Message, a.heartbeat("g", leader.MemberID, leader.Generation))
		})
	}
}

func TestAGroupHasMembersOfOneKind(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		appendValues(t, n, 0, "a", "b")
		c := n.dial()
		joined := ask[*kmsg.JoinGroupResponse](c, joinRequest("g", "", "range"))
		ask[*kmsg.SyncGroupResponse](c, syncRequest("g", joined))
		require.Equal(t, "ok", c.commit(commitRequest("g", joined.MemberID, joined.Generation, "t", 1)))
		_, err := n.topic.Group("g").Join(topic.MemberOptions{})
		require.ErrorIs(t, err, topic.ErrGroupActive)
		require.ErrorIs(t, n.topic.Group("g").Reset(partition.Earliest), topic.ErrGroupActive)

		time.Sleep(11 * time.Second)
		member, err := n.topic.Group("g").Join(topic.MemberOptions{})
		require.NoError(t, err)
		batch, err := member.Poll(t.Context())
		require.NoError(t, err)
		require.Equal(t, "b", string(batch.Records[0].Value))
		requireCode(t, kerr.InconsistentGroupProtocol, ask[*kmsg.JoinGroupResponse](c, joinRequest("g", "", "range")).ErrorCode)
		require.Equal(t, kerr.UnknownMemberID.Message, c.commit(commitRequest("g", "", -1, "t", 0)))
		requireCode(t, kerr.NonEmptyGroup, ask[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode)

		member.Leave()
		require.Zero(t, ask[*kmsg.JoinGroupResponse](c, joinRequest("g", "", "range")).ErrorCode)
		n.stop()
		require.NoError(t, n.topic.Group("g").Delete(), "the server has let go of the name")
	})
}

func TestGroupsAreLimited(t *testing.T) {
	inMemory(t, kafkaserver.Options{MaxGroups: 2}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		for _, name := range []string{"a", "b"} {
			require.Equal(t, "ok", c.commit(commitRequest(name, "", -1, "t", 0)))
		}
		require.Equal(t, kerr.InvalidCommitOffsetSize.Message, c.commit(commitRequest("c", "", -1, "t", 0)))
		for _, name := range []string{"a", "b"} {
			require.Zero(t, ask[*kmsg.JoinGroupResponse](c, joinRequest(name, "", "range")).ErrorCode)
		}
		requireCode(t, kerr.CoordinatorNotAvailable, ask[*kmsg.JoinGroupResponse](c, joinRequest("c", "", "range")).ErrorCode)
	})
}

func TestTheMemoryOfMembersIsLimitedAndGivenBack(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		fill := func() (groups int) {
			for ; ; groups++ {
				request := joinRequest(strconv.Itoa(groups), "", "range")
				request.Protocols[0].Metadata = make([]byte, 1_000_000)
				if code := ask[*kmsg.JoinGroupResponse](c, request).ErrorCode; code != 0 {
					requireCode(t, kerr.GroupMaxSizeReached, code)
					return groups
				}
			}
		}
		require.Equal(t, 67, fill())
		time.Sleep(11 * time.Second)
		require.Equal(t, 67, fill())
	})
}

// To reset a group, kafkajs commits -2 for the earliest offset and -1 for the latest.
func TestANegativeCommitRemovesTheOffset(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		for _, offset := range []int64{-1, -2} {
			require.Equal(t, "ok", c.commit(commitRequest("g", "", -1, "t", 0)))
			require.Equal(t, "ok", c.commit(commitRequest("g", "", -1, "t", offset)))
			_, err := n.topic.Partitions()[0].Cursor("g")
			require.ErrorIs(t, err, partition.ErrNotFound)
		}
	})
}

// A request can name 100,000 groups, each of which is looked for in every partition.
func TestTheSearchForGroupsEndsWithTheServer(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		ahead := c.beginProduce(batchOf(nil, "a"))
		wait := begin[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}})
		synctest.Wait()
		go n.stop()
		synctest.Wait()
		require.Equal(t, "0", ahead())
		requireCode(t, kerr.CoordinatorNotAvailable, wait().Groups[0].ErrorCode)
	})
}
