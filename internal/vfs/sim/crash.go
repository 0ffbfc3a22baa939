package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
)

const sector = 512

// Kill returns a new disk as this one would be if every process died: the page
// cache is intact, and unsynced changes stay unsynced.
func (d *Disk) Kill() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	copies := map[*node]*node{nil: nil}
	var clone func(*node) *node
	clone = func(n *node) *node {
		if c, ok := copies[n]; ok {
			return c
		}
		c := &node{
			names: maps.Clone(n.names), durableNames: maps.Clone(n.durableNames), links: n.links,
			data: slices.Clone(n.data), durable: slices.Clone(n.durable), changes: slices.Clone(n.changes), modTime: n.modTime,
		}
		copies[n] = c
		for _, names := range []map[string]*node{c.names, c.durableNames} {
			for name, child := range names {
				names[name] = clone(child)
			}
		}
		return c
	}
	image := newDisk(clone(d.top), d.mode)
	for _, r := range d.unsynced {
		image.unsynced = append(image.unsynced, dirChange{entry{clone(r.from.dir), r.from.name}, entry{clone(r.to.dir), r.to.name}, clone(r.node)})
	}
	for _, c := range copies {
		if c != nil && c.links > 0 {
			image.usage.Bytes += blocks(len(c.data))
		}
	}
	return image
}

// Crash returns a new disk as this one might be after a power cut. chance decides
// which unsynced changes survive. If it is nil, none does.
func (d *Disk) Crash(chance *rand.Rand) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := crash{chance: chance, names: map[*node]map[string]*node{}, copies: map[*node]*node{}}
	odds := func() float64 {
		if chance == nil {
			return 0
		}
		return []float64{0, 0.3, 0.5, 0.7, 0.9, 1}[chance.IntN(6)]
	}
	nameOdds := odds()
	for _, r := range d.unsynced {
		if c.keeps(nameOdds) {
			if r.to.dir != nil { // the new name replaces any other spelling of it
				names := c.namesOf(r.to.dir)
				delete(names, d.mode.spelling(names, r.to.name))
			}
			r.apply(c.namesOf)
		}
	}
	c.odds = odds
	image := newDisk(c.survivor(d.top), d.mode)
	image.usage.Bytes = c.bytes
	return image
}

var errPowerCut = fmt.Errorf("the simulated disk has lost power since this was opened: %w", syscall.ESTALE)

// PowerCut makes every later operation on this disk fail. It returns Crash(nil) under the same
// root, with the same hook and capacity, for the caller to mount.
func (d *Disk) PowerCut() *Disk {
	d.mu.Lock()
	d.dead = true
	capacity := d.capacity
	d.mu.Unlock()
	image := d.Crash(nil)
	image.root, image.capacity = d.root, capacity
	image.view = view{image, image.top, d.root}
	image.hook.Store(d.hook.Load())
	return image
}

type crash struct {
	chance *rand.Rand
	odds   func() float64 // of an unsynced change surviving, drawn for each file
	names  map[*node]map[string]*node
	copies map[*node]*node
	bytes  int64
}

func (c *crash) keeps(odds float64) bool { return odds > 0 && c.chance.Float64() < odds }

func (c *crash) namesOf(dir *node) map[string]*node {
	if c.names[dir] == nil {
		c.names[dir] = maps.Clone(dir.durableNames)
	}
	return c.names[dir]
}

func (c *crash) survivor(n *node) *node {
	s := c.copies[n]
	switch {
	case s != nil:
		s.links++
	case n.names == nil:
		data := c.contents(n)
		s = &node{data: data, durable: slices.Clone(data), modTime: n.modTime, links: 1}
		c.copies[n] = s
		c.bytes += blocks(len(data))
	default:
		s = newDir()
		s.inode = n.inode
		c.copies[n] = s
		for _, name := range slices.Sorted(maps.Keys(c.namesOf(n))) {
			s.names[name] = c.survivor(c.namesOf(n)[name])
		}
		s.durableNames = maps.Clone(s.names)
	}
	return s
}

func (c *crash) contents(n *node) []byte {
	data, odds := slices.Clone(n.durable), c.odds()
	for _, w := range n.changes {
		if w.data == nil && c.keeps(odds) {
			data = w.apply(data)
		}
		for odds > 0 && len(w.data) > 0 {
			size := min(len(w.data), sector-w.at%sector)
			data = c.writeSector(change{w.at, w.data[:size]}, data, odds)
			w = change{w.at + size, w.data[size:]}
		}
	}
	return data
}

// writeSector applies a write within one sector: whole, not at all, torn, or as zeros.
func (c *crash) writeSector(w change, data []byte, odds float64) []byte {
	if c.keeps(odds) {
		return w.apply(data)
	}
	switch c.chance.IntN(3) {
	case 0:
		return change{w.at, w.data[:c.chance.IntN(len(w.data))]}.apply(data)
	case 1:
		data = resized(data, max(len(data), w.at+len(w.data)))
		for i, b := range w.data {
			if data[w.at+i] != b {
				data[w.at+i] = 0
			}
		}
	}
	return data
}

// Rot simulates bit rot: it flips the given bits of one byte of a file, both in the page
// cache and on the disk.
func (d *Disk) Rot(path string, at int64, bits byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, n, _ := d.find(path)
	n.data[at] ^= bits
	if at < int64(len(n.durable)) {
		n.durable[at] ^= bits
	}
}
