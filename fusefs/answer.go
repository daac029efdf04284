package fusefs

import (
	"bytes"
	"encoding/binary"
	"runtime/debug"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/pool"
	"github.com/qssfs/qssfs/internal/store"
)

// buffers are one worker's. The request's and the reply's overlap: only a write's data
// reaches that far, and its reply is made elsewhere.
type buffers struct {
	whole, request, reply []byte
	in, out               [1][]byte
	head                  [outHeaderSize + unsafe.Sizeof(fuse.WriteOut{})]byte
	parts                 []unix.Iovec
}

func newBuffers() *buffers {
	b := new(buffers)
	b.renew()
	return b
}

func (b *buffers) renew() {
	b.whole = pool.Get(2 * maxTransfer)
	b.request = b.whole[store.Headroom:]
	b.reply = b.request[maxTransfer/2:]
}

func (b *buffers) release() { pool.Put(b.whole) }

// answer carries out a request and replies.
func (s *Server) answer(request []byte, b *buffers) {
	opcode := headerOf(request).Opcode
	var began time.Time
	if s.opt.Observe != nil {
		began = time.Now()
	}
	status := s.dispatch(request, b)
	if s.opt.Observe != nil && status != noReply {
		s.opt.Observe(opName(opcode), time.Since(began), !status.Ok())
	}
}

// noReply stands for the status of a request that takes no reply.
const noReply fuse.Status = -1

func (s *Server) dispatch(request []byte, b *buffers) (status fuse.Status) {
	header := *headerOf(request)
	if !s.inStore.TryRLock() {
		return s.refuse(&header, b, fuse.Status(unix.ENOTCONN))
	}
	defer s.inStore.RUnlock()
	defer func() {
		if cause := recover(); cause != nil {
			status = s.refuse(&header, b, s.panicked(cause))
		}
	}()
	switch header.Opcode {
	case opInterrupt:
		// Any signal to a caller interrupts its request, and none of ours may end in
		// EINTR. ENOSYS tells the kernel to stop asking.
		status = fuse.ENOSYS
	case opRead:
		status = s.read(request, b)
	case opWrite:
		status = s.write(request, b)
	default:
		if looksUpDecoy(request) {
			return s.refuse(&header, b, fuse.EPERM)
		}
		var n int
		b.in[0], b.out[0] = request, b.reply
		if n, status = s.protocol.HandleRequest(b.in[:], b.out[:]); n > 0 {
			s.send(&header, b, b.reply[:n])
			return fuse.Status(-(*fuse.OutHeader)(unsafe.Pointer(&b.reply[0])).Status)
		} else if status.Ok() {
			return noReply
		}
	}
	if status.Ok() {
		return status
	}
	return s.refuse(&header, b, status)
}

// looksUpDecoy reports whether a request is for the one name in the root that go-fuse
// answers for itself, with an empty file. Refusing that keeps anything from having it.
func looksUpDecoy(request []byte) bool {
	h := headerOf(request)
	return h.Opcode == opLookup && h.NodeId == fuse.FUSE_ROOT_ID && string(request[unsafe.Sizeof(*h):]) == ".go-fuse-epoll-hack\x00"
}

func (s *Server) refuse(to *fuse.InHeader, b *buffers, status fuse.Status) fuse.Status {
	s.send(to, b, appendOutHeader(b.head[:0], 0, -int32(status), to.Unique))
	return status
}

// read replies unless it fails.
func (s *Server) read(request []byte, b *buffers) fuse.Status {
	const maxParts = 1024 // of a writev
	in := (*fuse.ReadIn)(unsafe.Pointer(&request[0]))
	return s.fs.read(in, func(parts [][]byte) {
		if len(parts) >= maxParts {
			parts = [][]byte{bytes.Join(parts, nil)}
		}
		size := 0
		for _, part := range parts {
			size += len(part)
		}
		s.send(&in.InHeader, b, appendOutHeader(b.head[:0], size, 0, in.Unique), parts...)
	})
}

// write replies unless it fails.
func (s *Server) write(request []byte, b *buffers) fuse.Status {
	in := *(*fuse.WriteIn)(unsafe.Pointer(&request[0])) // the store may write over the original
	w := store.Write{Data: request[unsafe.Sizeof(in):], Buffer: b.whole[:store.Headroom+len(request)]}
	defer func() {
		if w.Buffer == nil {
			b.renew()
		}
	}()
	status := s.fs.write(&in, &w)
	if status.Ok() {
		head := appendOutHeader(b.head[:0], int(unsafe.Sizeof(fuse.WriteOut{})), 0, in.Unique)
		s.send(&in.InHeader, b, append(binary.NativeEndian.AppendUint32(head, in.Size), 0, 0, 0, 0))
	}
	return status
}

func (s *Server) panicked(cause any) fuse.Status {
	s.opt.Log.Error("a request panicked", "cause", cause, "stack", string(debug.Stack()))
	return fuse.EIO
}

// send does not tell the runtime of its call, which never blocks. The caller that it
// wakes may take the core, and the runtime would then start other threads in its stead.
func (s *Server) send(to *fuse.InHeader, b *buffers, head []byte, body ...[]byte) {
	b.parts = append(b.parts[:0], iovec(head))
	for _, part := range body {
		b.parts = append(b.parts, iovec(part))
	}
	_, _, errno := unix.RawSyscall(unix.SYS_WRITEV, uintptr(s.dev), uintptr(unsafe.Pointer(&b.parts[0])), uintptr(len(b.parts)))
	// ENOENT says that the caller has died; ENODEV, that the mount has.
	if errno != 0 && errno != unix.ENOENT && errno != unix.ENODEV {
		s.opt.Log.Error("the kernel refused a reply", "request", opName(to.Opcode), "cause", errno)
	}
}

func iovec(data []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(data)}
	v.SetLen(len(data))
	return v
}

func headerOf(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }

const outHeaderSize = unsafe.Sizeof(fuse.OutHeader{})

func appendOutHeader(b []byte, bodySize int, status int32, unique uint64) []byte {
	b = binary.NativeEndian.AppendUint32(b, uint32(int(outHeaderSize)+bodySize))
	b = binary.NativeEndian.AppendUint32(b, uint32(status))
	return binary.NativeEndian.AppendUint64(b, unique)
}
