package store

import (
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/meta"
)

// The limits on extended attributes. The first two are Linux's own.
const (
	MaxXattrName  = 255
	MaxXattrValue = 64 << 10
	MaxXattrBytes = 128 << 10 // of meta.XattrCost, for one inode
)

const capabilityXattr = "security.capability"

func xattrKey(ino Ino, name string) string { return meta.NamedKey(meta.KindXattr, ino, name) }

func checkXattrName(name string) error {
	namespace, rest, _ := strings.Cut(name, ".")
	switch {
	case len(name) > MaxXattrName:
		return syscall.ERANGE
	case name == accessACL || name == defaultACL:
		return nil
	case namespace != "user" && namespace != "trusted" && namespace != "security" || name == namespace:
		return syscall.EOPNOTSUPP
	case rest == "":
		return syscall.EINVAL
	}
	return nil
}

func loadXattr(r meta.Reader, ino Ino, obj *meta.Object, name string) (value []byte, found bool, err error) {
	if obj.XattrBytes == 0 {
		return nil, false, nil
	}
	var x meta.Xattr
	found, err = meta.Load(r, xattrKey(ino, name), &x)
	return x.Value, found, err
}

// eachXattr visits an inode's attributes in order of name.
func eachXattr(r meta.Reader, ino Ino, obj *meta.Object, visit func(name string, value []byte)) error {
	if obj.XattrBytes == 0 {
		return nil
	}
	return meta.Each(r, meta.Under(meta.KindXattr, ino), func(key string, x *meta.Xattr) bool {
		visit(meta.KeyName(key), x.Value)
		return true
	})
}

// putXattr sets an attribute, or unless keep is set removes it if it is there.
func (t *txn) putXattr(n *node, name string, value []byte, keep bool) error {
	old, found, err := loadXattr(t, n.ino, &n.Object, name)
	if err != nil {
		return err
	}
	if found {
		n.XattrBytes -= meta.XattrCost(name, old)
		t.Delete(xattrKey(n.ino, name))
	}
	if keep {
		if n.XattrBytes += meta.XattrCost(name, value); n.XattrBytes > MaxXattrBytes && !isUpload(&n.Object) { // MaxParts bounds those
			return refuse(syscall.ENOSPC, "a file's extended attributes may take %d bytes", MaxXattrBytes)
		}
		t.Put(xattrKey(n.ino, name), &meta.Xattr{Value: value})
	}
	return nil
}

// Xattr returns one extended attribute.
func (s *Store) Xattr(ino Ino, name string) (value []byte, err error) {
	if err := checkXattrName(name); err != nil {
		return nil, err
	}
	err = s.db.View(func(r meta.Reader) error {
		var obj meta.Object
		if err := loadObject(r, ino, &obj); err != nil {
			return err
		}
		var found bool
		if value, found, err = loadXattr(r, ino, &obj, name); err == nil && !found {
			return syscall.ENODATA
		}
		return err
	})
	return value, err
}

// Xattrs calls visit for each of an inode's extended attributes, in order of name.
// visit must not call the store.
func (s *Store) Xattrs(ino Ino, visit func(name string, value []byte)) error {
	return s.db.View(func(r meta.Reader) error {
		var obj meta.Object
		if err := loadObject(r, ino, &obj); err != nil {
			return err
		}
		return eachXattr(r, ino, &obj, visit)
	})
}

// XattrOutsider is a flag to SetXattr, beside unix.XATTR_CREATE and XATTR_REPLACE.
// The user is not in the file's group, so setting its ACL clears its setgid bit.
const XattrOutsider = 1 << 16

// SetXattr sets an extended attribute. Setting an ACL sets the mode to match.
func (s *Store) SetXattr(ino Ino, name string, value []byte, flags int) error {
	if len(value) > MaxXattrValue {
		return syscall.E2BIG
	}
	if err := s.space.claim(len(value) + operationBytes); err != nil {
		return err
	}
	return s.changeXattr(ino, name, func(t *txn, n *node, found bool) error {
		switch {
		case name == accessACL || name == defaultACL:
			return t.setACL(n, name, value, flags&XattrOutsider != 0)
		case found && flags&unix.XATTR_CREATE != 0:
			return syscall.EEXIST
		case !found && flags&unix.XATTR_REPLACE != 0:
			return syscall.ENODATA
		}
		return t.putXattr(n, name, value, true)
	})
}

// RemoveXattr removes an extended attribute. As on ext4, an ACL need not be there.
func (s *Store) RemoveXattr(ino Ino, name string) error {
	return s.changeXattr(ino, name, func(t *txn, n *node, found bool) error {
		if !found && name != accessACL && name != defaultACL {
			return syscall.ENODATA
		}
		return t.putXattr(n, name, nil, false)
	})
}

func (s *Store) changeXattr(ino Ino, name string, change func(t *txn, n *node, found bool) error) error {
	if err := checkXattrName(name); err != nil {
		return err
	}
	return s.withFile(ino, func(*file) error {
		return s.updateAccess(ino, func(t *txn) error {
			n, err := t.editFor(ino, adding)
			if err != nil {
				return err
			}
			_, found, err := loadXattr(t, ino, &n.Object, name)
			if err != nil {
				return err
			}
			n.Ctime = t.now
			return change(t, n, found)
		})
	})
}
