package s3

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
)

// listener accepts a connection only while one of its places is free.
type listener struct {
	*net.TCPListener
	places chan struct{}
	closed context.Context
	close  context.CancelFunc
}

func limit(tcp *net.TCPListener, connections int) listener {
	closed, cancel := context.WithCancel(context.Background())
	return listener{tcp, make(chan struct{}, connections), closed, cancel}
}

func (l listener) Close() error {
	l.close()
	return l.TCPListener.Close()
}

func (l listener) Accept() (net.Conn, error) {
	select {
	case l.places <- struct{}{}:
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
	tcp, err := l.AcceptTCP()
	if err != nil {
		<-l.places
		return nil, err
	}
	return &conn{TCPConn: tcp, leave: sync.OnceFunc(func() { <-l.places })}, nil
}

// conn can send an answer's head and many blocks in one system call. net/http alone
// makes one for its first 4 KiB, and one for each write after that.
type conn struct {
	*net.TCPConn
	leave   func()
	holding bool
	held    []byte // goes out with the next write
}

// connKey finds a request's conn in its context. Under TLS there is none.
type connKey struct{}

func (c *conn) Close() error {
	defer c.leave()
	return c.TCPConn.Close()
}

func (c *conn) Write(p []byte) (int, error) {
	switch {
	case c.holding:
		c.held = append(c.held, p...)
		return len(p), nil
	case len(c.held) == 0:
		return c.TCPConn.Write(p)
	}
	n, err := c.ReadFrom(&net.Buffers{p})
	return int(n), err
}

// ReadFrom is what an http.ResponseWriter's own calls, once the head is flushed.
func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	parts, ok := r.(*net.Buffers)
	if !ok {
		return io.Copy(struct{ io.Writer }{c}, r)
	}
	all := append(append(make(net.Buffers, 0, 1+len(*parts)), c.held), *parts...)
	n, err := all.WriteTo(c.TCPConn)
	n, c.held = max(n-int64(len(c.held)), 0), c.held[:0]
	return n, err
}

// sendParts writes some of an answer's body, which must not be nothing.
func (c *call) sendParts(parts net.Buffers) error {
	if conn, ok := c.r.Context().Value(connKey{}).(*conn); ok {
		conn.holding = true
		c.w.(http.Flusher).Flush()
		conn.holding = false
	}
	_, err := c.w.(io.ReaderFrom).ReadFrom(&parts)
	return err
}
