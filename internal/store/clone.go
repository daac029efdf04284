package store

import (
	"context"
	"path"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// Clone durably makes dst a writable copy of the file or tree at src, as it is now.
// Both are paths from the root, and dst must not exist. The copy appears whole or not
// at all. progress may be nil.
func (s *Store) Clone(ctx context.Context, src, dst string, progress func(Copied)) (Copied, error) {
	if err := s.writable(); err != nil {
		return Copied{}, err
	}
	s.adoption.RLock()
	defer s.adoption.RUnlock()
	defer s.keep()()
	c := treeCopy{s: s, progress: progress}
	err := s.commit(func(t *txn) error {
		to, err := t.cloneTarget(dst)
		if err == nil {
			c.realm = to.dir.Realm
		}
		clear(t.nodes) // it was only a look
		return err
	}, nil)
	if err != nil {
		return Copied{}, err
	}
	err = s.atInstant(func(view meta.Reader) error {
		top, err := s.findIn(view, src)
		if c.view = view; err != nil {
			return err
		}
		return c.run(ctx, top)
	})
	if err != nil {
		return Copied{}, err
	}
	err = s.updateAndTell(func(t *txn) error {
		to, err := t.cloneTarget(dst)
		if err != nil {
			return err
		}
		if to.dir.Realm != c.realm {
			return refuse(syscall.ESTALE, "the bucket of %q was replaced during the clone", dst)
		}
		root, err := t.edit(c.root)
		if err != nil {
			return err
		}
		t.link(to, root)
		return nil
	})
	if err != nil {
		return Copied{}, err
	}
	return c.Copied, s.Sync()
}

// cloneTarget returns the free name at a path.
func (t *txn) cloneTarget(dst string) (c child, err error) {
	dirPath, name := path.Split(path.Clean("/" + dst))
	attr, err := t.s.resolve(t, dirPath)
	var dir *node
	if err == nil && name == "" {
		err = syscall.EEXIST
	}
	if err == nil {
		dir, err = t.editDir(attr.Ino, adding)
	}
	if err == nil {
		c, err = t.freeName(dir, name)
	}
	if Errno(err) == syscall.EEXIST {
		return c, refuse(syscall.EEXIST, "%q exists, and a clone overwrites nothing", dst)
	}
	return c, about(dst, err)
}
