package store

import (
	"context"

	"github.com/qssfs/qssfs/meta"
)

// A step of a copy is one operation. It ends at either of these, so that the
// operations of writers wait a few milliseconds at most.
const (
	copyStepRecords = 1024
	copyStepBytes   = 512 << 10
)

// Copied says how much a snapshot or a clone holds, or holds so far.
type Copied struct {
	Entries uint64 `json:"entries"` // of any type
	Files   uint64 `json:"files"`   // names of regular files
	Bytes   uint64 `json:"bytes"`   // their sizes, once for each inode
}

// treeCopy copies inodes from a snapshot of the metadata, and shares their content.
// Its user holds Store.keep. The copy's root is an orphan until the user links it, so
// what a crash or an error leaves is the reaper's.
type treeCopy struct {
	s        *Store
	view     meta.Reader
	progress func(Copied)
	// snapshot makes the copy a realm with this record, and keeps even the change and
	// birth times. Without it the copy joins realm.
	snapshot *meta.Bucket
	realm    Ino

	Copied
	root           Ino
	links          *inodeMap // from source to copy
	pending        []copyItem
	records, bytes int // of pending
}

type copyItem struct {
	named
	xattrs []xattr
	dir    *Ino // where the copy goes; nil for the root
	made   *Ino // learns the number of a directory's copy
	copy   Ino  // of an inode that an earlier step met under another name
}

type xattr struct {
	name  string
	value []byte
}

func (c *treeCopy) run(ctx context.Context, top named) error {
	c.links = c.s.newInodeMap()
	defer c.links.close()
	root, err := c.add(nil, top)
	if err == nil {
		err = descend(ctx, c.view, top, root, c.add)
	}
	if err == nil {
		err = c.step()
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

// add does an inode's reading, which holds up nobody, and queues it for the next step.
func (c *treeCopy) add(dir *Ino, e named) (*Ino, error) {
	if c.records >= copyStepRecords || c.bytes >= copyStepBytes {
		if err := c.step(); err != nil {
			return nil, err
		}
	}
	item := copyItem{named: e, dir: dir}
	if e.IsDir() {
		item.made = new(Ino)
	} else if e.Nlink > 1 {
		ino, err := c.links.get(e.ino)
		if err != nil {
			return nil, err
		}
		item.copy = Ino(ino)
	}
	err := eachXattr(c.view, e.ino, e.Object, func(name string, value []byte) {
		item.xattrs = append(item.xattrs, xattr{name, value})
	})
	c.pending = append(c.pending, item)
	c.records += 3 + len(item.xattrs) + len(e.Tree.Extents)
	c.bytes += operationBytes/2 + len(e.Data) + int(e.XattrBytes)
	return item.made, err
}

func (c *treeCopy) step() error {
	if err := c.s.space.claim(c.bytes); err != nil {
		return err
	}
	linked := map[Ino]Ino{}
	err := c.s.commit(func(t *txn) (err error) {
		for i := 0; err == nil && i < len(c.pending); i++ {
			err = c.place(t, &c.pending[i], linked)
		}
		return err
	}, nil)
	for source, made := range linked {
		if err == nil {
			err = c.links.set(source, uint64(made))
		}
	}
	if err != nil {
		return err
	}
	c.pending, c.records, c.bytes = c.pending[:0], 0, 0
	if c.progress != nil {
		c.progress(c.Copied)
	}
	c.s.giveWay()
	return nil
}

// place makes an item's copy and names it. linked gathers the step's new copies of
// inodes that have other names.
func (c *treeCopy) place(t *txn, item *copyItem, linked map[Ino]Ino) (err error) {
	var n *node
	if earlier := max(item.copy, linked[item.ino]); earlier != 0 {
		if n, err = t.edit(earlier); err != nil {
			return err
		}
	} else if n = c.duplicate(t, item); item.Nlink > 1 {
		linked[item.ino] = n.ino
	}
	if c.Entries++; n.IsRegular() {
		c.Files++
	}
	if item.dir == nil {
		if c.root = n.ino; c.snapshot == nil {
			return nil
		}
		c.realm = n.ino
		return t.foundRealm(n, *c.snapshot)
	}
	dir, err := t.edit(*item.dir)
	if err != nil {
		return err
	}
	mtime, ctime, ownCtime := dir.Mtime, dir.Ctime, n.Ctime
	t.link(child{dir: dir, name: item.name}, n)
	dir.Mtime, dir.Ctime, n.Ctime = mtime, ctime, ownCtime
	return nil
}

// duplicate makes an inode like the item's, with no names and no entries.
func (c *treeCopy) duplicate(t *txn, item *copyItem) *node {
	n := t.create(*item.Object)
	n.Nlink, n.Realm = 0, c.realm
	if n.IsDir() {
		n.Size, n.Subdirs, n.Serial, *item.made = 0, 0, firstPosition, n.ino
	} else if n.IsRegular() {
		c.Bytes += n.Size
	}
	if c.snapshot == nil {
		n.Ctime, n.Btime = t.now, t.now
	}
	for _, x := range item.xattrs {
		t.Insert(xattrKey(n.ino, x.name), &meta.Xattr{Value: x.value})
	}
	return n
}
