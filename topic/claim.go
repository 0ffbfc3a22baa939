package topic

import "sync"

// ClaimGroup reserves a group's name, in every topic, for a consumer that commits the group's cursors
// itself, such as a Kafka client. Until release is called, Join, Reset, Delete and ClaimGroup
// fail with ErrGroupActive. ClaimGroup does so too if the group has members in any topic.
func (d *Dir) ClaimGroup(name string) (release func(), err error) {
	if err := d.writable(); err != nil {
		return nil, opError("claim group", name, err)
	}
	if _, taken := d.claims.LoadOrStore(name, nil); taken {
		return nil, opError("claim group", name, ErrGroupActive)
	}
	release = sync.OnceFunc(func() { d.claims.Delete(name) })
	// A Join tests the claim under Topic.mu, so it either fails or is counted here.
	for _, t := range d.open.all() {
		if t.hasMembers(name) {
			release()
			return nil, opError("claim group", name, ErrGroupActive)
		}
	}
	return release, nil
}

func (t *Topic) hasMembers(group string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.groups[group] != nil && t.groups[group].members > 0
}

func (g *Group) checkUnclaimed() error {
	if _, claimed := g.topic.dir.claims.Load(g.name); claimed {
		return ErrGroupActive
	}
	return nil
}
