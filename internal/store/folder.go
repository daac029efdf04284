package store

import (
	"crypto/md5"
	"errors"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// A folder is the empty object that S3 clients put at a key that ends in "/". It is
// a directory with a mark. Other directories are not objects, and go with their last key.

// ObjectXattrs starts the names of the extended attributes that belong to an object
// rather than to its file.
const ObjectXattrs = "user.s3."

const folderXattr = ObjectXattrs + "folder"

func isFolder(r meta.Reader, ino Ino, dir *meta.Object) (bool, error) {
	_, found, err := loadXattr(r, ino, dir, folderXattr)
	return found, err
}

// asObject returns what an inode is as an object, and whether it is one.
func (s *Store) asObject(r meta.Reader, ino Ino) (attr Attr, isObject bool, err error) {
	if attr, err = s.attr(r, ino); err != nil || !attr.IsDir() {
		return attr, attr.IsRegular(), lost(ino, err)
	}
	isObject, err = isFolder(r, ino, &attr.Object)
	return folderAttr(ino, attr.Object), isObject, err
}

// folderAttr hides what changes with a folder's entries.
func folderAttr(ino Ino, dir meta.Object) Attr {
	dir.Size, dir.Serial, dir.Mtime, dir.HasMD5, dir.MD5 = 0, 0, dir.Btime, true, md5.Sum(nil)
	return Attr{Ino: ino, Object: dir}
}

// objectXattrs returns those of an inode's attributes that start with ObjectXattrs.
func objectXattrs(r meta.Reader, ino Ino, obj *meta.Object) (xattrs map[string][]byte, err error) {
	err = eachXattr(r, ino, obj, func(name string, value []byte) {
		if !strings.HasPrefix(name, ObjectXattrs) {
			return
		}
		if xattrs == nil {
			xattrs = map[string][]byte{}
		}
		xattrs[name] = value
	})
	return xattrs, err
}

func (t *txn) putFolder(bucket, path string, opt PutOptions, fill func(*txn, *node) error) (Attr, error) {
	var content node
	if err := fill(t, &content); err != nil {
		return Attr{}, err
	} else if content.Size > 0 {
		return Attr{}, refuse(syscall.EINVAL, `a key that ends in "/" is a directory, and can have no content`)
	}
	c, err := t.objectName(bucket, path)
	if err != nil {
		return Attr{}, err
	}
	dir := c.node
	if dir == nil {
		dir, err = t.makeDir(c)
	} else if !dir.IsDir() {
		err = errNotDir(path)
	}
	if err != nil {
		return Attr{}, err
	}
	attr, old := folderAttr(dir.ino, dir.Object), (*Attr)(nil)
	if folder, err := isFolder(t, dir.ino, &dir.Object); err != nil {
		return Attr{}, err
	} else if folder {
		old = &attr
	}
	if opt.If != nil {
		err = opt.If(old)
	}
	if err == nil && old != nil {
		err = t.unmarkFolder(dir.ino)
	}
	if err != nil {
		return Attr{}, err
	}
	dir.Ctime = t.now
	return attr, errors.Join(t.putXattrs(dir, opt.Xattrs), t.putXattr(dir, folderXattr, nil, true))
}

// unmarkFolder leaves a plain directory.
func (t *txn) unmarkFolder(ino Ino) error {
	dir, err := t.editFor(ino, altering)
	if err != nil {
		return err
	}
	dir.Ctime = t.now
	xattrs, err := objectXattrs(t, ino, &dir.Object)
	for name := range xattrs {
		err = errors.Join(err, t.putXattr(dir, name, nil, false))
	}
	return err
}
