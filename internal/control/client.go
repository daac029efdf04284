package control

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/internal/store"
)

// lockPatience is how long Reach waits for a process that has the store and no
// socket: another command, or a daemon that is starting or being killed.
const lockPatience = 10 * time.Second

// Reach returns a connection to the daemon that serves the target. If there is
// none it calls open, as the store's owner, for as long as that finds the store
// locked. It waits out a daemon that is closing.
func Reach(ctx context.Context, t Target, open func() error) (*Conn, error) {
	deadline := time.Now().Add(lockPatience)
	for {
		conn, err := t.dial(ctx)
		switch {
		case err != nil:
			return nil, err
		case conn == nil:
			if err = asOwner(t.Store, open); !errors.Is(err, store.ErrLocked) {
				return nil, suggestRepair(t.Store, err)
			}
		case conn.Closing:
			conn.Close()
			deadline = time.Now().Add(lockPatience)
		default:
			return conn, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%w: a command, or a daemon that is starting or is in another network namespace", err)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func suggestRepair(dir string, err error) error {
	if store.IsDamage(dir, err) {
		return fmt.Errorf(`%w; see "qssfs check --help"`, err)
	}
	return err
}

func (t Target) dial(ctx context.Context) (*Conn, error) {
	if t.Mount.Ours {
		if conn, err := DialMount(ctx, t.Mount); conn != nil || err != nil {
			return conn, err
		}
	}
	l, err := storeLabel(t.Store)
	if err != nil {
		return nil, nil // opening the store says what is wrong, or creates it
	}
	return dial(ctx, l)
}

// A Conn carries one request to a daemon.
type Conn struct {
	Greeting
	socket *net.UnixConn
	in     *gob.Decoder
}

// DialMount connects to a mount's daemon. It returns nil if none listens.
func DialMount(ctx context.Context, m fusefs.Mount) (*Conn, error) {
	return dial(ctx, mountLabel(m.Device, m.Owner))
}

// dial prefers a daemon that is not closing: a mount's device number is reused
// as soon as the kernel lets go.
func dial(ctx context.Context, l label) (*Conn, error) {
	names, err := l.sockets()
	if err != nil {
		return nil, err
	}
	var best *Conn
	for _, name := range names {
		conn, err := greet(ctx, name, l)
		if err != nil {
			continue // gone since the listing, or an impostor
		}
		if best != nil {
			best.Close()
		}
		if best = conn; !conn.Closing {
			break
		}
	}
	if best != nil && best.Refusal != "" {
		best.Close()
		return nil, errors.New(best.Refusal)
	}
	if best == nil {
		return nil, context.Cause(ctx)
	}
	return best, nil
}

func greet(ctx context.Context, name string, l label) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: name, Net: "unix"})
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, in: gob.NewDecoder(socket)}
	defer context.AfterFunc(ctx, c.Close)()
	if err = l.admit(socket); err == nil {
		defer freeIfKilled(socket, name)()
		err = c.in.Decode(&c.Greeting)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close hangs up.
func (c *Conn) Close() { _ = c.socket.Close() } // nothing is buffered

// AwaitClose calls unmount, and returns once the daemon has closed its store, with
// the error of that.
func (c *Conn) AwaitClose(ctx context.Context, unmount func() error) error {
	defer context.AfterFunc(ctx, c.Close)()
	request := gob.NewEncoder(c.socket)
	if err := request.Encode(awaitClose); err != nil {
		return c.lost(ctx, err)
	}
	if err := unmount(); err != nil {
		return err
	}
	_ = request.Encode(struct{}{}) // a daemon that has ended has answered already
	return c.receive(ctx, Output{}, new(struct{}))
}

// call waits for the last reply even when cancelled, so that what it returns is
// what happened.
func (c *Conn) call(ctx context.Context, name string, args any, out Output, report any) error {
	request := gob.NewEncoder(c.socket)
	if err := errors.Join(request.Encode(name), request.Encode(args)); err != nil {
		return c.lost(ctx, err)
	}
	defer context.AfterFunc(ctx, func() { _ = c.socket.CloseWrite() })() // fails only if all is over
	return c.receive(ctx, out, report)
}

func (c *Conn) receive(ctx context.Context, out Output, report any) error {
	var r reply
	for {
		r = reply{Data: r.Data[:0]}
		if err := c.in.Decode(&r); err != nil {
			return c.lost(ctx, err)
		}
		switch {
		case r.Failure != "":
			return errors.New(r.Failure)
		case r.Last:
			return c.lost(ctx, c.in.Decode(report))
		case r.Progress != nil:
			out.Progress(*r.Progress)
		case out.Data != nil:
			if _, err := out.Data.Write(r.Data); err != nil {
				return err
			}
		}
	}
}

func (c *Conn) lost(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("the daemon (pid %d) ended without answering: %w", c.PID, err)
}
