package resp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Clients send a whole pipeline before they read a reply, so replies that the socket
// will not take are queued while the commands go on. A connection may queue up to
// connBacklog, or only leanBacklog while all together hold more than serverBacklog.
const (
	connBacklog   = 64 << 20
	leanBacklog   = 256 << 10
	serverBacklog = 256 << 20
)

// socket is a connection's bytes. One goroutine calls its methods.
type socket struct {
	conn    *net.TCPConn
	raw     syscall.RawConn
	idle    atomic.Int64 // a time.Duration
	backlog *atomic.Int64
	// stalled runs before a read waits: the client's pipeline has ended.
	stalled func() error

	mu      sync.Mutex
	changed sync.Cond
	queue   [][]byte // a goroutine is sending the first, if there is one
	queued  int
	err     error // of sending
}

func newSocket(conn *net.TCPConn, idle time.Duration, backlog *atomic.Int64) (*socket, error) {
	raw, err := conn.SyscallConn()
	s := &socket{conn: conn, raw: raw, backlog: backlog}
	s.changed.L = &s.mu
	s.idle.Store(int64(idle))
	return s, err
}

// stayOpen starts the idle time again, in both directions.
func (s *socket) stayOpen() error {
	return s.conn.SetDeadline(time.Now().Add(time.Duration(s.idle.Load())))
}

// Read implements io.Reader.
func (s *socket) Read(p []byte) (n int, err error) {
	if err := s.stayOpen(); err != nil {
		return 0, err
	}
	waited := s.raw.Read(func(fd uintptr) (done bool) {
		for n, err = syscall.Read(int(fd), p); errors.Is(err, syscall.EINTR); {
			n, err = syscall.Read(int(fd), p)
		}
		if errors.Is(err, syscall.EAGAIN) {
			err = s.stalled()
			return err != nil
		}
		return true
	})
	if err = cmp.Or(waited, err); err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

// send writes p, or queues a copy of it.
func (s *socket) send(p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && len(s.queue) == 0 {
		if s.err = s.stayOpen(); s.err != nil {
			return s.err
		}
		s.err = s.raw.Write(func(fd uintptr) bool {
			n, _ := syscall.Write(int(fd), p) // drain meets any error again
			p = p[max(n, 0):]
			return true
		})
	}
	if s.err != nil || len(p) == 0 {
		return s.err
	}
	s.queue, s.queued = append(s.queue, bytes.Clone(p)), s.queued+len(p)
	if s.backlog.Add(int64(len(p))); len(s.queue) == 1 {
		go s.drain()
	}
	for s.queued > connBacklog || s.queued > leanBacklog && s.backlog.Load() > serverBacklog {
		s.changed.Wait()
	}
	return s.err
}

func (s *socket) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 {
		p, err := s.queue[0], s.err
		s.mu.Unlock()
		if err == nil {
			_, err = s.conn.Write(p)
		}
		if err == nil {
			err = s.stayOpen()
		}
		s.mu.Lock()
		s.queue[0] = nil
		s.queue, s.queued, s.err = s.queue[1:], s.queued-len(p), err
		s.backlog.Add(-int64(len(p)))
		s.changed.Broadcast()
	}
}

// close sends what is queued. It then reads for a moment, since closing a socket with
// bytes unread resets it, and the client would miss the error that says why.
func (s *socket) close() {
	s.mu.Lock()
	for len(s.queue) > 0 {
		s.changed.Wait()
	}
	s.mu.Unlock()
	if s.conn.CloseWrite() == nil && s.conn.SetReadDeadline(time.Now().Add(time.Second)) == nil {
		_, _ = io.Copy(io.Discard, s.conn)
	}
	_ = s.conn.Close() // nobody is left to tell
}

// closeWith cuts the connection when ctx ends, unless stop is called first.
func (s *socket) closeWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = s.conn.Close() })
}
