package control

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/internal/store"
)

const (
	// farewell is how long a client has to finish once the daemon is closing.
	farewell = 2 * time.Second
	// progressEvery spaces the progress replies of one stage.
	progressEvery = 100 * time.Millisecond
)

var errClosing = errors.New("the daemon is shutting down")

// Daemon describes the process that a Server speaks for.
type Daemon struct {
	Store *store.Store
	Dir   string       // the store's directory
	Mount fusefs.Mount // zero if it has none
	// Unmounted reports whether the kernel has let go of the mount.
	Unmounted func() bool
}

// A Server runs commands in a daemon. Drain it before the store closes, and
// Close it after.
type Server struct {
	Daemon
	label    label
	listener *net.UnixListener
	conns    sync.WaitGroup

	inUse    sync.RWMutex // read-locked by each command
	draining context.Context
	drain    context.CancelCauseFunc

	closed   context.Context
	close    context.CancelFunc
	closeErr error // set before closed is done
}

// Listen starts serving commands.
func Listen(d Daemon) (_ *Server, err error) {
	s := &Server{Daemon: d}
	if s.label, err = storeLabel(d.Dir); err != nil {
		return nil, err
	}
	if s.listener, err = listenAs(s.label, mountLabel(d.Mount.Device, d.Mount.Owner)); err != nil {
		return nil, err
	}
	s.draining, s.drain = context.WithCancelCause(context.Background())
	s.closed, s.close = context.WithCancel(context.Background())
	s.conns.Go(s.accept)
	return s, nil
}

// Drain stops the running commands, and tells new clients to wait for the store.
func (s *Server) Drain() {
	s.drain(errClosing)
	s.inUse.Lock()
	defer s.inUse.Unlock()
}

// Close gives those who await it the outcome of closing the store.
func (s *Server) Close(outcome error) {
	s.closeErr = outcome
	s.close()
	_ = s.listener.Close() // an abstract socket leaves nothing to clean up
	s.conns.Wait()
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors
			time.Sleep(100 * time.Millisecond)
		default:
			s.conns.Go(func() { s.converse(conn) })
		}
	}
}

func (s *Server) closing() bool { return s.draining.Err() != nil || s.Unmounted() }

func (s *Server) converse(conn *net.UnixConn) {
	defer func() { _ = conn.Close() }()
	hurry := func() { _ = conn.SetDeadline(time.Now().Add(farewell)) } // fails only once closed
	defer context.AfterFunc(s.closed, hurry)()
	in, out := gob.NewDecoder(conn), &replier{out: gob.NewEncoder(conn)}

	if err := s.label.admit(conn); err != nil {
		_ = out.out.Encode(Greeting{Refusal: fmt.Sprintf("%s: %v", s.Dir, err)}) // a courtesy
		return
	}
	var name string
	if out.out.Encode(Greeting{PID: os.Getpid(), Mountpoint: s.Mount.Dir, Closing: s.closing()}) != nil || in.Decode(&name) != nil {
		return
	}
	if name == awaitClose {
		// The client's unmount can outlast us, while the kernel frees millions of inodes.
		// The outcome then waits for it in the socket.
		if in.Decode(new(struct{})) == nil || s.closed.Err() != nil {
			outcome := s.awaitClose()
			hurry()
			out.finish(struct{}{}, outcome)
		}
		return
	}

	ctx, cancel := context.WithCancel(s.draining)
	defer cancel()
	defer context.AfterFunc(s.draining, hurry)() // a client that does not read must not hold up the close
	out.finish(s.run(ctx, name, in, out, func() {
		go func() {
			_, _ = io.Copy(io.Discard, conn) // ends, somehow, when the client does
			cancel()
		}()
	}))
}

func (s *Server) run(ctx context.Context, name string, in *gob.Decoder, out *replier, decoded func()) (any, error) {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	handler, ok := handlers[name]
	if !ok {
		return nil, fmt.Errorf("the running daemon is of a version without %q; restart it", name)
	}
	if s.draining.Err() != nil {
		return nil, errClosing
	}
	report, err := handler(ctx, Session{s.Store, Output{out, out.progress}}, in, decoded)
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	return report, err
}

// awaitClose does not wait for a mount that lives on somewhere else.
func (s *Server) awaitClose() error {
	if !s.closing() {
		select {
		case <-s.draining.Done():
		case <-time.After(farewell):
			if live, err := s.syncIfLive(); err != nil {
				return err
			} else if live {
				return fmt.Errorf("everything is durable, but %s stays open while a bind mount or another mount namespace shows it", s.Dir)
			}
		}
	}
	<-s.closed.Done()
	return s.closeErr
}

func (s *Server) syncIfLive() (bool, error) {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	if s.closing() {
		return false, nil
	}
	return true, s.Store.Sync()
}

// A replier sends one command's replies, from any number of goroutines.
type replier struct {
	mu         sync.Mutex
	out        *gob.Encoder
	stage      string
	progressAt time.Time
}

func (r *replier) Write(data []byte) (int, error) {
	if err := r.out.Encode(reply{Data: data}); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (r *replier) progress(p Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.Stage != r.stage || time.Since(r.progressAt) >= progressEvery {
		r.stage, r.progressAt = p.Stage, time.Now()
		_ = r.out.Encode(reply{Progress: &p}) // a client that has gone cancels the command
	}
}

// finish has nobody to tell if the client has gone.
func (r *replier) finish(report any, err error) {
	if err != nil {
		_ = r.out.Encode(reply{Last: true, Failure: err.Error()})
	} else if r.out.Encode(reply{Last: true}) == nil {
		_ = r.out.Encode(report)
	}
}
