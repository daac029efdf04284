package store

import (
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// operationBytes is the room that an operation on a name claims.
const operationBytes = 1 << 10

// Lookup returns the inode that a name has, and takes a hold on it.
func (s *Store) Lookup(dir Ino, name string) (attr Attr, err error) {
	err = s.db.View(func(r meta.Reader) (err error) {
		if attr, err = s.lookup(r, dir, name); err == nil {
			s.holds.take(attr.Ino)
		}
		return err
	})
	return attr, err
}

func (s *Store) lookup(r meta.Reader, dir Ino, name string) (Attr, error) {
	e, found, err := findEntry(r, dir, name)
	if err != nil {
		return Attr{}, err
	} else if !found {
		return Attr{}, syscall.ENOENT
	}
	attr, err := s.attr(r, e.Ino)
	return attr, lost(e.Ino, err)
}

// NewNode describes an inode to be made.
type NewNode struct {
	Mode, Umask uint32 // Mode has the type
	UID, GID    uint32
	Rdev        uint32
	Target      string // of a symlink
}

// Create makes an inode of any type in dir, and takes a hold on it. With no name
// it is a temporary file.
func (s *Store) Create(dir Ino, name string, spec NewNode) (Attr, error) {
	return s.addName(func(t *txn) (*node, error) {
		parent, err := t.editDir(dir, adding)
		if err != nil {
			return nil, err
		}
		if name == "" && spec.Mode&syscall.S_IFMT == syscall.S_IFREG {
			return t.makeNode(parent, spec)
		}
		c, err := t.freeName(parent, name)
		if err != nil {
			return nil, err
		}
		return t.makeAt(c, spec)
	})
}

// addName runs an operation that needs room, and holds the inode that it returns.
func (s *Store) addName(op func(*txn) (*node, error)) (attr Attr, err error) {
	if err := s.writable(); err != nil {
		return attr, err
	}
	if err := s.space.claim(operationBytes); err != nil {
		return attr, err
	}
	var n *node
	err = s.commit(func(t *txn) (err error) {
		n, err = op(t)
		return err
	}, func(*txn) {
		s.holds.take(n.ino)
		if n.Nlink == 0 {
			s.holds.orphan([]Ino{n.ino})
		}
		attr = s.attrOf(n.ino, &n.Object)
	})
	if err == nil {
		s.keepUp()
	}
	return attr, err
}

// freeName is child for a name that must not be taken.
func (t *txn) freeName(dir *node, name string) (child, error) {
	c, err := t.child(dir, name)
	if err == nil && c.node != nil {
		return c, syscall.EEXIST
	}
	return c, err
}

// makeAt makes an inode that has the free name c.
func (t *txn) makeAt(c child, spec NewNode) (*node, error) {
	n, err := t.makeNode(c.dir, spec)
	if err == nil {
		t.link(c, n)
	}
	return n, err
}

// makeNode makes an inode with what it inherits from dir, but no name.
func (t *txn) makeNode(dir *node, spec NewNode) (*node, error) {
	n := t.create(meta.Object{
		Mode: spec.Mode & (syscall.S_IFMT | 0o7777), UID: spec.UID, GID: spec.GID, Parent: dir.ino, Realm: dir.Realm,
		Atime: t.now, Mtime: t.now, Ctime: t.now, Btime: t.now,
	})
	if dir.Mode&syscall.S_ISGID != 0 {
		if n.GID = dir.GID; n.IsDir() {
			n.Mode |= syscall.S_ISGID
		}
	}
	switch n.Mode & syscall.S_IFMT {
	case syscall.S_IFLNK:
		if len(spec.Target) > MaxTarget {
			return nil, syscall.ENAMETOOLONG
		}
		n.Mode |= 0o777
		n.setInline([]byte(spec.Target))
		return n, nil
	case syscall.S_IFDIR:
		n.Serial = firstPosition
	case syscall.S_IFCHR, syscall.S_IFBLK:
		n.Rdev = spec.Rdev
	case syscall.S_IFREG, syscall.S_IFIFO, syscall.S_IFSOCK:
	default:
		return nil, syscall.EINVAL
	}
	return n, t.inheritACL(dir, n, spec.Umask)
}

// Link gives an inode another name, or a temporary file its first, and takes a hold.
func (s *Store) Link(ino, dir Ino, name string) (Attr, error) {
	if err := s.flushFile(ino); err != nil {
		return Attr{}, err
	}
	return s.addName(func(t *txn) (*node, error) {
		parent, err := t.editDir(dir, adding)
		if err != nil {
			return nil, err
		}
		c, err := t.freeName(parent, name)
		if err != nil {
			return nil, err
		}
		n, err := t.edit(ino)
		switch {
		case err != nil:
			return nil, err
		case n.IsDir():
			return nil, syscall.EPERM
		case n.Nlink >= MaxLinks:
			return nil, syscall.EMLINK
		}
		if err := t.sameRealm(n, parent); err != nil {
			return nil, err
		}
		t.link(c, n)
		return n, nil
	})
}

// Unlink removes a name that is not a directory's.
func (s *Store) Unlink(dir Ino, name string) error {
	return s.update(func(t *txn) error { return t.remove(dir, name, false) })
}

// Rmdir removes an empty directory.
func (s *Store) Rmdir(dir Ino, name string) error {
	return s.update(func(t *txn) error { return t.remove(dir, name, true) })
}

func (t *txn) remove(dir Ino, name string, isDir bool) error {
	c, err := t.takenName(dir, name)
	if err != nil {
		return err
	}
	if err := t.mayRemove(c, isDir); err != nil {
		return err
	}
	t.unlink(c)
	return nil
}

// takenName is child for a name that is to go, and so must be there.
func (t *txn) takenName(dir Ino, name string) (child, error) {
	parent, err := t.editDir(dir, altering)
	if err != nil {
		return child{}, err
	}
	c, err := t.child(parent, name)
	if err == nil && c.node == nil {
		return c, syscall.ENOENT
	}
	return c, err
}

// mayRemove checks that a name can go as a directory's, or as something else's.
func (t *txn) mayRemove(c child, isDir bool) error {
	switch {
	case isDir && !c.IsDir():
		return syscall.ENOTDIR
	case !isDir && c.IsDir():
		return syscall.EISDIR
	case isDir && c.Size > 0:
		return syscall.ENOTEMPTY
	case c.Realm == c.ino:
		return t.permits(c.node, adding) // a locked bucket stays, even empty
	}
	return t.permits(c.dir, altering)
}
