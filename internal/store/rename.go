package store

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/meta"
)

// Rename moves a name. It takes unix.RENAME_NOREPLACE or unix.RENAME_EXCHANGE.
func (s *Store) Rename(fromDir Ino, fromName string, toDir Ino, toName string, flags uint32) error {
	if flags != 0 && flags != unix.RENAME_NOREPLACE && flags != unix.RENAME_EXCHANGE {
		return syscall.EINVAL
	}
	// A rename must not overtake its file's data.
	err := s.flushNamed(fromDir, fromName)
	if err == nil && flags == unix.RENAME_EXCHANGE {
		err = s.flushNamed(toDir, toName)
	}
	if err != nil {
		return err
	}
	return s.update(func(t *txn) error {
		from, err := t.takenName(fromDir, fromName)
		if err != nil {
			return err
		}
		dir, err := t.editDir(toDir, adding)
		if err != nil {
			return err
		}
		to, err := t.child(dir, toName)
		if err != nil {
			return err
		}
		return t.rename(from, to, flags)
	})
}

func (s *Store) flushNamed(dir Ino, name string) error {
	var e meta.Entry
	err := s.db.View(func(r meta.Reader) (err error) {
		e, _, err = findEntry(r, dir, name)
		return err
	})
	if err != nil {
		return err
	}
	return s.flushFile(e.Ino)
}

func (t *txn) rename(from, to child, flags uint32) error {
	exchange := flags == unix.RENAME_EXCHANGE
	switch {
	case to.node == nil && exchange:
		return syscall.ENOENT
	case to.node != nil && flags == unix.RENAME_NOREPLACE:
		return syscall.EEXIST
	case to.node == from.node:
		return nil
	}
	err := t.mayMove(from, to)
	if err == nil && exchange {
		err = t.mayMove(to, from)
	} else if err == nil && to.node != nil {
		err = t.mayRemove(to, from.IsDir())
	}
	if err != nil {
		return err
	}
	if t.unlink(from); to.node != nil {
		t.unlink(to)
	}
	if exchange {
		t.link(from, to.node)
	}
	t.link(to, from.node)
	return nil
}

// mayMove checks that an inode can go to another name without leaving its realm or
// making a cycle.
func (t *txn) mayMove(c, to child) error {
	if err := t.sameRealm(c.dir, to.dir); err != nil {
		return err
	}
	if c.Realm == c.ino {
		r, err := t.realm(c.ino)
		if err == nil {
			err = r.permits(altering)
		}
		if err != nil {
			return err
		} else if to.dir != c.dir {
			return syscall.EXDEV
		}
		r.Name, r.changed = to.name, true
	}
	if !c.IsDir() || to.dir == c.dir {
		return nil
	}
	for ino := to.dir.ino; ino != Root; {
		if ino == c.ino {
			return syscall.EINVAL
		}
		var above meta.Object
		if err := meta.Require(t, objectKey(ino), &above); err != nil {
			return err
		}
		ino = above.Parent
	}
	return nil
}
