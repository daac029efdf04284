package disktest

import "maps"

const (
	pageSize   = 4096
	sectorSize = 512
)

// A page never changes, so images and copies of the disk share it.
type page [pageSize]byte

var zeroPage = new(page)

// pages are a file's by number. Holes are absent.
type pages map[int64]*page

func (p pages) at(i int64) *page {
	if found := p[i]; found != nil {
		return found
	}
	return zeroPage
}

func pagesIn(size int64) int64 { return (size + pageSize - 1) / pageSize }

// image is one state of a file. What lies past its size is zero.
type image struct {
	pages pages
	size  int64
}

func (m image) clone() image { return image{maps.Clone(m.pages), m.size} }

// cut zeroes everything from size on, and ends the image there.
func (m *image) cut(size int64) {
	maps.DeleteFunc(m.pages, func(i int64, _ *page) bool { return i >= pagesIn(size) })
	if last := m.pages[size/pageSize]; last != nil {
		kept := new(page)
		copy(kept[:], last[:size%pageSize])
		m.pages[size/pageSize] = kept
	}
	m.size = size
}

// contents is a file: what reads see, and what the medium holds.
type contents struct {
	live, durable image
	dirty         map[int64]bool // pages of live that a Sync would write
	shortest      int64          // the least size since the last Sync
}

func settled(m image) contents {
	return contents{live: m, durable: m.clone(), dirty: map[int64]bool{}, shortest: m.size}
}

func (c *contents) clone() contents {
	return contents{c.live.clone(), c.durable.clone(), maps.Clone(c.dirty), c.shortest}
}

func (c *contents) put(i int64, p *page) {
	c.live.pages[i] = p
	c.dirty[i] = true
}

func (c *contents) truncate(size int64) {
	if size < c.live.size {
		c.live.cut(size)
		maps.DeleteFunc(c.dirty, func(i int64, _ bool) bool { return i >= pagesIn(size) })
	}
	c.live.size, c.shortest = size, min(c.shortest, size)
}

func (c *contents) sync() {
	if c.shortest < c.durable.size {
		c.durable.cut(c.shortest)
	}
	for i := range c.dirty {
		c.durable.pages[i] = c.live.pages[i]
	}
	clear(c.dirty)
	c.durable.size, c.shortest = c.live.size, c.live.size
}
