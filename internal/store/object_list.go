package store

import (
	"errors"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// past returns the first string after all that start with prefix, which must not end in 0xff.
func past(prefix string) string {
	last := len(prefix) - 1
	return prefix[:last] + string([]byte{prefix[last] + 1})
}

// KeyQuery selects keys as S3 does. Keys are any bytes, as names are.
type KeyQuery struct {
	Prefix string
	// Keys that hold Delimiter after Prefix show as one group: the key up to there.
	// It must be UTF-8.
	Delimiter string
	// After leaves out the keys and the groups up to and including it.
	After string
}

// Group returns the group that a key falls in, if any.
func (q *KeyQuery) Group(key string) (group string, ok bool) {
	rest, ok := strings.CutPrefix(key, q.Prefix)
	i := strings.Index(rest, q.Delimiter)
	if !ok || q.Delimiter == "" || i < 0 {
		return "", false
	}
	return key[:len(q.Prefix)+i+len(q.Delimiter)], true
}

// ListObjects visits a bucket's objects and groups in the byte order of their keys,
// until visit returns false. A group has no attributes. It costs what it visits, and
// the directories without objects that it crosses.
func (s *Store) ListObjects(bucket string, q KeyQuery, visit func(key string, attr *Attr) bool) error {
	dir, err := s.StatBucket(bucket)
	if err != nil {
		return err
	}
	w := keyWalk{s: s, q: q, visit: visit, from: q.Prefix}
	if group, ok := q.Group(q.After); ok {
		w.from = past(group)
	} else if q.After != "" {
		w.from = max(w.from, q.After+"\x00")
	}
	if err = w.directory(dir.Ino, ""); errors.Is(err, errStop) {
		return nil
	}
	return err
}

type keyWalk struct {
	s     *Store
	q     KeyQuery
	visit func(string, *Attr) bool
	from  string // no key before this is wanted any more
}

// keyEntry is a name in a directory.
type keyEntry struct {
	name     string
	attr     Attr
	isObject bool
}

// maxKeyPage bounds the entries that are read in one view.
const maxKeyPage = 128

// keyPage returns up to limit of a directory's entries in order of name, from one on.
func (s *Store) keyPage(dir Ino, from string, limit int) (page []keyEntry, err error) {
	err = s.db.View(func(r meta.Reader) error {
		var inodes []string
		err := meta.Each(r, meta.Under(meta.KindEntry, dir).Starting(entryKey(dir, from)), func(key string, e *meta.Entry) bool {
			page = append(page, keyEntry{name: meta.KeyName(key), attr: Attr{Ino: e.Ino}})
			inodes = append(inodes, objectKey(e.Ino))
			return len(page) < limit
		})
		s.db.Backend().Prefetch(inodes)
		for i := 0; err == nil && i < len(page); i++ {
			page[i].attr, page[i].isObject, err = s.asObject(r, page[i].attr.Ino)
		}
		return err
	})
	return page, err
}

// within returns what of from lies below a directory, and whether any key there is wanted.
func (w *keyWalk) within(base string) (from string, wanted bool) {
	if rest, ok := strings.CutPrefix(w.from, base); ok {
		return rest, true
	}
	return "", w.from < base
}

// directory walks the keys that start with base. Entries come in order of name, but a
// directory's keys sort as its name and "/": "a" waits for "a.txt", and for the
// directory "a-b". Each that waits sorts before those that waited already.
func (w *keyWalk) directory(dir Ino, base string) error {
	next, _ := w.within(base)
	waiting, err := w.passedDirs(dir, next)
	enterUpTo := func(name string) {
		for last := len(waiting) - 1; err == nil && last >= 0 && (name == "" || waiting[last].name+"/" < name); last-- {
			err = w.entry(base, &waiting[last])
			waiting = waiting[:last]
		}
	}
	// Pages start small, since one key may be all that a group needs.
	for limit, more := 2, true; err == nil && more; limit = min(2*limit, maxKeyPage) {
		from, wanted := w.within(base)
		if !wanted {
			return nil
		} else if from > next {
			next, limit = from, 2
		}
		var page []keyEntry
		page, err = w.s.keyPage(dir, next, limit)
		more = len(page) == limit
		for i := 0; err == nil && i < len(page); i++ {
			e := &page[i]
			enterUpTo(e.name)
			if next = e.name + "\x00"; e.attr.IsDir() {
				waiting = append(waiting, *e)
			} else if err == nil {
				err = w.entry(base, e)
			}
		}
	}
	enterUpTo("")
	return err
}

// passedDirs returns the directories whose names come before from, while their keys may not.
func (w *keyWalk) passedDirs(dir Ino, from string) (dirs []keyEntry, err error) {
	for i := 1; i < min(len(from), MaxName+1) && from[i-1] != '/' && err == nil; i++ {
		if from[i] > '/' {
			continue
		}
		err = w.s.db.View(func(r meta.Reader) error {
			e, found, err := findEntry(r, dir, from[:i])
			if err != nil || !found || e.Type != syscall.S_IFDIR {
				return err
			}
			attr, isObject, err := w.s.asObject(r, e.Ino)
			dirs = append(dirs, keyEntry{from[:i], attr, isObject})
			return err
		})
	}
	return dirs, err
}

func (w *keyWalk) entry(base string, e *keyEntry) error {
	key := base + e.name
	if e.attr.IsDir() {
		key += "/"
	}
	if key > w.q.Prefix && !strings.HasPrefix(key, w.q.Prefix) {
		return errStop
	}
	if e.isObject && key >= w.from {
		shown, attr := key, &e.attr
		if group, ok := w.q.Group(key); ok {
			shown, attr, w.from = group, nil, past(group)
		}
		if !w.visit(shown, attr) {
			return errStop
		}
	}
	if _, wanted := w.within(key); !wanted || !e.attr.IsDir() {
		return nil
	}
	return w.directory(e.attr.Ino, key)
}
