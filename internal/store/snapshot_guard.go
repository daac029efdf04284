package store

import (
	"bytes"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// A snapshot's root keeps the permissions that its bucket had. Its folder has those
// that the bucket has now, or had last, so whoever is shut out of a bucket is shut out
// of its past. SnapshotsName follows the root in the same way.

// updateAccess is update for an operation that may change who can enter an inode.
func (s *Store) updateAccess(ino Ino, op func(*txn) error) error {
	var guards []Change
	err := s.update(func(t *txn) (err error) {
		if err = op(t); err == nil {
			guards, err = t.guardSnapshots(t.nodes[ino])
		}
		return err
	})
	if err == nil {
		s.tell(guards...)
	}
	return err
}

// guardSnapshots passes a directory's permissions on to the directories that follow it.
func (t *txn) guardSnapshots(n *node) (guards []Change, err error) {
	if !n.IsDir() || n.Parent != Root {
		return nil, nil
	}
	if n.ino == Root {
		top, err := t.edit(snapshotsIno)
		if err != nil {
			return nil, err
		}
		return []Change{{Ino: snapshotsIno}}, t.follow(top, Root, false)
	}
	buckets := map[string]bool{} // the names that it had
	err = meta.Each(t, meta.All(meta.KindBucket), func(_ string, b *meta.Bucket) bool {
		if b.Source == n.ino {
			buckets[b.Name] = true
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	for bucket := range buckets {
		folder, err := t.snapshotFolder(bucket)
		if err == nil && folder.node == nil {
			err = lost(n.ino, syscall.ESTALE)
		}
		if err == nil {
			err = t.guardFolder(folder.node, n.ino)
		}
		if err != nil {
			return nil, err
		}
		guards = append(guards, Change{Ino: folder.ino})
	}
	return guards, nil
}

// guardFolder has a folder follow a bucket. If it also holds snapshots of another
// directory that had the bucket's name, it opens to nobody new.
func (t *txn) guardFolder(folder *node, bucket Ino) error {
	shared := false
	err := eachSnapshot(t, folder.ino, func(_ DirEntry, b *meta.Bucket) { shared = shared || b.Source != bucket })
	if err != nil {
		return err
	}
	return t.follow(folder, bucket, shared)
}

// follow gives guard the owner of a directory, and its permissions but for writing.
// With narrow it admits only those whom both admit; where no one set of permissions
// says that, it admits only root.
func (t *txn) follow(guard *node, dirIno Ino, narrow bool) error {
	dir, err := t.edit(dirIno)
	if err != nil {
		return err
	}
	access, hasACL, err := loadXattr(t, dir.ino, &dir.Object, accessACL)
	if err != nil {
		return err
	}
	had, _, err := loadXattr(t, guard.ino, &guard.Object, accessACL)
	if err != nil {
		return err
	}
	uid, gid, perm := dir.UID, dir.GID, dir.Mode&0o555
	if narrow {
		if perm &= guard.Mode; uid != guard.UID || gid != guard.GID || !bytes.Equal(acl(access).users(), acl(had).users()) {
			uid, gid, perm, hasACL = 0, 0, 0, false
		}
	}
	guard.UID, guard.GID, guard.Mode, guard.Ctime = uid, gid, syscall.S_IFDIR|perm, t.now
	if !hasACL {
		return t.putXattr(guard, accessACL, nil, false)
	}
	return t.setAccessACL(guard, access, func(_, inMode byte) byte { return inMode })
}

// users returns an ACL without the permissions that the mode stands for.
func (a acl) users() acl {
	a = bytes.Clone(a)
	if perms, ok := a.classes(); ok {
		*perms[0], *perms[1], *perms[2] = 0, 0, 0
	}
	return a
}
