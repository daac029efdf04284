package disktest

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// SyncAll makes everything durable, as the host's sync does, but for the bytes
// that a failed Sync gave up on.
func (d *Disk) SyncAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root.sync()
	d.root.walk((*node).sync)
}

func (n *node) sync() {
	if n.names != nil {
		n.names.sync()
	} else {
		n.bytes.sync()
	}
}

// walk visits the node behind each name below n.
func (n *node) walk(visit func(*node)) {
	if n.names == nil {
		return
	}
	for _, child := range n.names.live {
		visit(child)
		child.walk(visit)
	}
}

// Kill returns the disk that a process would find if its user were killed now:
// all that was written is there, and no more durable than it was. Like PowerCut
// it leaves d as it is, and the copy has no hook and nothing open.
func (d *Disk) Kill() *Disk {
	return d.copy(func(n, twin *node, twinOf func(*node) *node) {
		if n.names == nil {
			twin.bytes = n.bytes.clone()
			return
		}
		twin.names = &names{live: n.names.live.twins(twinOf), durable: n.names.durable.twins(twinOf)}
		for _, m := range n.names.pending {
			twin.names.pending = append(twin.names.pending, move{m.from, m.to, twinOf(m.node), twinOf(m.replaced)})
		}
	})
}

// PowerCut returns one of the disks that a loss of power now could leave. Each
// file and directory loses none, some or all of its unflushed changes, whatever
// becomes of the others. The same history and seed give the same disk.
func (d *Disk) PowerCut(rng *rand.Rand) *Disk {
	return d.copy(func(n, twin *node, twinOf func(*node) *node) {
		odds := []float64{0, 0, 0.5, 0.9, 1, 1}[rng.IntN(6)]
		survives := func() bool { return rng.Float64() < odds }
		if n.names == nil {
			twin.bytes = settled(n.bytes.afterPowerCut(rng, survives))
			return
		}
		left := n.names.afterPowerCut(survives).twins(twinOf)
		twin.names = &names{live: left, durable: maps.Clone(left)}
	})
}

// copy builds a disk on which fill has made a twin of each node that is reached.
func (d *Disk) copy(fill func(n, twin *node, twinOf func(*node) *node)) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	twins := map[*node]*node{nil: nil}
	var twinOf func(*node) *node
	twinOf = func(n *node) *node {
		if _, ok := twins[n]; !ok {
			twins[n] = &node{ino: n.ino, changed: n.changed}
			fill(n, twins[n], twinOf)
		}
		return twins[n]
	}
	c := &Disk{root: twinOf(d.root), lastIno: d.lastIno, clock: d.clock, capacity: d.capacity}
	c.root.walk(c.hold)
	return c
}

func (e entries) twins(twinOf func(*node) *node) entries {
	twins := make(entries, len(e))
	for _, name := range slices.Sorted(maps.Keys(e)) { // twinOf may draw random numbers
		twins[name] = twinOf(e[name])
	}
	return twins
}

// afterPowerCut keeps or loses each move on its own, except that one is lost with
// an earlier move that supplied its source or cleared its target.
func (n *names) afterPowerCut(survives func() bool) entries {
	left := maps.Clone(n.durable)
	for _, m := range n.pending {
		possible := (m.from == "" || left[m.from] == m.node) && (left[m.to] == nil || left[m.to] == m.replaced)
		if survives() && possible {
			left.apply(m)
		}
	}
	return left
}

// afterPowerCut keeps or loses a truncation, and each sector, on its own. A file
// that grew may end anywhere in its new part, with zeros for the lost sectors.
func (c *contents) afterPowerCut(rng *rand.Rand, survives func() bool) image {
	left := c.durable.clone()
	if c.shortest < left.size && survives() {
		left.cut(c.shortest)
	}
	for _, i := range slices.Sorted(maps.Keys(c.dirty)) {
		torn := *left.pages.at(i)
		for at := 0; at < pageSize; at += sectorSize {
			if survives() {
				copy(torn[at:at+sectorSize], c.live.pages[i][at:])
			}
		}
		left.pages[i] = &torn
	}
	size := left.size
	if grown := c.live.size - size; grown > 0 {
		size += []int64{0, rng.Int64N(grown), grown, grown}[rng.IntN(4)]
	}
	left.cut(size)
	return left
}
