package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/qssfs/qssfs/internal/store"
)

func (fs *filesystem) Lookup(_ <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	a, err := fs.store.Lookup(inode(h), name)
	if store.Errno(err) == syscall.ENOENT {
		out.SetEntryTimeout(fs.cacheTime) // with node id zero, the kernel remembers the absence
		return fuse.OK
	}
	return fs.entry(h, out, a, err)
}

func (fs *filesystem) Forget(node, lookups uint64) { fs.store.Forget(store.Ino(node), lookups) }

func (fs *filesystem) create(h *fuse.InHeader, name string, spec store.NewNode, out *fuse.EntryOut) fuse.Status {
	spec.UID, spec.GID = h.Uid, h.Gid
	a, err := fs.store.Create(inode(h), name, spec)
	return fs.entry(h, out, a, err)
}

func (fs *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.create(&in.InHeader, name, store.NewNode{Mode: in.Mode, Umask: in.Umask, Rdev: in.Rdev}, out)
}

func (fs *filesystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.create(&in.InHeader, name, store.NewNode{Mode: syscall.S_IFDIR | in.Mode, Umask: in.Umask}, out)
}

func (fs *filesystem) Symlink(_ <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return fs.create(h, name, store.NewNode{Mode: syscall.S_IFLNK, Target: target}, out)
}

func (fs *filesystem) Readlink(_ <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	a, err := fs.store.Stat(inode(h))
	return a.Data, fs.status(h, err)
}

func (fs *filesystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	a, err := fs.store.Link(store.Ino(in.Oldnodeid), inode(&in.InHeader), name)
	return fs.entry(&in.InHeader, out, a, err)
}

func (fs *filesystem) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return fs.status(h, fs.store.Unlink(inode(h), name))
}

func (fs *filesystem) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return fs.status(h, fs.store.Rmdir(inode(h), name))
}

func (fs *filesystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	return fs.status(&in.InHeader, fs.store.Rename(inode(&in.InHeader), from, store.Ino(in.Newdir), to, in.Flags))
}
