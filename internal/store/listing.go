package store

import (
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
		for _, e := range page {
			var attr *Attr
			if l.Attrs {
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
