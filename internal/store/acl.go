package store

import (
	"encoding/binary"
	"slices"
	"syscall"
)

// The kernel enforces ACLs. The store keeps them in step with the mode, and hands a
// directory's default on to what is made in it.
const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// acl is Linux's attribute form: version u32, then entries of tag u16, perm u16, id u32.
type acl []byte

const (
	aclVersion = 2
	aclHead    = 4
	aclEntry   = 8

	tagOwner = 0x01
	tagGroup = 0x04
	tagMask  = 0x10
	tagOther = 0x20
)

// classes returns the permission bytes that stand for the mode's other, group and
// owner bits, or false if the ACL is malformed.
func (a acl) classes() (perms [3]*byte, ok bool) {
	if len(a) < aclHead || (len(a)-aclHead)%aclEntry != 0 || binary.LittleEndian.Uint32(a) != aclVersion {
		return perms, false
	}
	for e := range slices.Chunk(a[aclHead:], aclEntry) {
		switch binary.LittleEndian.Uint16(e) {
		case tagOther:
			perms[0] = &e[2]
		case tagGroup, tagMask: // a mask comes later, and takes the group's place
			perms[1] = &e[2]
		case tagOwner:
			perms[2] = &e[2]
		}
	}
	return perms, !slices.Contains(perms[:], nil)
}

// minimal reports whether the mode says all that the ACL does.
func (a acl) minimal() bool { return len(a) == aclHead+3*aclEntry }

// setAccessACL gives a node an ACL and the mode that goes with it, after passing each
// class's permissions through merge with those of its present mode.
func (t *txn) setAccessACL(n *node, from acl, merge func(inACL, inMode byte) byte) error {
	a := slices.Clone(from)
	perms, ok := a.classes()
	if !ok {
		return syscall.EINVAL
	}
	for i, perm := range perms {
		*perm = merge(*perm, byte(n.Mode>>(3*i))&7) & 7
		n.Mode = n.Mode&^(7<<(3*i)) | uint32(*perm)<<(3*i)
	}
	return t.putXattr(n, accessACL, a, !a.minimal())
}

func (t *txn) setACL(n *node, name string, a acl, outsider bool) error {
	if name == accessACL {
		if outsider {
			n.Mode &^= syscall.S_ISGID
		}
		return t.setAccessACL(n, a, func(inACL, _ byte) byte { return inACL })
	}
	if !n.IsDir() {
		return syscall.EACCES
	}
	if _, ok := a.classes(); !ok {
		return syscall.EINVAL
	}
	return t.putXattr(n, defaultACL, a, true)
}

// chmodACL brings a node's ACL in step with its new mode.
func (t *txn) chmodACL(n *node) error {
	a, found, err := loadXattr(t, n.ino, &n.Object, accessACL)
	if !found || err != nil {
		return err
	}
	return t.setAccessACL(n, a, func(_, inMode byte) byte { return inMode })
}

// inheritACL narrows a new node's mode by its directory's default ACL, or if there is
// none by the umask.
func (t *txn) inheritACL(dir, n *node, umask uint32) error {
	a, found, err := loadXattr(t, dir.ino, &dir.Object, defaultACL)
	if !found || err != nil {
		n.Mode &^= umask & 0o777
		return err
	}
	if n.IsDir() {
		if err := t.putXattr(n, defaultACL, a, true); err != nil {
			return err
		}
	}
	return t.setAccessACL(n, a, func(inACL, inMode byte) byte { return inACL & inMode })
}
