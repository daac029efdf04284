package store

import (
	"slices"

	"github.com/qssfs/qssfs/meta"
)

// DirEntry is one name of a listing.
type DirEntry struct {
	meta.Listing
	Position uint64
}

// listPage returns up to limit of a directory's entries with positions in (after, before).
func listPage(r meta.Reader, dir Ino, after, before uint64, limit int) (page []DirEntry, err error) {
	if after+1 >= before || after >= before {
		return nil, nil
	}
	keys := meta.Range{From: listingKey(dir, after+1), To: listingKey(dir, before)}
	err = meta.Each(r, keys, func(key string, l *meta.Listing) bool {
		page = append(page, DirEntry{*l, meta.KeySecond(key)})
		return len(page) < limit
	})
	return page, err
}

// scanObjects returns those of a page's inodes that are cheaply read together. Inodes
// that were made together have neighbouring numbers, and one scan reads each such run.
func scanObjects(r meta.Reader, page []DirEntry) map[Ino]*meta.Object {
	const maxGap, minRun = 4, 4
	objects := make(map[Ino]*meta.Object, len(page))
	inos := make([]Ino, len(page))
	for i := range page {
		inos[i] = page[i].Ino
	}
	slices.Sort(inos)
	for from, to := 0, 1; from < len(inos); from, to = to, to+1 {
		for to < len(inos) && inos[to]-inos[to-1] <= maxGap {
			to++
		}
		if to-from < minRun {
			continue
		}
		err := meta.Each(r, meta.Range{From: objectKey(inos[from]), To: objectKey(inos[to-1] + 1)}, func(key string, obj *meta.Object) bool {
			objects[meta.KeyNumber[Ino](key)] = obj
			return true
		})
		if err != nil {
			break // it may be a stranger's that is damaged: ours are read one by one
		}
	}
	return objects
}

// Listing selects a page of a directory. Entries come in order of position: 3 and up,
// as they were made. The directory's Serial is above all that it has had so far.
type Listing struct {
	After, Before uint64
	Limit         int
	// Attrs gives each entry its attributes, and takes a hold on it if it is accepted.
	Attrs bool
}

// List offers a page of a directory to accept, until that returns false. An entry's
// attributes are nil if they were not asked for or cannot be read: one damaged inode
// does not hide its neighbours. accept must not call the store.
func (s *Store) List(dir Ino, l Listing, accept func(DirEntry, *Attr) bool) error {
	return s.db.View(func(r meta.Reader) error {
		page, err := listPage(r, dir, l.After, l.Before, l.Limit)
		if err != nil {
			return err
		}
		var objects map[Ino]*meta.Object
		if l.Attrs {
			objects = scanObjects(r, page)
		}
		for _, e := range page {
			var attr *Attr
			if obj := objects[e.Ino]; obj != nil {
				attr = new(s.attrOf(e.Ino, obj))
			} else if l.Attrs {
				if a, err := s.attr(r, e.Ino); err == nil {
					attr = &a
				}
			}
			if !accept(e, attr) {
				break
			}
			if attr != nil {
				s.holds.take(e.Ino)
			}
		}
		return nil
	})
}
