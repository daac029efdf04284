package fusefs

import (
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/qssfs/qssfs/internal/store"
)

// sized replies with value if it fits, and in any case with its size.
func (fs *filesystem) sized(h *fuse.InHeader, dest, value []byte, err error) (uint32, fuse.Status) {
	if err == nil && copy(dest, value) < len(value) {
		return uint32(len(value)), fuse.ERANGE
	}
	return uint32(len(value)), fs.status(h, err)
}

func (fs *filesystem) GetXAttr(_ <-chan struct{}, h *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	value, err := fs.store.Xattr(inode(h), name)
	return fs.sized(h, dest, value, err)
}

func (fs *filesystem) ListXAttr(_ <-chan struct{}, h *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	var names []byte
	err := fs.store.Xattrs(inode(h), func(name string, _ []byte) {
		// The kernel guards the values of trusted attributes, but not their names.
		if h.Uid == 0 || !strings.HasPrefix(name, "trusted.") {
			names = append(append(names, name...), 0)
		}
	})
	return fs.sized(h, dest, names, err)
}

func (fs *filesystem) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	flags := int(in.Flags)
	if in.SetXAttrFlags&fuse.SETXATTR_ACL_KILL_SGID != 0 {
		flags |= store.XattrOutsider
	}
	return fs.status(&in.InHeader, fs.store.SetXattr(inode(&in.InHeader), name, value, flags))
}

func (fs *filesystem) RemoveXAttr(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return fs.status(h, fs.store.RemoveXattr(inode(h), name))
}
