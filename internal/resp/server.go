// Package resp serves a store over the Redis protocol, in the dialect of 0-db. A
// namespace is a bucket, and a key is a file directly in it. The package owns the
// wire format, passwords and the escaping of keys; every operation is the engine's.
package resp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

// Options adjust a Server.
type Options struct {
	Log *slog.Logger
	// Observe, if not nil, hears of each command that the server knows.
	Observe func(op string, d time.Duration, failed bool)
}

// limits bound what clients can make a server hold.
type limits struct {
	connections int
	value       int64
	// A connection ends when it neither sends nor receives for idle, or for
	// strangerIdle if it has not yet been let into anything.
	idle, strangerIdle time.Duration
}

var defaultLimits = limits{connections: 1024, value: 512 << 20, idle: 10 * time.Minute, strangerIdle: 30 * time.Second}

// Server is a listening RESP server.
type Server struct {
	store     *store.Store
	opt       Options
	limits    limits
	passwords *passwords
	listener  net.Listener

	ctx     context.Context // ends when the server closes
	stop    context.CancelFunc
	running sync.WaitGroup
	open    atomic.Int64 // connections
	served  atomic.Int64 // connections so far
	backlog atomic.Int64 // the bytes of all replies that wait for their clients
}

// Listen starts a server, which runs until Close.
func Listen(st *store.Store, cfg config.RESP, opt Options) (*Server, error) {
	return listen(st, cfg, opt, defaultLimits)
}

func listen(st *store.Store, cfg config.RESP, opt Options, lim limits) (*Server, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", cfg.Address().String())
	if err != nil {
		return nil, fmt.Errorf("cannot start the RESP server: %w", err)
	}
	if opt.Log == nil {
		opt.Log = slog.New(slog.DiscardHandler)
	}
	s := &Server{store: st, opt: opt, limits: lim, passwords: newPasswords(cfg.AdminPassword), listener: listener}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Addr returns where the server listens.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close ends every connection, and returns when no command is in the store any more.
func (s *Server) Close() error {
	s.stop()
	err := s.listener.Close()
	s.running.Wait()
	return err
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, most likely
			s.opt.Log.Error("cannot accept a RESP connection", "cause", err)
			pause(s.ctx, time.Second)
		case s.open.Load() >= int64(s.limits.connections):
			// A new socket's buffer has room for this, and nobody is left to tell of a failure.
			_, _ = conn.Write([]byte("-ERR max number of clients reached\r\n"))
			_ = conn.Close()
		default:
			s.open.Add(1)
			s.running.Go(func() {
				defer s.open.Add(-1)
				s.serve(conn.(*net.TCPConn))
			})
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
