package store

import (
	"cmp"
	"context"
	"hash"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// ErrChanged says that a file was changed in place while a Version of it was in use.
var ErrChanged = refuse(syscall.ESTALE, "the file was changed while it was being read")

// Version is an object or a folder as it was when it was opened. It outlasts a Put or
// a Delete. After a change in place it gives ErrChanged, and never bytes of both.
type Version struct {
	Attr
	Xattrs map[string][]byte // those that start with ObjectXattrs
	h      *Handle
}

// OpenVersion returns a Version, which the caller must close.
func (s *Store) OpenVersion(bucket, key string) (*Version, error) {
	v := new(Version)
	var dirty bool
	err := s.db.View(func(r meta.Reader) (err error) {
		if v.Attr, _, _, err = s.findObject(r, bucket, key); err != nil {
			return err
		}
		v.h = s.newHandle(v.Ino)
		// Attributes that show a draft have no MD5, and a Serial above the record's.
		if !v.HasMD5 {
			var obj meta.Object
			if err := loadObject(r, v.Ino, &obj); err != nil {
				return err
			}
			dirty = obj.Serial != v.Serial
		}
		v.Xattrs, err = objectXattrs(r, v.Ino, &v.Object)
		return err
	})
	if err == nil && dirty {
		// A draft keeps its Serial through further writes, so it cannot be a version.
		err = s.withFile(v.Ino, func(*file) (err error) {
			v.Attr, err = s.Stat(v.Ino)
			return err
		})
	}
	if err != nil && v.h != nil {
		v.Close()
	}
	return v, err
}

// Read hands use a range, which must lie within the version, in steps. The parts are
// as those of Handle.View.
func (v *Version) Read(from, length uint64, use func(parts [][]byte) error) (err error) {
	for end := from + length; from < end && err == nil; from += MaxView {
		viewErr := v.h.View(from, min(end-from, MaxView), func(parts [][]byte) {
			var now Attr
			if now, err = v.h.s.Stat(v.Ino); err == nil && now.Serial != v.Serial {
				err = ErrChanged
			} else if err == nil {
				err = use(parts)
			}
		})
		err = cmp.Or(viewErr, err)
	}
	return err
}

// Hash adds a range to a hash.
func (v *Version) Hash(ctx context.Context, h hash.Hash, from, length uint64) error {
	return v.Read(from, length, func(parts [][]byte) error {
		for _, part := range parts {
			h.Write(part)
		}
		return ctx.Err()
	})
}

// Verify is Handle.Verify.
func (v *Version) Verify(ctx context.Context) error { return v.h.Verify(ctx) }

// Close lets go of the version.
func (v *Version) Close() { _ = v.h.Close() } // only a writer's close can fail

// record returns the version's inode within an operation. Its tree may differ from
// the one at opening, which held the same bytes in other blocks.
func (v *Version) record(t *txn) (obj meta.Object, err error) {
	if v.IsDir() {
		return meta.Object{HasMD5: true, MD5: v.MD5}, nil
	}
	if err = loadObject(t, v.Ino, &obj); err == nil && obj.Serial != v.Serial {
		err = ErrChanged
	}
	return obj, err
}

// Copy is Put of what a version holds, with its MD5. It shares the tree, and moves no data.
func (s *Store) Copy(src *Version, bucket, key string, opt PutOptions) (Attr, error) {
	if err := s.space.claim(len(src.Data) + operationBytes); err != nil {
		return Attr{}, err
	}
	return s.putObject(bucket, key, opt, func(t *txn, n *node) error {
		obj, err := src.record(t)
		n.Type, n.Size, n.Data, n.Parts, n.Tree = obj.Type, obj.Size, obj.Data, obj.Parts, obj.Tree
		n.HasMD5, n.MD5 = obj.HasMD5, obj.MD5
		return err
	})
}
