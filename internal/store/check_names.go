package store

import (
	"cmp"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// listings checks that each name has both of its records.
func (c *checker) listings() error {
	type name struct {
		dir Ino
		DirEntry
	}
	return audit(func(add func(name, int64)) error {
		return inTurn(every(c, meta.KindEntry, func(key string, e *meta.Entry) {
			add(name{keyIno(key), DirEntry{meta.Listing{Ino: e.Ino, Type: e.Type, Name: meta.KeyName(key)}, e.Position}}, +1)
		}), every(c, meta.KindListing, func(key string, l *meta.Listing) {
			add(name{keyIno(key), DirEntry{*l, meta.KeySecond(key)}}, -1)
		}))
	}, func(n name, sum int64) error {
		byName, byPosition := entryKey(n.dir, n.Name), listingKey(n.dir, n.Position)
		entry := meta.Entry{Ino: n.Ino, Type: n.Type, Position: n.Position}
		return c.fault(mend{[]string{byName, byPosition}, func(t *txn) error {
			named, err := t.Get(byName)
			if err != nil {
				return err
			}
			placed, err := t.Get(byPosition)
			switch {
			case sum > 0 && placed != nil: // by another name; the next round lists this one
				entry.Position++
				t.Put(byName, &entry)
			case sum > 0:
				t.Put(byPosition, &n.Listing)
			case named != nil:
				t.Delete(byPosition)
			default:
				t.Put(byName, &entry)
			}
			return err
		}}, "the two records of the name %q in directory %d disagree", n.Name, n.dir)
	})
}

// lostDir stands in for a directory whose inode is gone.
func lostDir(parent, realm Ino) *meta.Object {
	return &meta.Object{Mode: syscall.S_IFDIR | 0o700, Nlink: 1, Parent: parent, Realm: realm, Serial: firstPosition}
}

func dropName(dir Ino, name string, position uint64) mend {
	return mend{[]string{entryKey(dir, name)}, func(t *txn) error {
		t.Delete(entryKey(dir, name))
		t.Delete(listingKey(dir, position))
		t.changes = append(t.changes, Change{Ino: dir, Name: name})
		return nil
	}}
}

// entries checks each name against its directory and its inode.
func (c *checker) entries() error {
	var dir meta.Object
	var dirIno Ino
	return scan(c.ctx, c.r, meta.All(meta.KindEntry), func(key string, e *meta.Entry) error {
		if ino := keyIno(key); ino != dirIno {
			dir, dirIno = meta.Object{}, ino
			if found, err := meta.Load(c.r, objectKey(ino), &dir); err != nil {
				return err
			} else if !found {
				return c.fault(put(objectKey(ino), lostDir(Root, 0), key), "directory %d has names in it, but no inode", ino)
			}
		}
		if dir.Mode == 0 {
			return nil
		}
		return c.entry(dirIno, &dir, key, e)
	})
}

func (c *checker) entry(dirIno Ino, dir *meta.Object, key string, e *meta.Entry) error {
	var obj meta.Object
	name, objKey := meta.KeyName(key), objectKey(e.Ino)
	found, err := meta.Load(c.r, objKey, &obj)
	fault := func(m mend, what string) error {
		return c.fault(m, "%q (inode %d) in directory %d %s", name, e.Ino, dirIno, what)
	}
	switch kind := obj.Mode & syscall.S_IFMT; {
	case err != nil:
		return err
	case !dir.IsDir():
		return fault(dropName(dirIno, name, e.Position), "lies in what is not a directory")
	case !found && e.Type == syscall.S_IFDIR:
		return fault(put(objKey, lostDir(dirIno, dir.Realm), key), "has lost its inode")
	case !found:
		c.damagedInode(e.Ino)
		if c.repair != nil {
			c.repair.lose(c.paths().of(dirIno, name) + " had lost its inode")
		}
		return fault(dropName(dirIno, name, e.Position), "has lost its inode")
	case kind != e.Type:
		return fault(put(key, &meta.Entry{Ino: e.Ino, Type: kind, Position: e.Position}, objKey), "has the wrong type")
	case e.Position >= dir.Serial:
		grown := *dir
		grown.Serial = e.Position + 1<<32
		return fault(put(objectKey(dirIno), &grown), "lies past the end of the listing")
	case obj.IsDir() && obj.Parent != dirIno:
		if twin, err := c.findName(obj.Parent, e.Ino); err != nil {
			return err
		} else if twin != nil {
			return fault(dropName(dirIno, name, e.Position), "is a directory's second name")
		}
		obj.Parent = dirIno
		return fault(put(objKey, &obj, key), "has the wrong parent")
	case obj.Realm != dir.Realm && obj.Realm != e.Ino && !isOrphan(dir):
		if r, err := loadRealm(c.r, cmp.Or(obj.Realm, dir.Realm)); err != nil || r.adopting() {
			return err
		}
		obj.Realm = dir.Realm
		return fault(put(objKey, &obj, key, objectKey(dirIno)), "is under the wrong bucket's rules")
	}
	return nil
}

// findName searches a directory for a name of an inode.
func (c *checker) findName(dir, ino Ino) (found *DirEntry, err error) {
	err = meta.Each(c.r, meta.Under(meta.KindEntry, dir), func(key string, e *meta.Entry) bool {
		if e.Ino == ino {
			found = &DirEntry{meta.Listing{Ino: ino, Type: e.Type, Name: meta.KeyName(key)}, e.Position}
		}
		return found == nil
	})
	return found, err
}

// inodeFact is a number that an inode holds, and that other records give too.
type inodeFact struct {
	ino  Ino
	what string
}

const (
	factLinks   = "count of links"
	factEntries = "count of entries"
	factSubdirs = "count of subdirectories"
	factXattrs  = "size of extended attributes"
	factOrphan  = "place on the list of deleted files"
)

// inodes checks what each inode says of other records.
func (c *checker) inodes() error {
	return audit(func(add func(inodeFact, int64)) error {
		for _, ino := range []Ino{Root, snapshotsIno, uploadsIno} {
			add(inodeFact{ino, factLinks}, 1)
		}
		return inTurn(every(c, meta.KindEntry, func(key string, e *meta.Entry) {
			add(inodeFact{e.Ino, factLinks}, 1)
			add(inodeFact{keyIno(key), factEntries}, 1)
			add(inodeFact{keyIno(key), factSubdirs}, one(e.Type == syscall.S_IFDIR))
		}), every(c, meta.KindXattr, func(key string, x *meta.Xattr) {
			add(inodeFact{keyIno(key), factXattrs}, int64(meta.XattrCost(meta.KeyName(key), x.Value)))
		}), every(c, meta.KindOrphan, func(key string, _ *meta.Marker) {
			add(inodeFact{keyIno(key), factOrphan}, 1)
		}), every(c, meta.KindObject, func(key string, o *meta.Object) {
			ino := keyIno(key)
			add(inodeFact{ino, factLinks}, -int64(o.Nlink))
			add(inodeFact{ino, factXattrs}, -int64(o.XattrBytes))
			add(inodeFact{ino, factOrphan}, -one(isOrphan(o)))
			if o.IsDir() {
				add(inodeFact{ino, factEntries}, -int64(o.Size))
				add(inodeFact{ino, factSubdirs}, -int64(o.Subdirs))
			}
		}))
	}, c.wrongInode)
}

func (c *checker) wrongInode(f inodeFact, short int64) error {
	var obj meta.Object
	key, marker := objectKey(f.ino), meta.Key(meta.KindOrphan, f.ino)
	found, err := meta.Load(c.r, key, &obj)
	m := put(key, &obj)
	switch {
	case err != nil:
		return err
	case f.what == factOrphan && short > 0:
		m = put(marker, nil, key)
	case f.what == factOrphan:
		m = put(marker, &meta.Marker{}, key)
	case !found && f.ino < firstIno:
		m = put(key, lostDir(Root, f.ino*Ino(one(f.ino == snapshotsIno))))
	case !found && f.what == factXattrs:
		m.apply = func(t *txn) error {
			return eachXattr(t, f.ino, &meta.Object{XattrBytes: 1}, func(name string, _ []byte) { t.Delete(xattrKey(f.ino, name)) })
		}
	case !found:
		return nil // entries has said so
	case f.what == factLinks && obj.Nlink == uint64(-short):
		m.apply = func(t *txn) error { return t.rescue(f.ino) }
		return c.fault(m, "inode %d has no name, and was not deleted", f.ino)
	default:
		*map[string]*uint64{factLinks: &obj.Nlink, factEntries: &obj.Size, factSubdirs: &obj.Subdirs, factXattrs: &obj.XattrBytes}[f.what] += uint64(short)
	}
	return c.fault(m, "inode %d has the wrong %s", f.ino, f.what)
}

// ancestry checks that no directory is its own ancestor. Given the other stages,
// everything can then be reached from the root, or was deleted.
func (c *checker) ancestry() error {
	seen := map[Ino]bool{}
	return scan(c.ctx, c.r, meta.All(meta.KindObject), func(key string, obj *meta.Object) error {
		if len(seen) > auditKeys {
			clear(seen)
		}
		way := map[Ino]bool{}
		for ino := keyIno(key); obj.IsDir() && obj.Nlink > 0 && ino >= firstIno && !seen[ino]; {
			if way[ino], seen[ino] = true, true; way[obj.Parent] {
				e, err := c.findName(obj.Parent, ino)
				if e == nil {
					return err
				}
				return c.fault(dropName(obj.Parent, e.Name, e.Position), "directory %d lies within itself", ino)
			}
			ino, obj = obj.Parent, new(meta.Object)
			if _, err := meta.Load(c.r, objectKey(ino), obj); err != nil {
				return err
			}
		}
		return nil
	})
}
