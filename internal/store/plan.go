package store

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// plan is a range of a file at one instant, resolved down to its blocks' places.
type plan struct {
	size     uint64 // of the whole file
	inline   []byte
	refs     []cas.Ref
	segments []segment // what they leave out is holes
}

// segment is the part of a block that lies at an offset in the file.
type segment struct {
	at             uint64
	offset, length uint32
}

func holeOnly(e *meta.Extent) bool { return e.Data == 0 }

// planRead resolves [from, to) of a file.
func (s *Store) planRead(ino Ino, from, to uint64) (p plan, err error) {
	err = s.db.View(func(r meta.Reader) error {
		var obj meta.Object
		if err := loadObject(r, ino, &obj); err != nil {
			return err
		}
		p, err = s.planTree(r, obj.Tree.Extents, from, to)
		p.size, p.inline = obj.Size, obj.Data
		return err
	})
	return p, err
}

func (s *Store) planTree(r meta.Reader, root meta.Extents, from, to uint64) (p plan, err error) {
	var unknown []cas.BlockID
	err = trees{s: s, r: r}.walk(root, 0, from, to, holeOnly, func(at uint64, e meta.Extent) error {
		if e.IsBlock() {
			ref, known := s.places.get(e.Block)
			if !known {
				unknown = append(unknown, e.Block)
			}
			p.refs, p.segments = append(p.refs, ref), append(p.segments, segment{at, e.Offset, uint32(e.Len)})
		}
		return nil
	})
	if err != nil || unknown == nil {
		return p, err
	}
	s.prefetchBlocks(unknown)
	for i, ref := range p.refs {
		known := ref.Size > 0
		if !known {
			p.refs[i], known = s.places.get(ref.ID) // it may have come earlier in the range
		}
		if !known {
			var block meta.Block
			if err := meta.Require(r, meta.BlockKey(ref.ID, s.width), &block); err != nil {
				return p, err
			}
			p.refs[i] = s.places.put(block.Ref(ref.ID))
		}
	}
	return p, nil
}

// placeCache remembers where blocks were lately found, so that a reader does not
// look up again what read-ahead has. A place may be out of date: it holds the same
// bytes for as long as it can be read at all, and a read that fails forgets it.
type placeCache [1 << 14]atomic.Pointer[cas.Ref]

func (c *placeCache) slot(id cas.BlockID) *atomic.Pointer[cas.Ref] {
	return &c[int(binary.LittleEndian.Uint16(id[:]))%len(c)]
}

func (c *placeCache) get(id cas.BlockID) (cas.Ref, bool) {
	if ref := c.slot(id).Load(); ref != nil && ref.ID == id {
		return *ref, true
	}
	return cas.Ref{ID: id}, false
}

func (c *placeCache) put(ref cas.Ref) cas.Ref {
	c.slot(ref.ID).Store(&ref)
	return ref
}

func (c *placeCache) forget(refs []cas.Ref) {
	for _, ref := range refs {
		c.slot(ref.ID).Store(nil)
	}
}
