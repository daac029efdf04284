// Package fusefs serves a store to the kernel. It owns mounting, the request loop,
// what the kernel may cache, and the mapping of requests to the engine's calls.
package fusefs

import (
	"errors"
	"fmt"
	"log/slog"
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
	var init fuse.InitIn // an old kernel's is shorter
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&init)), unsafe.Sizeof(init)), request)
	s.fs.mayBypass = init.Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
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
