package store

import (
	"cmp"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// The network front ends name a file by bucket and key: a top-level directory, and a
// path below it. Their changes are committed when these methods return, and durable
// after Sync.

// ErrNoBucket says that a name is not that of a top-level directory.
var ErrNoBucket = refuse(syscall.ENOENT, "there is no such bucket")

func findBucket(r meta.Reader, name string) (Ino, error) {
	if checkName(Root, name) != nil {
		return 0, ErrNoBucket
	}
	e, found, err := findEntry(r, Root, name)
	if err == nil && (!found || e.Type != syscall.S_IFDIR) {
		return 0, ErrNoBucket
	}
	return e.Ino, err
}

// splitKey refuses a key that is not a plain path.
func splitKey(key string) ([]string, error) {
	names := strings.Split(key, "/")
	for _, name := range names {
		if err := checkName(0, name); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// findObject returns a regular file or a folder, and the directories on the way to it,
// the bucket first, each with its next name. Anything else at the key, or on the way,
// counts as nothing.
func (s *Store) findObject(r meta.Reader, bucket, key string) (attr Attr, dirs []Ino, names []string, err error) {
	ino, err := findBucket(r, bucket)
	if err != nil {
		return attr, nil, nil, err
	}
	path, folder := strings.CutSuffix(key, "/")
	if names, err = splitKey(path); err != nil {
		return attr, nil, nil, err
	}
	for i, name := range names {
		e, found, err := findEntry(r, ino, name)
		if wantDir := folder || i < len(names)-1; err != nil || !found || wantDir != (e.Type == syscall.S_IFDIR) {
			return attr, nil, nil, cmp.Or[error](err, syscall.ENOENT)
		}
		dirs, ino = append(dirs, ino), e.Ino
	}
	attr, isObject, err := s.asObject(r, ino)
	if err == nil && !isObject {
		err = syscall.ENOENT
	}
	return attr, dirs, names, err
}

// StatObject returns an object's attributes.
func (s *Store) StatObject(bucket, key string) (attr Attr, err error) {
	err = s.db.View(func(r meta.Reader) (err error) {
		attr, _, _, err = s.findObject(r, bucket, key)
		return err
	})
	return attr, err
}

// Delete removes an object, and the directories below its bucket that this empties.
func (s *Store) Delete(bucket, key string) error { return s.DeleteIf(bucket, key, nil) }

// DeleteIf is Delete that allow, unless it is nil, may refuse.
func (s *Store) DeleteIf(bucket, key string, allow func(old *Attr) error) error {
	return s.updateAndTell(func(t *txn) error {
		attr, dirs, names, err := s.findObject(t, bucket, key)
		if err == nil && allow != nil {
			err = allow(&attr)
		}
		if err != nil {
			return err
		}
		last, emptied := len(names)-1, attr.Ino
		if attr.IsDir() {
			err = t.unmarkFolder(attr.Ino)
		} else {
			err = t.remove(dirs[last], names[last], false)
			last, emptied = last-1, dirs[last]
		}
		for ; err == nil && last >= 0; last, emptied = last-1, dirs[last] {
			dir := t.nodes[emptied]
			if folder, err := isFolder(t, dir.ino, &dir.Object); err != nil || folder || dir.Size > 0 {
				return err
			}
			err = t.remove(dirs[last], names[last], true)
		}
		return err
	})
}
