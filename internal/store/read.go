package store

import (
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// readStep bounds the blocks that one read has in memory.
const readStep = 1 << 20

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
	var ids []cas.BlockID
	err = trees{s: s, r: r}.walk(root, 0, from, to, holeOnly, func(at uint64, e meta.Extent) error {
		if e.IsBlock() {
			ids, p.segments = append(ids, e.Block), append(p.segments, segment{at, e.Offset, uint32(e.Len)})
		}
		return nil
	})
	if err != nil {
		return p, err
	}
	s.prefetchBlocks(ids)
	p.refs = make([]cas.Ref, len(ids))
	for i, id := range ids {
		// A container's framing comes back at every other extent.
		if i >= 2 && id == ids[i-2] {
			p.refs[i] = p.refs[i-2]
			continue
		}
		var block meta.Block
		if err := meta.Require(r, meta.BlockKey(id, s.width), &block); err != nil {
			return p, err
		}
		p.refs[i] = block.Ref(id)
	}
	return p, nil
}

// ReadAt implements io.ReaderAt. It gives the right bytes or an error.
func (h *Handle) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, syscall.EINVAL
	}
	s, from := h.s, uint64(offset)
	if sh := s.files.shown(h.ino); sh.dirty && from < sh.to && sh.from < from+uint64(len(p)) {
		if err := s.flushFile(h.ino); err != nil {
			return 0, err
		}
	}
	for n < len(p) && err == nil {
		var got int
		got, err = h.read(p[n:min(n+readStep, len(p))], from+uint64(n))
		n += got
	}
	s.counters.read.Add(uint64(n))
	return n, err
}

// read holds no lock while it reads blocks. If the collector moves one meanwhile, or
// a writer replaces it and it is collected, the read fails and is planned again.
func (h *Handle) read(dst []byte, from uint64) (int, error) {
	s := h.s
	var failed *cas.DamageError
	for {
		p, err := s.planRead(h.ino, from, from+uint64(len(dst)))
		if err != nil {
			return 0, err
		}
		if failed != nil && slices.Contains(p.refs, failed.Ref) {
			s.markDamaged(failed.Pack)
			return 0, failed
		}
		n := int(min(uint64(len(dst)), p.size-min(from, p.size)))
		h.ahead.note(h, from, uint64(n), p.size)
		if err = s.fill(dst[:n], from, p); errors.As(err, &failed) {
			if err := s.db.Advance(); err != nil { // the collector may be another machine's
				return 0, err
			}
			continue
		} else if err != nil {
			return 0, err
		}
		if n < len(dst) {
			return n, io.EOF
		}
		return n, nil
	}
}

// fill carries out a plan for the bytes of dst, which start at from.
func (s *Store) fill(dst []byte, from uint64, p plan) (failure error) {
	if len(dst) > 0 && p.inline != nil {
		copy(dst, p.inline[from:])
		return nil
	}
	var done uint64
	s.reader.Read(p.refs, s.cfg.VerifyOnRead, func(i int, block []byte, err error) {
		seg := p.segments[i]
		if err == nil && int(seg.offset+seg.length) > len(block) {
			err = &cas.DamageError{Ref: p.refs[i], Cause: errors.New("it is shorter than an extent of it")}
		}
		if err != nil {
			failure = err
			return
		}
		at := seg.at - from
		clear(dst[done:at])
		done = at + uint64(copy(dst[at:], block[seg.offset:][:seg.length]))
	})
	clear(dst[done:])
	return failure
}

// markDamaged stops a pack from attracting matches on trust.
func (s *Store) markDamaged(no cas.PackNo) {
	s.counters.damage.Add(1)
	if s.writable() != nil {
		return
	}
	err := s.update(func(t *txn) error {
		var use meta.PackUse
		key := meta.Key(meta.KindPackUse, no)
		found, err := meta.Load(t, key, &use)
		if found && err == nil && !use.Damaged {
			use.Damaged = true
			t.Put(key, &use)
		}
		return err
	})
	if err != nil {
		s.log.Error("cannot mark a pack as damaged", "pack", no, "cause", err)
	}
}
