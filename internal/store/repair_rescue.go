package store

import (
	"fmt"
	"syscall"
)

const lostAndFound = "lost+found"

// unusedName returns a free name in dir that starts with name. With orDir, that of a
// directory with no rules will do too.
func (t *txn) unusedName(dir *node, name string, orDir bool) (child, error) {
	for i, try := 1, name; ; i, try = i+1, fmt.Sprintf("%s.%d", name, i) {
		if c, err := t.child(dir, try); err != nil || c.node == nil || orDir && c.IsDir() && c.Realm == 0 {
			return c, err
		}
	}
}

// rescueName returns a free name in lost+found, which only the store's owner can enter.
func (t *txn) rescueName(name string) (child, error) {
	root, err := t.edit(Root)
	if err != nil {
		return child{}, err
	}
	dir, err := t.unusedName(root, lostAndFound, true)
	if err == nil && dir.node == nil {
		dir.node, err = t.makeAt(dir, likeParent(root, syscall.S_IFDIR|0o700))
	}
	if err != nil {
		return child{}, err
	}
	return t.unusedName(dir.node, name, false)
}

// rescue names an inode that has lost all its names.
func (t *txn) rescue(ino Ino) error {
	c, err := t.rescueName(fmt.Sprintf("inode-%d", ino))
	if err != nil {
		return err
	}
	n, err := t.edit(ino)
	if err != nil {
		return err
	}
	n.Nlink, n.Realm = 0, 0
	t.link(c, n)
	return nil
}

func (t *txn) rescueBlocks(name string, edits []edit, size uint64) error {
	c, err := t.rescueName(name)
	if err != nil {
		return err
	}
	n, err := t.makeAt(c, likeParent(c.dir, syscall.S_IFREG|0o600))
	if err != nil {
		return err
	}
	root, err := t.splice(nil, edits, size)
	n.setTree(root)
	return err
}
