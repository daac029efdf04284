package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// A snapshot is a frozen realm. Its root has its name in a folder, which has the
// bucket's name in SnapshotsName and exists for as long as it holds a snapshot.

// Snapshot describes a snapshot.
type Snapshot struct {
	Bucket    string    `json:"bucket"`
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	KeepUntil time.Time `json:"keep_until,omitzero"`
	Files     uint64    `json:"files"`
	Bytes     uint64    `json:"bytes"`

	root Ino // grows with each snapshot, and so orders those of one second
}

// Path returns where the snapshot appears, from the root.
func (s Snapshot) Path() string { return SnapshotsName + "/" + s.Bucket + "/" + s.Name }

func describeSnapshot(root Ino, name string, b *meta.Bucket) Snapshot {
	s := Snapshot{Bucket: b.Name, Name: name, Created: time.Unix(b.Ctime, 0), Files: b.Files, Bytes: b.Bytes, root: root}
	if b.KeepUntil != 0 {
		s.KeepUntil = time.Unix(b.KeepUntil, 0)
	}
	return s
}

// SnapshotOptions vary CreateSnapshot.
type SnapshotOptions struct {
	Name      string    // by default the local date and time
	KeepUntil time.Time // nothing deletes the snapshot before then
	Progress  func(Copied)
}

// CreateSnapshot durably keeps a bucket as it is now. The snapshot appears whole or
// not at all.
func (s *Store) CreateSnapshot(ctx context.Context, bucket string, opt SnapshotOptions) (made Snapshot, err error) {
	record := meta.Bucket{Ctime: time.Now().Unix(), Name: bucket, Policy: meta.Frozen}
	if !opt.KeepUntil.IsZero() {
		if opt.KeepUntil.Before(time.Now()) {
			return made, refuse(syscall.EINVAL, "the date to keep the snapshot until, %s, has passed", opt.KeepUntil.Format(time.DateTime))
		}
		record.KeepUntil = opt.KeepUntil.Add(time.Second - 1).Unix()
	}
	if err := s.writable(); err != nil {
		return made, err
	}
	defer s.keep()()
	c := treeCopy{s: s, progress: opt.Progress, snapshot: &record}
	var source named
	err = s.atInstant(func(view meta.Reader) (err error) {
		if _, err = findBucket(view, bucket); err != nil {
			return about(bucket, err)
		}
		if _, err = snapshotName(view, &record, opt.Name); err != nil {
			return err
		}
		if source, err = s.findIn(view, bucket); err != nil {
			return err
		}
		c.view = view
		return c.run(ctx, source)
	})
	if err == nil {
		err = s.updateAndTell(func(t *txn) (err error) {
			made, err = t.publishSnapshot(c.root, source.ino, opt.Name)
			return err
		})
	}
	if err != nil {
		return Snapshot{}, err
	}
	return made, s.Sync()
}

// findSnapshot returns zero for a folder or a root that is not there.
func findSnapshot(r meta.Reader, bucket, name string) (folder, root Ino, err error) {
	e, found, err := findEntry(r, snapshotsIno, bucket)
	if !found || err != nil {
		return 0, 0, err
	}
	inner, _, err := findEntry(r, e.Ino, name)
	return e.Ino, inner.Ino, err
}

// snapshotName returns the wanted name if it is free, or with none makes one up.
func snapshotName(r meta.Reader, record *meta.Bucket, wanted string) (string, error) {
	stem := cmp.Or(wanted, time.Unix(record.Ctime, 0).Format("2006-01-02_150405"))
	if err := checkName(0, stem); err != nil {
		return "", err
	}
	for name, n := stem, 2; ; name, n = fmt.Sprint(stem, "_", n), n+1 {
		_, taken, err := findSnapshot(r, record.Name, name)
		if taken == 0 || err != nil {
			return name, err
		}
		if wanted != "" {
			return "", refuse(syscall.EEXIST, "bucket %q has a snapshot named %q already", record.Name, name)
		}
	}
}

