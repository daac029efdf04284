package store

import (
	"errors"
	"io"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// rearrange changes a file by its extents alone. lay returns the edits and the new
// size, which is to be at most reach unless the file is longer already. The same
// operation then changes the attributes.
func (f *file) rearrange(reach uint64, then AttrChange, lay func(*txn, *node) ([]edit, uint64, error)) error {
	if reach > MaxFileSize {
		return syscall.EFBIG
	}
	if err := f.leaveRecord(reach); err != nil {
		return err
	}
	return f.s.update(func(t *txn) error {
		n, err := t.editFor(f.ino, f.access())
		if err != nil {
			return err
		}
		edits, size, err := lay(t, n)
		if err != nil {
			return err
		}
		if n.Type == meta.Inline && n.Size > 0 {
			n.setInline(punchInline(n.Data, edits, size))
		} else {
			root, err := t.splice(n.Tree.Extents, edits, size)
			if err != nil {
				return err
			}
			n.setTree(root)
		}
		n.modified(t.now, t.now)
		if err := t.dropPrivileges(n, nil); err != nil {
			return err
		}
		return t.setAttr(n, then)
	})
}

// leaveRecord ends the file's stream, and moves content that lives in the record to
// a block if the file is to reach further than a record may.
func (f *file) leaveRecord(reach uint64) error {
	if err := f.finish(); err != nil {
		return err
	}
	d, err := f.newDraft()
	if err != nil || !d.inline || d.size == 0 || reach <= f.s.inlineLimit() {
		return err
	}
	f.writer.write(0, d.data)
	f.writer.finish()
	defer f.writer.discard()
	return f.commit(true)
}

// punchInline returns data at a new size, with edits that are all holes.
func punchInline(data []byte, holes []edit, size uint64) []byte {
	out := make([]byte, size)
	copy(out, data)
	for _, h := range holes {
		clear(out[h.at:h.end()])
	}
	return out
}

// Allocation is a mode of Allocate.
type Allocation struct {
	Zero     bool // the range reads as zeros afterwards
	KeepSize bool
}

// Allocate does what fallocate does. What a range will cost depends on what is
// written to it, so no room is set aside; but a range that is plainly too large
// for the disk is refused.
func (s *Store) Allocate(ino Ino, offset, length uint64, how Allocation) error {
	end := offset + length
	if offset > MaxFileSize || length > MaxFileSize || end > MaxFileSize {
		return syscall.EFBIG
	}
	if !how.Zero {
		if room, err := s.Capacity(); err != nil {
			return err
		} else if length > room.Available {
			return errFull
		}
	}
	reach := end
	if how.KeepSize {
		reach = 0
	}
	return s.withFile(ino, func(f *file) error {
		return f.rearrange(reach, AttrChange{}, func(_ *txn, n *node) ([]edit, uint64, error) {
			size := max(n.Size, reach)
			if !how.Zero || offset >= min(end, size) {
				return nil, size, nil
			}
			return []edit{{offset, meta.Extent{Len: min(end, size) - offset}}}, size, nil
		})
	})
}

// CopyRange gives dst, at offset to, up to length bytes of h from offset from, and
// returns how many. It shares blocks, and reads only content that lives in a record.
func (h *Handle) CopyRange(from uint64, dst *Handle, to, length uint64) (uint64, error) {
	s := h.s
	if err := s.flushFile(h.ino); err != nil {
		return 0, err
	}
	src, err := s.Stat(h.ino)
	if err != nil || from >= src.Size || length == 0 {
		return 0, err
	}
	length = min(length, src.Size-from)
	if to > MaxFileSize {
		return 0, syscall.EFBIG
	}
	if src.Type != meta.Inline && to+length > s.inlineLimit() {
		if err := s.space.claim(16 << 10); err != nil {
			return 0, err
		}
		err := s.withFile(dst.ino, func(f *file) error {
			return f.rearrange(to+length, AttrChange{}, func(t *txn, n *node) ([]edit, uint64, error) {
				var now meta.Object
				if err := loadObject(t, h.ino, &now); err != nil {
					return nil, 0, err
				}
				if now.Type == meta.Inline || now.Size < from+length {
					return nil, 0, errSourceChanged
				}
				edits, err := t.trees().slice(now.Tree.Extents, from, from+length, to)
				return edits, max(n.Size, to+length), err
			})
		})
		if errors.Is(err, errSourceChanged) {
			return h.CopyRange(from, dst, to, length)
		}
		return length, err
	}
	data := make([]byte, length)
	n, err := h.ReadAt(data, int64(from))
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return uint64(n), dst.Write(data[:n], to)
}

var errSourceChanged = errors.New("the source of a copy changed")

// Seek returns the first offset from the given one on that is in data, or in a hole.
// A file ends in a hole.
func (s *Store) Seek(ino Ino, offset uint64, data bool) (found uint64, err error) {
	if err := s.flushFile(ino); err != nil {
		return 0, err
	}
	err = s.db.View(func(r meta.Reader) error {
		var obj meta.Object
		if err := loadObject(r, ino, &obj); err != nil {
			return err
		}
		if found = obj.Size; offset >= obj.Size {
			return syscall.ENXIO
		}
		if obj.Type == meta.Inline && data {
			found = offset
		}
		uniform := func(e *meta.Extent) bool { return e.Data == 0 || e.Data == e.Len }
		err := trees{s: s, r: r}.walk(obj.Tree.Extents, 0, offset, obj.Size, uniform, func(at uint64, e meta.Extent) error {
			if (e.Data > 0) != data {
				return nil
			}
			found = at
			return errStop
		})
		switch {
		case errors.Is(err, errStop):
			return nil
		case err == nil && data && found == obj.Size:
			return syscall.ENXIO
		}
		return err
	})
	return found, err
}
