package store

import (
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
	n, err := t.makeNode(root, likeParent(root, syscall.S_IFDIR|0o700))
	if err != nil {
		return nil, err
	}
	return n, t.link(c, n)
}

// DeleteBucket removes an empty bucket.
func (s *Store) DeleteBucket(name string) error {
	return s.updateAndTell(func(t *txn) error {
		if _, err := findBucket(t, name); err != nil {
			return err
		}
		return t.remove(Root, name, true)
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