// publishSnapshot gives a finished copy of the directory source its name.
func (t *txn) publishSnapshot(rootIno, source Ino, wanted string) (made Snapshot, err error) {
	record, err := t.realm(rootIno)
	if err != nil {
		return made, err
	}
	name, err := snapshotName(t, &record.Bucket, wanted)
	if err != nil {
		return made, err
	}
	folder, err := t.snapshotFolder(record.Name)
	if err == nil && folder.node == nil {
		folder.node, err = t.makeAt(folder, NewNode{Mode: syscall.S_IFDIR})
	}
	if err == nil {
		err = t.guardFolder(folder.node, source)
	}
	if err != nil {
		return made, err
	}
	root, err := t.edit(rootIno)
	if err != nil {
		return made, err
	}
	record.Source, record.changed = source, true
	ctime := root.Ctime
	t.link(child{dir: folder.node, name: name}, root)
	root.Ctime = ctime
	return describeSnapshot(rootIno, name, &record.Bucket), nil
}

func (t *txn) snapshotFolder(bucket string) (child, error) {
	top, err := t.edit(snapshotsIno)
	if err != nil {
		return child{}, err
	}
	return t.child(top, bucket)
}

// Snapshots lists the snapshots of a bucket, which may be gone, or with no name those
// of every bucket. They come by bucket, and then oldest first.
func (s *Store) Snapshots(bucket string) ([]Snapshot, error) {
	view, err := s.db.Snapshot()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	folders, err := listPage(view, snapshotsIno, 0, endOfListing, endOfListing)
	if err != nil {
		return nil, err
	}
	list := []Snapshot{}
	for _, folder := range folders {
		if bucket != "" && folder.Name != bucket {
			continue
		}
		err := eachSnapshot(view, folder.Ino, func(root DirEntry, record *meta.Bucket) {
			list = append(list, describeSnapshot(root.Ino, root.Name, record))
		})
		if err != nil {
			return nil, err
		}
	}
	if bucket != "" && len(list) == 0 {
		if _, err := findBucket(view, bucket); err != nil {
			return nil, about(bucket, err)
		}
	}
	slices.SortFunc(list, func(a, b Snapshot) int {
		return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), a.Created.Compare(b.Created), cmp.Compare(a.root, b.root))
	})
	return list, nil
}

func eachSnapshot(r meta.Reader, folder Ino, visit func(root DirEntry, record *meta.Bucket)) error {
	roots, err := listPage(r, folder, 0, endOfListing, endOfListing)
	for i := 0; err == nil && i < len(roots); i++ {
		var record meta.Bucket
		if err = meta.Require(r, meta.Key(meta.KindBucket, roots[i].Ino), &record); err == nil {
			visit(roots[i], &record)
		}
	}
	return err
}

// DeleteSnapshot durably removes a snapshot, unless it is still to be kept. The reaper
// frees what it held.
func (s *Store) DeleteSnapshot(bucket, name string) error {
	if err := s.updateAndTell(func(t *txn) error { return t.deleteSnapshot(bucket, name) }); err != nil {
		return err
	}
	return s.Sync()
}

func (t *txn) deleteSnapshot(bucket, name string) error {
	_, rootIno, err := findSnapshot(t, bucket, name)
	if err != nil {
		return err
	} else if rootIno == 0 {
		return refuse(syscall.ENOENT, "bucket %q has no snapshot named %q", bucket, name)
	}
	record, err := t.realm(rootIno)
	if err != nil {
		return err
	} else if !record.exists {
		return codec.Corruptf("the metadata has lost the record of snapshot %q of %q", name, bucket)
	} else if t.now.Sec < record.KeepUntil {
		return refuse(syscall.EPERM, "snapshot %q of %q is kept until %s", name, bucket, time.Unix(record.KeepUntil, 0).Format(time.DateTime))
	}
	record.Source, record.changed = 0, true
	folder, err := t.snapshotFolder(bucket)
	if err != nil {
		return err
	}
	root, err := t.child(folder.node, name)
	if err != nil {
		return err
	}
	if t.unlink(root); folder.Size == 0 {
		t.unlink(folder)
	}
	return nil
}
