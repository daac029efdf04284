package store

import (
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// Attr is an inode as its users see it, uncommitted writes included.
type Attr struct {
	Ino Ino
	meta.Object
	// Allocated is at least the part of Size that is not holes.
	Allocated uint64
}

// attr must run in the view or the operation that r is of: a draft stops showing
// only after it is committed, so one of the two has its size.
func (s *Store) attr(r meta.Reader, ino Ino) (Attr, error) {
	var obj meta.Object
	err := loadObject(r, ino, &obj)
	return s.attrOf(ino, &obj), err
}

func (s *Store) attrOf(ino Ino, obj *meta.Object) Attr {
	a := Attr{Ino: ino, Object: *obj, Allocated: obj.DataBytes()}
	if !a.IsRegular() {
		return a
	}
	if sh := s.files.shown(ino); sh.dirty {
		a.Size, a.Mtime, a.Ctime, a.HasMD5 = sh.size, sh.mtime, sh.ctime, false
		a.Allocated = min(a.Allocated+sh.written, a.Size)
		a.Serial++
	}
	return a
}

// Stat returns an inode's attributes. A symlink's target is its Data.
func (s *Store) Stat(ino Ino) (attr Attr, err error) {
	err = s.db.View(func(r meta.Reader) (err error) {
		attr, err = s.attr(r, ino)
		return err
	})
	return attr, err
}

// AttrChange is what SetAttr changes: the fields that are not nil.
type AttrChange struct {
	Mode, UID, GID *uint32
	Size           *uint64
	Atime, Mtime   *meta.Time
	// Unprivileged, if not nil, is a user whose change takes away the setuid and setgid bits.
	Unprivileged User
	// ByName says that the change comes through no open file, so not from a file's creator.
	ByName bool
}

// User is whoever makes a change. It is asked only about a file that is setgid.
type User interface{ InGroup(gid uint32) bool }

// SetAttr changes attributes. The caller has checked that its user may.
func (s *Store) SetAttr(ino Ino, c AttrChange) (attr Attr, err error) {
	err = s.withFile(ino, func(f *file) (err error) {
		if c.Size != nil {
			if c.ByName && f.newborn {
				f.newborn = false
				defer func() { f.newborn = true }()
			}
			err = f.rearrange(*c.Size, c, func(*txn, *node) ([]edit, uint64, error) { return nil, *c.Size, nil })
		} else {
			f.timeSet = f.timeSet || c.Mtime != nil
			err = s.updateAccess(ino, func(t *txn) error {
				n, err := t.editFor(ino, adding)
				if err != nil {
					return err
				}
				return t.setAttr(n, c)
			})
		}
		if err == nil {
			attr, err = s.Stat(ino)
		}
		return err
	})
	return attr, err
}

func set[T any](field, to *T) {
	if to != nil {
		*field = *to
	}
}

func (t *txn) setAttr(n *node, c AttrChange) error {
	if !n.IsDir() && (c.Unprivileged != nil || c.UID != nil || c.GID != nil) {
		if err := t.dropPrivileges(n, c.Unprivileged); err != nil {
			return err
		}
	}
	set(&n.UID, c.UID)
	set(&n.GID, c.GID)
	set(&n.Atime, c.Atime)
	set(&n.Mtime, c.Mtime)
	n.Ctime = t.now
	if c.Mode == nil {
		return nil
	}
	n.Mode = n.Mode&syscall.S_IFMT | *c.Mode&0o7777
	return t.chmodACL(n)
}

// withoutSetID is a mode after a change, by an unprivileged user or by none. Without
// group execution the setgid bit grants nothing, and a member of the group leaves it.
func withoutSetID(mode, gid uint32, unprivileged User) uint32 {
	if unprivileged == nil {
		return mode
	}
	if mode&syscall.S_ISGID != 0 && (mode&syscall.S_IXGRP != 0 || !unprivileged.InGroup(gid)) {
		mode &^= syscall.S_ISGID
	}
	return mode &^ syscall.S_ISUID
}

// dropPrivileges takes a changed file's capabilities, and its setuid and setgid bits
// if the change was unprivileged.
func (t *txn) dropPrivileges(n *node, unprivileged User) error {
	n.Mode = withoutSetID(n.Mode, n.GID, unprivileged)
	return t.putXattr(n, capabilityXattr, nil, false)
}
