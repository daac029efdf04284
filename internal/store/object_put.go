package store

import (
	"cmp"
	"errors"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/cas"
)

// PutOptions add to a new object.
type PutOptions struct {
	MD5    *cas.ContentHash
	Xattrs map[string][]byte
	// If may refuse the Put, given the object that it would replace or nil. It must
	// not call the store.
	If func(old *Attr) error
}

// Put makes content the object at a key, in one operation, along with the
// directories on the way.
func (s *Store) Put(bucket, key string, content *Content, opt PutOptions) (Attr, error) {
	fill, err := content.ready(s.inlineLimit())
	if err != nil {
		return Attr{}, err
	}
	return s.putObject(bucket, key, opt, fill)
}

func (s *Store) putObject(bucket, key string, opt PutOptions, fill func(*txn, *node) error) (attr Attr, err error) {
	err = s.updateAndTell(func(t *txn) error {
		if path, ok := strings.CutSuffix(key, "/"); ok {
			attr, err = t.putFolder(bucket, path, opt, fill)
			return err
		}
		c, err := t.objectName(bucket, key)
		if err != nil {
			return err
		}
		if err := t.vacate(c, opt.If); err != nil {
			return err
		}
		n, err := t.makeNode(c.dir, likeParent(c.dir, syscall.S_IFREG|0o666))
		if err == nil && c.node != nil {
			err = t.keepAccess(n, c.node)
		}
		if err == nil {
			err = fill(t, n)
		}
		if err == nil {
			err = t.putXattrs(n, opt.Xattrs)
		}
		if err != nil {
			return err
		}
		if opt.MD5 != nil {
			n.HasMD5, n.MD5 = true, *opt.MD5
		}
		t.link(c, n)
		attr = s.attrOf(n.ino, &n.Object)
		return nil
	})
	return attr, err
}

// keepAccess opens a new file to exactly those whom the one that it replaces was open
// to, whatever its directory would hand down.
func (t *txn) keepAccess(n, old *node) error {
	n.Mode, n.UID, n.GID = syscall.S_IFREG|old.Mode&0o777, old.UID, old.GID
	acl, found, err := loadXattr(t, old.ino, &old.Object, accessACL)
	if err != nil {
		return err
	}
	return t.putXattr(n, accessACL, acl, found)
}

func (t *txn) putXattrs(n *node, xattrs map[string][]byte) error {
	for name, value := range xattrs {
		if checkXattrName(name) != nil {
			return refuse(syscall.EINVAL, "%q cannot be an attribute's name", name)
		}
		if err := t.putXattr(n, name, value, true); err != nil {
			return err
		}
	}
	return nil
}

var errDryRun = errors.New("the operation was only tried")

// Admit returns what a Put of that size would be refused with now, so that its
// content need not be sent.
func (s *Store) Admit(bucket, key string, size uint64, allow func(old *Attr) error) error {
	err := s.commit(func(t *txn) error {
		c, err := t.objectName(bucket, key)
		if err == nil {
			err = t.vacate(c, allow)
		}
		if err != nil {
			return err
		}
		if c.node != nil && c.Nlink == 0 {
			size = minus(size, c.Size)
		}
		r, err := t.realm(c.dir.Realm)
		if err == nil && size > 0 {
			err = r.fits(s.files.growth(c.dir.Realm, r) + size)
		}
		return cmp.Or(err, errDryRun)
	}, nil)
	if errors.Is(err, errDryRun) {
		return nil
	}
	return err
}

// likeParent describes what a front end with no users makes in dir: it has dir's
// owner, and is open to nobody whom dir is closed to.
func likeParent(dir *node, mode uint32) NewNode {
	return NewNode{Mode: mode, Umask: ^dir.Mode&0o077 | 0o022, UID: dir.UID, GID: dir.GID}
}

// objectName returns the last name of a key, after making the directories before it.
func (t *txn) objectName(bucket, key string) (c child, err error) {
	ino, err := findBucket(t, bucket)
	if err != nil {
		return c, err
	}
	names, err := splitKey(key)
	if err != nil {
		return c, err
	}
	for i, name := range names {
		last := i == len(names)-1
		if !last {
			e, found, err := findEntry(t, ino, name)
			if err != nil {
				return c, err
			} else if found && e.Type != syscall.S_IFDIR {
				return c, errNotDir(strings.Join(names[:i+1], "/"))
			} else if found {
				ino = e.Ino
				continue
			}
		}
		dir, err := t.editDir(ino, adding)
		if err != nil {
			return c, err
		}
		if c, err = t.child(dir, name); err != nil || last {
			return c, err
		}
		made, err := t.makeDir(c)
		if err != nil {
			return c, err
		}
		ino = made.ino
	}
	return c, nil
}

func errNotDir(path string) error {
	return refuse(syscall.ENOTDIR, "%q exists, and is not a directory", path)
}

func (t *txn) makeDir(c child) (*node, error) {
	return t.makeAt(c, likeParent(c.dir, syscall.S_IFDIR|0o777))
}

// vacate frees a name for a new object, if allow agrees.
func (t *txn) vacate(c child, allow func(*Attr) error) error {
	var old *Attr
	if c.node != nil {
		if !c.IsRegular() {
			return refuse(syscall.EISDIR, "%q exists, and is not a regular file", c.name)
		}
		attr := t.s.attrOf(c.ino, &c.Object)
		old = &attr
	}
	if allow != nil {
		if err := allow(old); err != nil {
			return err
		}
	}
	if old == nil {
		return nil
	}
	if err := t.mayRemove(c, false); err != nil {
		return err
	}
	t.unlink(c)
	return nil
}
