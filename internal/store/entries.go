package store

import (
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// The limits on names, which are ext4's.
const (
	MaxName   = 255
	MaxLinks  = 65000 // of anything but a directory
	MaxTarget = 4095  // of a symlink
)

// firstPosition leaves a listing's first two to "." and "..".
const firstPosition = 3

func entryKey(dir Ino, name string) string { return meta.NamedKey(meta.KindEntry, dir, name) }

func listingKey(dir Ino, position uint64) string {
	return meta.PairKey(meta.KindListing, dir, position)
}

// findEntry looks a name up.
func findEntry(r meta.Reader, dir Ino, name string) (e meta.Entry, found bool, err error) {
	switch {
	case len(name) > MaxName:
		return e, false, syscall.ENAMETOOLONG
	case dir == Root && name == SnapshotsName:
		return meta.Entry{Ino: snapshotsIno, Type: syscall.S_IFDIR}, true, nil
	}
	found, err = meta.Load(r, entryKey(dir, name), &e)
	return e, found, err
}

// checkName refuses a name that cannot be made in dir.
func checkName(dir Ino, name string) error {
	switch {
	case len(name) > MaxName:
		return syscall.ENAMETOOLONG
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00"):
		return refuse(syscall.EINVAL, "%q cannot be a file's name", name)
	case dir == Root && name[0] == '_':
		return refuse(syscall.EPERM, "%q is refused: top-level names that start with _ are the store's", name)
	}
	return nil
}

// lost is the error for an inode that an entry names and that is not there.
func lost(ino Ino, err error) error {
	if err == syscall.ESTALE { //nolint:errorlint // loadObject returns it bare
		return codec.Corruptf("the metadata has lost inode %d", ino)
	}
	return err
}

// editDir returns a directory whose entries are to change.
func (t *txn) editDir(ino Ino, a access) (*node, error) {
	dir, err := t.editFor(ino, a)
	switch {
	case err != nil:
		return nil, err
	case !dir.IsDir():
		return nil, syscall.ENOTDIR
	case dir.Nlink == 0:
		return nil, syscall.ENOENT
	}
	return dir, nil
}

// child is a name in a directory, and its inode unless the name is free.
type child struct {
	dir      *node
	name     string
	position uint64
	*node
}

// child looks up a name that is to change.
func (t *txn) child(dir *node, name string) (child, error) {
	c := child{dir: dir, name: name}
	if err := checkName(dir.ino, name); err != nil {
		return c, err
	}
	e, found, err := findEntry(t, dir.ino, name)
	if !found || err != nil {
		return c, err
	}
	c.position = e.Position
	c.node, err = t.edit(e.Ino)
	return c, lost(e.Ino, err)
}

// link gives n the name c, which is free or has just been unlinked. A name that is
// replaced keeps its position, so that a listing meets it once.
func (t *txn) link(c child, n *node) {
	dir, put := c.dir, t.Put
	if c.position == 0 {
		c.position, put = dir.Serial, t.Insert
		dir.Serial++
	}
	kind := n.Mode & syscall.S_IFMT
	put(entryKey(dir.ino, c.name), &meta.Entry{Ino: n.ino, Type: kind, Position: c.position})
	put(listingKey(dir.ino, c.position), &meta.Listing{Ino: n.ino, Type: kind, Name: c.name})
	if n.Parent = dir.ino; dir.Realm != 0 {
		t.adoptNode(n, dir.Realm)
	}
	t.countName(c, n, +1)
}

// unlink takes a name away. An inode that has no other becomes an orphan.
func (t *txn) unlink(c child) {
	t.Delete(entryKey(c.dir.ino, c.name))
	t.Delete(listingKey(c.dir.ino, c.position))
	t.countName(c, c.node, -1)
}

// countName does the sums for a name that comes or goes.
func (t *txn) countName(c child, n *node, sign int64) {
	dir := c.dir
	t.changes = append(t.changes, Change{Ino: dir.ino, Name: c.name})
	add(&dir.Size, sign, 1)
	dir.Mtime, dir.Ctime, n.Ctime = t.now, t.now, t.now
	if n.IsDir() {
		add(&dir.Subdirs, sign, 1)
	}
	add(&n.Nlink, sign, 1)
}
