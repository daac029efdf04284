package fusefs

import (
	"encoding/binary"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/store"
)

// invalidate makes the kernel forget something that was changed behind its back.
// For a name the kernel takes the directory's lock, so no request may wait for this.
func (s *Server) invalidate(c store.Change) {
	if c.Name == "" {
		s.notify(fuse.NOTIFY_INVAL_INODE, fuse.NotifyInvalInodeOut{Ino: uint64(c.Ino), Off: -1}, "")
	} else {
		s.notify(fuse.NOTIFY_INVAL_ENTRY, fuse.NotifyInvalEntryOut{Parent: uint64(c.Ino), NameLen: uint32(len(c.Name))}, c.Name+"\x00")
	}
}

// invalidatePages makes the kernel drop a range of a file from its cache, or with no
// length all from offset on. It first writes any of those pages that are dirty, and
// waits for those being read, so another worker may have to take this one's place.
func (s *Server) invalidatePages(ino, offset uint64, length int64) {
	s.crew.workers.Add(-1)
	defer s.crew.workers.Add(1)
	s.notify(fuse.NOTIFY_INVAL_INODE, fuse.NotifyInvalInodeOut{Ino: ino, Off: int64(offset), Length: length}, "")
}

func (s *Server) notify(code int32, body any, name string) {
	message, err := binary.Append(appendOutHeader(nil, binary.Size(body)+len(name), -code, 0), binary.NativeEndian, body)
	s.devMu.RLock()
	defer s.devMu.RUnlock()
	if err == nil && s.dev >= 0 {
		_, err = unix.Write(s.dev, append(message, name...))
	}
	// ENOENT says that nothing was cached.
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		s.opt.Log.Error("the kernel refused to drop what it had cached", "cause", err)
	}
}
