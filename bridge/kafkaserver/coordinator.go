package kafkaserver

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/topic"
)

// maxGroupBytes bounds the memory of all members, with their subscriptions and assignments.
const maxGroupBytes = 64 << 20

// coordinator has the groups that have members, or a request under way.
type coordinator struct {
	server *server

	mu     sync.Mutex // guards the groups and their members too
	groups map[string]*group
	bytes  int
}

func newCoordinator(s *server) *coordinator {
	return &coordinator{server: s, groups: map[string]*group{}}
}

// checkGroupName accepts the names that a cursor can have.
func checkGroupName(name string) error {
	if name == "" || len(name) > 255 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return kerr.InvalidGroupID
	}
	return nil
}

// with runs f under the lock. If the group does not exist, with makes it if create is set, and otherwise
// fails with UNKNOWN_MEMBER_ID. If it is in use in Go, the error is topic.ErrGroupActive.
func (c *coordinator) with(name string, create bool, f func(*group) error) error {
	if err := checkGroupName(name); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups[name] == nil {
		if !create {
			return kerr.UnknownMemberID
		} else if err := c.addLocked(name); err != nil {
			return err
		}
	}
	g := c.groups[name]
	defer c.removeIfUnusedLocked(g)
	return f(g)
}

func (c *coordinator) addLocked(name string) (err error) {
	if len(c.groups) >= c.server.opts.MaxGroups {
		c.server.logger.Warn("a Kafka client's group has to wait, as MaxGroups are in use", "group", name)
		return kerr.CoordinatorNotAvailable
	}
	g := &group{coordinator: c, name: name, state: empty, members: map[string]*member{}, invited: map[string]*member{}, release: func() {}}
	if !c.server.opts.ReadOnly {
		if g.release, err = serving.Dir(c.server.dir).ClaimGroup(name); err != nil {
			return err
		}
	}
	c.groups[name] = g
	return nil
}

func (c *coordinator) removeIfUnusedLocked(g *group) {
	if len(g.members)+len(g.invited)+g.pins == 0 && c.groups[g.name] == g {
		delete(c.groups, g.name)
		g.release()
	}
}

// pin keeps a group, and so its claim, until unpin is called.
func (c *coordinator) pin(name string, create bool) (pinned *group, unpin func(), err error) {
	err = c.with(name, create, func(g *group) error {
		pinned = g
		g.pins++
		return nil
	})
	return pinned, func() { _ = c.with(name, false, func(g *group) error { g.pins--; return nil }) }, err
}

// after returns a timer that runs f under the lock.
func (c *coordinator) after(d time.Duration, g *group, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		f()
		c.removeIfUnusedLocked(g)
	})
}

// charge changes the memory that a member counts for, unless there is no room.
func (c *coordinator) chargeLocked(m *member, size int) error {
	if size > m.size && c.bytes+size-m.size > maxGroupBytes {
		return kerr.GroupMaxSizeReached
	}
	c.bytes, m.size = c.bytes+size-m.size, size
	return nil
}

func (c *coordinator) each(visit func(*group)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		visit(g)
	}
}

// close ends the groups' timers and claims. No request may be under way.
func (c *coordinator) close() {
	c.each(func(g *group) {
		for _, m := range slices.Concat(g.list(), slices.Collect(maps.Values(g.invited))) {
			g.forget(m, kerr.NotCoordinator)
		}
		g.enter(empty)
		c.removeIfUnusedLocked(g)
	})
}

// groupCode is server.code for the requests of a group, whose clients understand other codes.
func (s *server) groupCode(err error) int16 {
	if errors.Is(err, topic.ErrGroupActive) {
		return kerr.InconsistentGroupProtocol.Code
	}
	switch code := s.code(err); code {
	case kerr.KafkaStorageError.Code, kerr.NotLeaderForPartition.Code:
		return kerr.CoordinatorNotAvailable.Code
	default:
		return code
	}
}
