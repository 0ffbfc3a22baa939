package topic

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
