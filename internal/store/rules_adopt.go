package store

import (
	"context"
	"sync"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// A plain bucket becomes a realm by adoption: its inodes are tagged from the top down,
// in short steps, while it is in use. Until that ends its record says meta.Adopting and
// has no rule, so an adoption that is cut short harms nothing, and the next starts over.
//
// Nothing slips past the steps. Whatever gets a name in a tagged directory is tagged
// there and then, a directory that does is visited again, and before a tagged inode
// moves into a part of the bucket that is not, the way there is tagged.
type adoption struct {
	// RWMutex is held for an adoption. A clone shares it, since it tags its inodes
	// before they have a place.
	sync.RWMutex
	// These belong to operations, which take turns.
	root   Ino // zero when no adoption is under way
	visits []adoptionVisit
	linked bool // a file with several names was tagged
}

// adoptionVisit is the entries of a directory with positions in (after, before).
type adoptionVisit struct {
	dir           Ino
	after, before uint64
}

func (r *realm) adopting() bool { return r.Policy&meta.Adopting != 0 }

// adopt returns a bucket's root, once that is the root of a whole realm.
func (s *Store) adopt(ctx context.Context, bucket string) (Ino, error) {
	if info, err := s.BucketInfo(bucket); err != nil || info.Counted {
		return info.Root, err
	}
	a := &s.adoption
	a.Lock()
	defer a.Unlock()
	info, err := s.BucketInfo(bucket)
	if err != nil || info.Counted {
		return info.Root, err
	}
	if err := s.refuseOutsideLinks(ctx, bucket); err != nil {
		return 0, err
	}
	defer func() {
		_ = s.db.Update(func(*meta.Tx) error { a.root, a.visits, a.linked = 0, nil, false; return nil }, nil)
	}()
	step := func(t *txn) error { return t.startAdoption(info.Root, bucket) }
	linked := false
	for done := false; !done; step = (*txn).adoptSome {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if err := s.space.claim(descentPage * operationBytes / 4); err != nil {
			return 0, err
		}
		if err := s.commit(step, func(*txn) { done, linked = len(a.visits) == 0, a.linked }); err != nil {
			return 0, err
		}
		s.giveWay()
	}
	if linked { // it may have left before it was tagged, and none can now
		if err := s.refuseOutsideLinks(ctx, bucket); err != nil {
			return 0, err
		}
	}
	return info.Root, s.update(func(t *txn) error {
		r, err := t.realm(info.Root)
		if err == nil {
			r.Policy, r.changed = r.Policy&^meta.Adopting, true
		}
		return err
	})
}

// refuseOutsideLinks refuses a bucket that shares an inode with the world outside it:
// that could obey only one set of rules.
func (s *Store) refuseOutsideLinks(ctx context.Context, bucket string) error {
	view, err := s.db.Snapshot()
	if err != nil {
		return err
	}
	defer view.Close()
	top, err := s.findIn(view, bucket)
	if err != nil {
		return err
	}
	links, open := s.newInodeMap(), 0
	defer links.close()
	err = descend(ctx, view, top, 0, func(_ int, e named) (int, error) {
		met, err := links.meet(e)
		if met == 1 {
			open++
		}
		if met == e.Nlink {
			open--
		}
		return 0, err
	})
	if err != nil || open == 0 {
		return err
	}
	return descend(ctx, view, top, bucket, func(dir string, e named) (string, error) {
		met, err := links.get(e.ino)
		if err == nil && e.Nlink > 1 && met != e.Nlink {
			err = refuse(syscall.EXDEV, "%q has a hard link outside its bucket, as %d files there do; "+
				"a clone of the bucket has none, and can be given rules", dir+"/"+e.name, open)
		}
		return dir + "/" + e.name, err
	})
}

func (t *txn) startAdoption(rootIno Ino, bucket string) error {
	if err := t.stillBucket(bucket, rootIno); err != nil {
		return err
	}
	root, err := t.edit(rootIno)
	if err == nil && root.Realm == 0 {
		err = t.foundRealm(root, meta.Bucket{Ctime: root.Btime.Sec, Name: bucket, Policy: meta.Adopting})
	}
	if err == nil {
		t.s.adoption.root = rootIno
		t.adoptNode(root, rootIno)
	}
	return err
}

// adoptSome is one step.
func (t *txn) adoptSome() error {
	a := &t.s.adoption
	for budget := descentPage; budget > 0 && len(a.visits) > 0; budget-- {
		last := len(a.visits) - 1
		v := a.visits[last]
		var dir meta.Object
		if _, err := meta.Load(t, objectKey(v.dir), &dir); err != nil {
			return err
		} else if n := t.nodes[v.dir]; dir.Realm != a.root && (n == nil || n.Realm != a.root) {
			v.before = 0 // it is gone, or the operation that brought it in failed
		}
		page, err := listPage(t, v.dir, v.after, v.before, budget)
		if err != nil {
			return err
		}
		if len(page) < budget {
			a.visits = a.visits[:last]
		} else {
			a.visits[last].after = page[len(page)-1].Position
		}
		for _, e := range page {
			n, err := t.edit(e.Ino)
			if err != nil {
				return lost(e.Ino, err)
			}
			t.adoptNode(n, a.root)
		}
		budget -= len(page)
	}
	return nil
}

// adoptNode tags an inode that has a name in a realm, and sees to a directory's entries.
func (t *txn) adoptNode(n *node, root Ino) {
	if n.Realm == 0 {
		n.Realm = root
	}
	if a := &t.s.adoption; a.root == root && n.IsDir() && n.Size > 0 {
		a.visits = append(a.visits, adoptionVisit{dir: n.ino, before: n.Serial})
	} else if a.root == root && max(n.Nlink, n.before.Nlink) > 1 {
		a.linked = true
	}
}

// sameRealm refuses a link or a rename from a to b if a realm's edge lies between
// them. Where one is tagged and the other only waits to be, it tags that.
func (t *txn) sameRealm(a, b *node) error {
	if a.Realm == b.Realm || a.Realm == 0 && a.Nlink == 0 { // a temporary file is on no side
		return nil
	}
	if a.Realm == 0 {
		a, b = b, a
	}
	if r, err := t.realm(a.Realm); err != nil {
		return err
	} else if b.Realm != 0 || !r.adopting() {
		return syscall.EXDEV
	}
	for n := b; n.Realm != a.Realm; {
		if n.ino == Root || n.Realm != 0 {
			return syscall.EXDEV // and the tags go with the rest of the operation
		}
		n.Realm = a.Realm
		var err error
		if n, err = t.edit(n.Parent); Errno(err) == syscall.ESTALE {
			return syscall.EXDEV // a file's Parent is only a hint
		} else if err != nil {
			return err
		}
	}
	return nil
}
