// Package s3 serves a store over the S3 protocol, with buckets in the path. It only
// translates: every operation is the engine's, and a write is answered once durable.
package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

// The limits, which docs/s3.md states.
const (
	maxConnections = 1024 // more wait to be accepted
	maxHeaderBytes = 64 << 10
	maxPayload     = 5 << 30 // of one PUT or part
	maxXML         = 8 << 20
	maxKey         = 1024
	maxMetadata    = 8 << 10
	maxPage        = 1000

	headerTime = 30 * time.Second
	idleTime   = 2 * time.Minute // between requests, or without progress in one
	closeGrace = 2 * time.Second
)

// Options are a server's ties to its process. Either may be nil.
type Options struct {
	Log *slog.Logger
	// Observe hears of each request, by the name of its S3 operation. One has failed
	// if it was cut short, or answered with an error other than "not found".
	Observe func(op string, d time.Duration, failed bool)

	// In place of idleTime and maxConnections.
	idle        time.Duration
	connections int
}

// Server is a running S3 server.
type Server struct {
	store    *store.Store
	opt      Options
	region   string
	keys     keys
	listener net.Listener
	http     *http.Server

	ctx     context.Context // ends when the server closes
	stop    context.CancelFunc
	serving sync.RWMutex // shared by each request, so that Close can wait for them all
}

// Listen starts a server. It refuses to without keys.
func Listen(st *store.Store, cfg config.S3, opt Options) (*Server, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	var secure *tls.Config
	if cfg.TLSCert != "" {
		cert, err := tls.LoadX509KeyPair(cfg.TLSCert, cfg.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("cannot load the TLS certificate %s and its key %s: %w", cfg.TLSCert, cfg.TLSKey, err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{cert}}
	}
	tcp, err := net.Listen("tcp", cfg.Address().String())
	if err != nil {
		return nil, err
	}
	opt.Log, opt.idle = cmp.Or(opt.Log, slog.New(slog.DiscardHandler)), cmp.Or(opt.idle, idleTime)
	s := &Server{store: st, opt: opt, region: cfg.Region, keys: keys{access: cfg.AccessKey, secret: cfg.SecretKey}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if s.listener = limit(tcp.(*net.TCPListener), cmp.Or(opt.connections, maxConnections)); secure != nil {
		s.listener = tls.NewListener(s.listener, secure)
	}
	s.http = &http.Server{
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		Handler:           http.HandlerFunc(s.serve),
		ReadHeaderTimeout: min(headerTime, opt.idle), ReadTimeout: opt.idle, WriteTimeout: opt.idle, IdleTimeout: opt.idle,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(opt.Log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			opt.Log.Error("the S3 server has stopped", "cause", err)
		}
	}()
	return s, nil
}

// Addr returns where the server listens.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close gives the requests under way a moment, cuts off the rest, and returns when
// none is in the store any more.
func (s *Server) Close() error {
	grace, cancel := context.WithTimeout(s.ctx, closeGrace)
	defer cancel()
	_ = s.http.Shutdown(grace) // Close deals with whatever is left
	err := s.http.Close()
	_ = s.listener.Close() // Serve may not have taken it yet
	s.stop()
	s.serving.Lock()
	defer s.serving.Unlock()
	return err
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	s.serving.RLock()
	defer s.serving.RUnlock()
	if s.ctx.Err() != nil {
		panic(http.ErrAbortHandler)
	}
	c := &call{s: s, w: w, r: r, op: "Unknown", start: time.Now()}
	err := c.run()
	failed := err != nil
	abort := failed && c.answered // an error cannot follow a status of success
	if failed {
		failed = c.fail(err) != http.StatusNotFound
	}
	if s.opt.Observe != nil {
		s.opt.Observe(c.op, time.Since(c.start), failed)
	}
	if abort {
		panic(http.ErrAbortHandler)
	}
}
