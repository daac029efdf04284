package store

import (
	"cmp"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// CreateBucket makes a top-level directory that only the store's owner can enter
// through the mount.
func (s *Store) CreateBucket(name string) error {
	if err := s.space.claim(operationBytes); err != nil {
		return err
	}
	return s.updateAndTell(func(t *txn) error {
		_, err := t.createBucket(name)
		return err
	})
}

func (t *txn) createBucket(name string) (*node, error) {
	root, err := t.editDir(Root, adding)
	if err != nil {
		return nil, err
	}
	c, err := t.freeName(root, name)
	if err != nil {
		return nil, err
	}
	return t.makeAt(c, likeParent(root, syscall.S_IFDIR|0o700))
}

// DeleteBucket removes a bucket that holds nothing but directories that are not
// folders, and aborts its uploads. A file that arrives meanwhile stops it, and stays.
func (s *Store) DeleteBucket(name string) error {
	bucket, err := s.StatBucket(name)
	if err != nil {
		return err
	}
	if err := s.eachBareDir(bucket.Ino, func(Ino, string) error { return nil }); err != nil {
		return err
	}
	if err := s.eachBareDir(bucket.Ino, s.removeBareDir); err != nil {
		return err
	}
	if err := s.removeBareDir(Root, name); err != nil {
		return err
	}
	return s.eachUpload(bucket.Ino, func(name string, _ Upload) error { return s.dropUpload(name) })
}

// eachBareDir visits the directories below dir, deepest first, and fails at anything else.
func (s *Store) eachBareDir(dir Ino, visit func(parent Ino, name string) error) error {
	for from := ""; ; {
		page, err := s.keyPage(dir, from, maxKeyPage)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, e := range page {
			if e.isObject || !e.attr.IsDir() {
				return refuse(syscall.ENOTEMPTY, "the bucket still holds %q", e.name)
			}
			if err := s.eachBareDir(e.attr.Ino, visit); err != nil {
				return err
			}
			if err := visit(dir, e.name); err != nil {
				return err
			}
			from = e.name + "\x00"
		}
	}
}

func (s *Store) removeBareDir(parent Ino, name string) error {
	return s.updateAndTell(func(t *txn) error {
		c, err := t.takenName(parent, name)
		if err != nil {
			return err
		}
		if folder, err := isFolder(t, c.ino, &c.Object); err != nil || folder && parent != Root {
			return cmp.Or(err, error(syscall.ENOTEMPTY))
		}
		return t.remove(parent, name, true)
	})
}

// StatBucket returns the attributes of a bucket's directory.
func (s *Store) StatBucket(name string) (attr Attr, err error) {
	err = s.db.View(func(r meta.Reader) error {
		ino, err := findBucket(r, name)
		if err == nil {
			attr, err = s.attr(r, ino)
		}
		return lost(ino, err)
	})
	return attr, err
}

// Buckets returns the names of the buckets, in byte order.
func (s *Store) Buckets() (names []string, err error) {
	err = s.db.View(func(r meta.Reader) error {
		return meta.Each(r, meta.Under(meta.KindEntry, Root), func(key string, e *meta.Entry) bool {
			if e.Type == syscall.S_IFDIR {
				names = append(names, meta.KeyName(key))
			}
			return true
		})
	})
	return names, err
}
