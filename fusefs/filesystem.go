package fusefs

import (
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/qssfs/qssfs/internal/store"
	"github.com/qssfs/qssfs/meta"
)

const (
	// The kernel may keep names and attributes for long: it is told of each change
	// that it did not make, unless another machine makes them.
	longCacheTime = 24 * time.Hour
)

// filesystem translates requests to the engine's calls. Node ids are inode numbers,
// and the kernel's lookup counts are the engine's holds, so it keeps no tree.
type filesystem struct {
	fuse.RawFileSystem // for what is not supported
	store              *store.Store
	server             *Server
	handles            handleTable
	cacheTime          time.Duration
	lastLogged         atomic.Pointer[logged]

	// mayBypass says that files may bypass the page cache. Before Linux 6.6 such a file
	// cannot be mapped, and a write to it leaves the old bytes in the cache.
	mayBypass bool
}

type logged struct {
	ino uint64
	at  time.Time
}

func newFilesystem(st *store.Store, s *Server) *filesystem {
	fs := &filesystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), store: st, server: s, cacheTime: longCacheTime}
	if st.Following() {
		fs.cacheTime = store.FollowInterval
	}
	return fs
}

func (*filesystem) String() string { return "qssfs" }

// status turns an error into a reply. The caller hears only EIO of a fault, so the
// log names the file and the cause.
func (fs *filesystem) status(h *fuse.InHeader, err error) fuse.Status {
	errno := store.Errno(err)
	if errno != syscall.EIO {
		return fuse.Status(errno)
	}
	// The kernel tries a failed read again page by page.
	if last := fs.lastLogged.Load(); last == nil || last.ino != h.NodeId || time.Since(last.at) > time.Second {
		fs.lastLogged.Store(&logged{h.NodeId, time.Now()})
		fs.server.opt.Log.Error(opName(h.Opcode)+" failed", "file", fs.store.PathOf(inode(h)), "cause", err)
	}
	return fuse.EIO
}

func inode(h *fuse.InHeader) store.Ino { return store.Ino(h.NodeId) }

func (fs *filesystem) fillAttr(out *fuse.Attr, a *store.Attr) {
	*out = fuse.Attr{
		Ino: uint64(a.Ino), Size: a.Size, Blocks: (a.Allocated + 511) / 512, Blksize: 4096,
		Atime: uint64(a.Atime.Sec), Mtime: uint64(a.Mtime.Sec), Ctime: uint64(a.Ctime.Sec),
		Atimensec: a.Atime.Nsec, Mtimensec: a.Mtime.Nsec, Ctimensec: a.Ctime.Nsec,
		Mode: a.Mode, Nlink: uint32(a.Nlink), Owner: fuse.Owner{Uid: a.UID, Gid: a.GID}, Rdev: a.Rdev,
	}
	// Programs size their buffers by this, and each transfer is a round trip.
	if a.IsRegular() && (a.Size == 0 || a.Size >= maxTransfer) {
		out.Blksize = maxTransfer
	}
	if a.IsDir() {
		out.Size, out.Blocks, out.Nlink = 4096, 8, uint32(a.Nlink*(2+a.Subdirs))
	}
}

func (fs *filesystem) fillEntry(out *fuse.EntryOut, a *store.Attr) {
	out.NodeId = uint64(a.Ino)
	out.SetEntryTimeout(fs.cacheTime)
	out.SetAttrTimeout(fs.cacheTime)
	fs.fillAttr(&out.Attr, a)
}

// entry replies with an inode that the engine has taken a hold on.
func (fs *filesystem) entry(h *fuse.InHeader, out *fuse.EntryOut, a store.Attr, err error) fuse.Status {
	if err == nil {
		fs.fillEntry(out, &a)
	}
	return fs.status(h, err)
}

func (fs *filesystem) attr(h *fuse.InHeader, out *fuse.AttrOut, a store.Attr, err error) fuse.Status {
	out.SetTimeout(fs.cacheTime)
	fs.fillAttr(&out.Attr, &a)
	return fs.status(h, err)
}

func (fs *filesystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	a, err := fs.store.Stat(inode(&in.InHeader))
	return fs.attr(&in.InHeader, out, a, err)
}

func (fs *filesystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	// Where the kernel would take away the setuid and setgid bits but changes nothing
	// else, as for chown(-1, -1), it sends a request that sets nothing.
	nothing := in.Valid&^(fuse.FATTR_FH|fuse.FATTR_LOCKOWNER) == 0
	if nothing && fs.stripsAnothersFile(&in.InHeader) {
		return fuse.EPERM
	}
	a, err := fs.store.SetAttr(inode(&in.InHeader), store.AttrChange{
		Mode:         given(in.Valid&fuse.FATTR_MODE, &in.Mode),
		UID:          given(in.Valid&fuse.FATTR_UID, &in.Uid),
		GID:          given(in.Valid&fuse.FATTR_GID, &in.Gid),
		Size:         given(in.Valid&fuse.FATTR_SIZE, &in.Size),
		Atime:        given(in.Valid&fuse.FATTR_ATIME, timeOf(in.Atime, in.Atimensec, in.Valid&fuse.FATTR_ATIME_NOW)),
		Mtime:        given(in.Valid&fuse.FATTR_MTIME, timeOf(in.Mtime, in.Mtimensec, in.Valid&fuse.FATTR_MTIME_NOW)),
		Unprivileged: callerIf(nothing || in.Valid&fuse.FATTR_KILL_SUIDGID != 0, &in.InHeader),
		ByName:       in.Valid&fuse.FATTR_FH == 0,
	})
	return fs.attr(&in.InHeader, out, a, err)
}

// stripsAnothersFile reports whether a request that sets nothing would take the setuid
// bit from a file that its caller neither owns nor can be writing. The kernel lets
// anybody send that, by chown(-1, -1).
func (fs *filesystem) stripsAnothersFile(h *fuse.InHeader) bool {
	a, err := fs.store.Stat(inode(h))
	return err == nil && a.IsRegular() && a.Mode&(syscall.S_ISUID|syscall.S_ISGID) != 0 &&
		h.Uid != 0 && h.Uid != a.UID && !fs.handles.anyWrites(h.NodeId)
}

func given[T any](flag uint32, value *T) *T {
	if flag == 0 {
		return nil
	}
	return value
}

// timeOf reads the clock itself for "now": the kernel's is coarser than the one that
// stamps writes, and would seem to go back.
func timeOf(sec uint64, nsec, now uint32) *meta.Time {
	t := meta.Time{Sec: int64(sec), Nsec: nsec}
	if now != 0 {
		t = meta.TimeOf(time.Now())
	}
	return &t
}

func (fs *filesystem) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const unit, inodeBytes = 4096, 512
	c, err := fs.store.Capacity()
	*out = fuse.StatfsOut{
		Bsize: unit, Frsize: unit, NameLen: store.MaxName,
		Blocks: c.Total / unit, Bfree: c.Free / unit, Bavail: c.Available / unit,
		Files: c.Inodes + c.Available/inodeBytes, Ffree: c.Available / inodeBytes,
	}
	return fs.status(h, err)
}

// Ioctl answers as a filesystem with none does; ENOSYS would reach the caller.
func (*filesystem) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(syscall.ENOTTY)
}
