package store

import (
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// A realm is a tree with rules and totals of its own: a snapshot, or a bucket that
// was given rules. Every inode in it carries its root's number. As with ext4's
// project quotas, no link or rename crosses its edge.
type realm struct {
	meta.Bucket
	exists bool
	// The totals when the operation began.
	files, bytes uint64
	// changed has it written back though its totals stay; unlimited lets it grow
	// past MaxSize, by writes that were accepted earlier.
	changed, unlimited bool
}

// loadRealm returns a realm with no rules for root zero.
func loadRealm(r meta.Reader, root Ino) (_ *realm, err error) {
	var rm realm
	if root != 0 {
		rm.exists, err = meta.Load(r, meta.Key(meta.KindBucket, root), &rm.Bucket)
	}
	rm.files, rm.bytes = rm.Files, rm.Bytes
	return &rm, err
}

// realm returns a realm that will be written back.
func (t *txn) realm(root Ino) (*realm, error) {
	if r := t.realms[root]; r != nil {
		return r, nil
	}
	r, err := loadRealm(t, root)
	if err != nil {
		return nil, err
	}
	t.realms[root] = r
	return r, nil
}

// foundRealm makes a directory the root of a new realm.
func (t *txn) foundRealm(root *node, record meta.Bucket) error {
	r, err := t.realm(root.ino)
	if err == nil {
		r.Bucket, r.exists, r.changed, root.Realm = record, true, true, root.ino
	}
	return err
}

func (t *txn) writeRealms() error {
	for root, r := range t.realms {
		if !r.exists || !r.changed && r.Files == r.files && r.Bytes == r.bytes {
			continue
		}
		if r.Bytes > r.bytes && !r.unlimited {
			if err := r.fits(t.s.files.growth(root, r)); err != nil {
				return err
			}
		}
		t.Put(meta.Key(meta.KindBucket, root), &r.Bucket)
	}
	return nil
}

// access is what an operation does to a realm.
type access uint8

const (
	adding   access = iota // a new name, or a change of attributes
	altering               // a name goes, or content changes
)

func (r *realm) permits(a access) error {
	switch {
	case r.Policy&meta.Frozen != 0:
		return refuse(syscall.EROFS, "snapshots are read-only")
	case r.Policy&meta.Locked != 0:
		return refuse(syscall.EROFS, "bucket %q is locked", r.Name)
	case r.Policy&meta.WriteOnce != 0 && a == altering:
		return refuse(syscall.EPERM, "bucket %q is write-once", r.Name)
	}
	return nil
}

// fits refuses to let the realm grow past its limit.
func (r *realm) fits(more uint64) error {
	if r.MaxSize > 0 && r.Bytes+more > r.MaxSize {
		return refuse(syscall.EDQUOT, "bucket %q would pass its limit of %d bytes", r.Name, r.MaxSize)
	}
	return nil
}

// editFor is edit for an operation that the inode's realm must permit.
func (t *txn) editFor(ino Ino, a access) (*node, error) {
	n, err := t.edit(ino)
	if err != nil {
		return nil, err
	}
	return n, t.permits(n, a)
}

func (t *txn) permits(n *node, a access) error {
	r, err := t.realm(n.Realm)
	if err != nil {
		return err
	}
	return r.permits(a)
}
