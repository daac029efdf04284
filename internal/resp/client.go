package resp

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/tidwall/redcon"

	"github.com/qssfs/qssfs/internal/store"
)

// replyBatch is how much of a pipeline's replies is gathered before they are sent.
const replyBatch = 256 << 10

// client is one connection.
type client struct {
	*Server
	session
	socket  *socket
	in      *bufio.Reader
	id      int64
	resp3   bool
	inMulti bool

	out []byte // replies that are yet to be sent
	// unsynced is where in out the replies start that must wait for a Sync, or -1.
	unsynced int
	ending   error // why no more requests are taken
}

// reply is an error that is sent as it is.
type reply string

func (r reply) Error() string { return string(r) }

var errQuit = errors.New("the client has quit")

func (s *Server) serve(conn *net.TCPConn) {
	sock, err := newSocket(conn, s.limits.strangerIdle, &s.backlog)
	defer sock.closeWith(s.ctx)()
	defer sock.close()
	if err != nil {
		return
	}
	c := &client{Server: s, session: session{namespace: defaultNamespace}, socket: sock, id: s.served.Add(1), unsynced: -1}
	c.in, sock.stalled = bufio.NewReaderSize(sock, readBuffer), c.flush
	var r request
	defer func() {
		if cause := recover(); cause != nil { // one connection's fault must not take the mount along
			s.opt.Log.Error("a RESP command panicked", "cause", cause, "stack", string(debug.Stack()))
			r.finish()
		}
	}()
	_, _ = c.enter(reading) // nobody is a stranger to a public default namespace
	for c.ending == nil {
		if c.ending = cmp.Or(s.ctx.Err(), c.next(&r)); c.ending == nil && r.named {
			c.execute(&r)
		}
		if r.finish(); len(c.out) >= replyBatch {
			c.ending = cmp.Or(c.flush(), c.ending)
		}
	}
	if bad, ok := errors.AsType[protocolError](c.ending); ok {
		c.out = redcon.AppendError(c.out, bad.Error())
	}
	_ = c.flush() // the connection ends either way
}

func (c *client) execute(r *request) {
	if r.command == nil {
		c.fail(r.name, reply(fmt.Sprintf("ERR unknown command %.64q", r.name)))
		return
	}
	began, replyAt := time.Now(), len(c.out)
	err := r.refusal
	if err == nil {
		err = c.run(r)
	}
	if err != nil {
		c.fail(r.name, err)
	} else if r.command.writes && c.unsynced < 0 {
		c.unsynced = replyAt
	}
	if c.opt.Observe != nil {
		c.opt.Observe(r.name, time.Since(began), err != nil)
	}
}

func (c *client) run(r *request) (err error) {
	cmd := r.command
	if len(r.args) < cmd.least || len(r.args) > cmd.most || cmd.value > 0 && r.value == nil {
		return reply(fmt.Sprintf("ERR wrong number of arguments for '%s' command", r.name))
	}
	if c.inMulti && !cmd.inMulti {
		return reply("ERR there are no transactions here; send the commands without MULTI")
	}
	if c.bucket, err = c.enter(cmd.needs); err != nil {
		return err
	}
	return cmd.run(c, r)
}

// flush sends the replies so far, once the writes among them are durable. So a
// pipeline costs one Sync, and clients that wait together share it.
func (c *client) flush() error {
	var failure error
	if c.unsynced >= 0 {
		if failure = c.store.Sync(); failure != nil {
			c.out = c.out[:c.unsynced]
			c.fail("sync", failure)
		}
	}
	out := c.out
	if c.out, c.unsynced = c.out[:0], -1; cap(out) > 8*replyBatch {
		c.out = nil
	}
	if len(out) == 0 {
		return nil
	}
	return cmp.Or(c.socket.send(out), failure)
}

// fail replies with an error. The cause of a fault names paths on the host, so it goes
// only to the log. A lock is not READONLY, at which clients drop their connection.
func (c *client) fail(op string, err error) {
	text := "ERR " + err.Error()
	if r, ok := errors.AsType[reply](err); ok {
		text = string(r)
	} else if errno := store.Errno(err); errno == syscall.ENOSPC {
		text = "ERR " + errno.Error()
	} else if errno == syscall.EIO {
		text = "ERR input/output error; the server's log has the cause"
		c.logFault(op, err)
	}
	c.out = redcon.AppendError(c.out, text)
}

func (c *client) logFault(op string, err error) {
	if c.ctx.Err() == nil {
		c.opt.Log.Error("a RESP command failed", "command", op, "namespace", c.namespace, "cause", err)
	}
}
