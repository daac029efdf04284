package fusefs

import (
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/store"
)

func (fs *filesystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := fs.create(&in.InHeader, name, store.NewNode{Mode: syscall.S_IFREG | in.Mode, Umask: in.Umask}, &out.EntryOut)
	if status.Ok() {
		// These are how programs make a file that they will write once, from its start.
		streamed := in.Flags&(syscall.O_EXCL|syscall.O_TRUNC) != 0
		fs.opened(fs.store.OpenCreated(store.Ino(out.NodeId)), out.NodeId, in.Flags, streamed, &out.OpenOut)
	}
	return status
}

func (fs *filesystem) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return fs.Create(cancel, in, "", out)
}

// streamedSize is the size from which a file that is opened to be read is taken to be
// read through, in large steps and once.
const streamedSize = 2 << 20

func (fs *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	open := fs.store.OpenForWriting
	if in.Flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		open = fs.store.OpenFile
	}
	file, err := open(inode(&in.InHeader))
	if err == nil {
		streamed := in.Flags&syscall.O_ACCMODE == syscall.O_RDONLY && file.OpenedSize() >= streamedSize
		fs.opened(file, in.NodeId, in.Flags, streamed, out)
	}
	return fs.status(&in.InHeader, err)
}

// opened makes a handle. What is only written, or streamed, bypasses the page cache:
// filling that costs more than all else that a read or a write does.
func (fs *filesystem) opened(file *store.Handle, ino uint64, flags uint32, streamed bool, out *fuse.OpenOut) {
	mode := flags & syscall.O_ACCMODE
	h := &handle{file: file, ino: ino, readable: mode != syscall.O_WRONLY, writable: mode != syscall.O_RDONLY}
	h.direct = fs.mayBypass && (mode == syscall.O_WRONLY || streamed)
	if !fs.store.Following() {
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	switch mode {
	case syscall.O_RDONLY:
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	case syscall.O_RDWR:
		file.ExpectLateWrites()
	}
	if out.Fh = fs.handles.add(h); h.direct {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
}

// read is called by the Server itself, so that the reply can go from the store's cache
// to the kernel with no copy between.
func (fs *filesystem) read(in *fuse.ReadIn, reply func(parts [][]byte)) fuse.Status {
	h := fs.handles.get(in.Fh)
	if h.direct && in.ReadFlags&fuse.READ_LOCKOWNER == 0 { // a direct read has an owner
		fs.handles.notePaging(h.ino)
	}
	return fs.status(&in.InHeader, h.file.View(in.Offset, uint64(in.Size), reply))
}

// write is called by the Server itself too, so that the store can keep the request's buffer.
func (fs *filesystem) write(in *fuse.WriteIn, w *store.Write) fuse.Status {
	h := fs.handles.get(in.Fh)
	w.Offset, w.Late = in.Offset, in.WriteFlags&fuse.WRITE_CACHE != 0
	w.Unprivileged = callerIf(in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0, &in.InHeader)
	err := h.file.Submit(w)
	if errno := store.Errno(err); w.Late && (errno == syscall.EROFS || errno == syscall.EPERM) {
		// Or readers would go on seeing what was refused. Dropping the pages waits for this reply.
		go fs.server.invalidatePages(in.NodeId, in.Offset, int64(in.Size))
	}
	if err == nil && h.direct && !w.Late {
		// The kernel drops the cached pages before such a write, so a mapping can bring
		// the old bytes back before it lands. And it leaves O_SYNC to us.
		if fs.handles.usesOf(h.ino).paged {
			fs.server.invalidatePages(in.NodeId, in.Offset, int64(in.Size))
		}
		if in.Flags&syscall.O_DSYNC != 0 {
			err = h.file.Sync()
		}
	}
	return fs.status(&in.InHeader, err)
}

func (fs *filesystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return fs.status(&in.InHeader, fs.handles.get(in.Fh).file.Flush())
}

func (fs *filesystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.status(&in.InHeader, fs.handles.get(in.Fh).file.Sync())
}

func (fs *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	fs.close(fs.handles.remove(in.Fh))
}

func (fs *filesystem) close(h *handle) {
	if err := h.file.Close(); err != nil {
		fs.server.opt.Log.Error("writes were lost", "file", fs.store.PathOf(store.Ino(h.ino)), "cause", err)
	}
}

// closeAll closes the files whose release the kernel dropped as it unmounted.
func (fs *filesystem) closeAll() {
	for id, h := range fs.handles.open {
		if fs.handles.remove(id); h.file != nil {
			fs.close(h)
		}
	}
}

// Fallocate and CopyFileRange carry no word on setuid bits: the kernel has sent a
// SetAttr for that first.

func (fs *filesystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	const zeroing = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_ZERO_RANGE
	if in.Mode&^(zeroing|unix.FALLOC_FL_KEEP_SIZE) != 0 {
		return fuse.Status(syscall.EOPNOTSUPP)
	}
	how := store.Allocation{Zero: in.Mode&zeroing != 0, KeepSize: in.Mode&unix.FALLOC_FL_KEEP_SIZE != 0}
	return fs.status(&in.InHeader, fs.store.Allocate(inode(&in.InHeader), in.Offset, in.Length, how))
}

func (fs *filesystem) CopyFileRange(_ <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	const maxCopy = math.MaxUint32 &^ (1<<20 - 1) // the reply counts in 32 bits
	from, to := fs.handles.get(in.FhIn).file, fs.handles.get(in.FhOut).file
	n, err := from.CopyRange(in.OffIn, to, in.OffOut, min(in.Len, maxCopy))
	return uint32(n), fs.status(&in.InHeader, err)
}

func (fs *filesystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	ino, data := inode(&in.InHeader), in.Whence == unix.SEEK_DATA
	if fs.handles.usesOf(in.NodeId).mappers > 0 {
		fs.confirmHole(ino, in.Offset, data)
	}
	var err error
	out.Offset, err = fs.store.Seek(ino, in.Offset, data)
	return fs.status(&in.InHeader, err)
}

// confirmHole has the kernel write what a mapping has stored over the hole that a seek
// would meet. The seek itself meets any error.
func (fs *filesystem) confirmHole(ino store.Ino, offset uint64, data bool) {
	for confirmed := uint64(math.MaxUint64); ; {
		start, err := fs.store.Seek(ino, offset, false)
		if err != nil || start == confirmed || data && start > offset {
			return
		}
		end, err := fs.store.Seek(ino, start, true)
		if err != nil {
			end = start // for all that follows
		}
		fs.server.invalidatePages(uint64(ino), start, int64(end-start))
		confirmed = start
	}
}
