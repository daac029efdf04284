// Package fusefs serves a store to the kernel. It owns mounting, the request loop,
// what the kernel may cache, and the mapping of requests to the engine's calls.
package fusefs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/store"
)

// Options adjust a Server.
type Options struct {
	Log *slog.Logger
	// Observe, if not nil, hears of each request.
	Observe func(op string, took time.Duration, failed bool)
}

// maxTransfer is the largest read or write.
const maxTransfer = 1 << 20

// Server answers the kernel's requests on one mount.
type Server struct {
	opt      Options
	protocol *fuse.ProtocolServer
	fs       *filesystem
	crew     crew

	inStore sync.RWMutex // read-locked by each request, and locked for good by Abandon
	leaving sync.Once

	devMu sync.RWMutex // keeps a notification from racing the close
	dev   int
}

// Serve takes over dev, the descriptor of a new mount, and returns once the mount is usable.
func Serve(dev int, st *store.Store, opt Options) (*Server, error) {
	if opt.Log == nil {
		opt.Log = slog.New(slog.DiscardHandler)
	}
	s := &Server{opt: opt, dev: dev}
	s.fs = newFilesystem(st, s)
	s.protocol = fuse.NewProtocolServer(s.fs, &fuse.MountOptions{
		MaxWrite:             maxTransfer,
		MaxBackground:        64,
		EnableAcl:            true,
		EnableSymlinkCaching: true,
		// Content changes in place only through this mount, so cached pages stay good. If
		// another machine writes, the kernel drops them when it sees a new mtime.
		ExplicitDataCacheControl: !st.Following(),
		ExtraCapabilities: fuse.CAP_DONT_MASK | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_SETXATTR_EXT |
			fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH | fuse.CAP_ALLOW_IDMAP,
		Logger:               slog.NewLogLogger(opt.Log.Handler(), slog.LevelDebug),
		PanicHandler:         s.panicked,
	})
	if err := s.handshake(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start to serve the mount: %w", err), unix.Close(dev))
	}
	st.Watch(s.invalidate)
	s.crew.start(s)
	return s, nil
}

// handshake serves INIT, which comes first and alone.
func (s *Server) handshake() error {
	if err := unix.SetNonblock(s.dev, true); err != nil {
		return err
	}
	b := newBuffers()
	defer b.release()
	request, err := s.receive(b, false)
	if err != nil {
		return err
	}
	init := (*fuse.InitIn)(unsafe.Pointer(&request[0]))
	s.fs.directMaps = init.Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	s.answer(request, b)
	return nil
}

// Wait returns once the kernel has let go of the mount, every request has been
// answered, and the files that were left open are closed.
func (s *Server) Wait() {
	s.crew.working.Wait()
	s.Abandon()
	s.devMu.Lock()
	defer s.devMu.Unlock()
	if s.dev >= 0 {
		_ = unix.Close(s.dev) // the connection is gone already
		s.dev = -1
	}
}

// Abandon lets go of the store while the kernel still has the mount. It waits for
// the requests under way and closes the open files. Later requests get ENOTCONN.
func (s *Server) Abandon() {
	s.leaving.Do(func() {
		s.inStore.Lock()
		s.fs.store.Watch(nil)
		s.fs.closeAll()
	})
}

// answer carries out a request and replies.
func (s *Server) answer(request []byte, b *buffers) {
	header := headerOf(request)
	var began time.Time
	if s.opt.Observe != nil {
		began = time.Now()
	}
	status := s.dispatch(request, b)
	if s.opt.Observe != nil && status != noReply {
		s.opt.Observe(opName(header.Opcode), time.Since(began), !status.Ok())
	}
}

// noReply stands for the status of a request that takes no reply.
const noReply fuse.Status = -1

func (s *Server) dispatch(request []byte, b *buffers) (status fuse.Status) {
	header := headerOf(request)
	switch header.Opcode {
	case opInterrupt:
		// Any signal to a caller interrupts its request, and none of ours may end in
		// EINTR. ENOSYS tells the kernel to stop asking.
		status = fuse.ENOSYS
	case opRead:
		if status = s.read(request, b); status.Ok() {
			return status
		}
	default:
		var n int
		b.in[0], b.out[0] = request, b.reply
		if n, status = s.protocol.HandleRequest(b.in[:], b.out[:]); n > 0 {
			s.send(header, b.reply[:n])
			return fuse.Status(-(*fuse.OutHeader)(unsafe.Pointer(&b.reply[0])).Status)
		} else if status.Ok() {
			return noReply
		}
	}
	s.send(header, appendOutHeader(b.reply[:0], 0, -int32(status), header.Unique))
	return status
}

// read replies unless it fails.
func (s *Server) read(request []byte, b *buffers) (status fuse.Status) {
	const maxParts = 1024 // of a writev
	defer func() {
		if cause := recover(); cause != nil {
			status = s.panicked(cause)
		}
	}()
	in := (*fuse.ReadIn)(unsafe.Pointer(&request[0]))
	return s.fs.read(in, func(parts [][]byte) {
		if len(parts) >= maxParts {
			parts = [][]byte{bytes.Join(parts, nil)}
		}
		size := 0
		for _, part := range parts {
			size += len(part)
		}
		s.send(&in.InHeader, slices.Insert(parts, 0, appendOutHeader(b.reply[:0], size, 0, in.Unique))...)
	})
}

func (s *Server) panicked(cause any) fuse.Status {
	s.opt.Log.Error("a request panicked", "cause", cause, "stack", string(debug.Stack()))
	return fuse.EIO
}

// send does not tell the runtime of its call, which never blocks. The caller that it
// wakes may take the core, and the runtime would then start other threads in its stead.
func (s *Server) send(to *fuse.InHeader, reply ...[]byte) {
	parts := make([]unix.Iovec, 0, 32)
	for i, part := range reply {
		parts = append(parts, unix.Iovec{Base: unsafe.SliceData(part)})
		parts[i].SetLen(len(part))
	}
	_, _, errno := unix.RawSyscall(unix.SYS_WRITEV, uintptr(s.dev), uintptr(unsafe.Pointer(&parts[0])), uintptr(len(parts)))
	// ENOENT says that the caller has died; ENODEV, that the mount has.
	if errno != 0 && errno != unix.ENOENT && errno != unix.ENODEV {
		s.opt.Log.Error("the kernel refused a reply", "request", opName(to.Opcode), "cause", errno)
	}
}

func headerOf(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }

const outHeaderSize = int(unsafe.Sizeof(fuse.OutHeader{}))

func appendOutHeader(b []byte, bodySize int, status int32, unique uint64) []byte {
	b = binary.NativeEndian.AppendUint32(b, uint32(outHeaderSize+bodySize))
	b = binary.NativeEndian.AppendUint32(b, uint32(status))
	return binary.NativeEndian.AppendUint64(b, unique)
}
