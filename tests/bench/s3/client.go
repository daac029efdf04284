package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7/pkg/signer"
	"golang.org/x/sync/errgroup"
)

type server struct {
	name string
	url  *url.URL
}

func parseServer(arg string) (server, error) {
	name, address, _ := strings.Cut(arg, "=")
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" || u.User == nil || u.Port() == "" || len(u.Path) < 2 {
		return server{}, fmt.Errorf("the server %q is not NAME=http://KEY:SECRET@HOST:PORT/BUCKET", name)
	}
	return server{name, u}, nil
}

// work is one row on one server.
type work struct {
	server
	seed, size       uint64
	clients, objects int
	limit            time.Duration
}

// head returns a signed request up to its body. The client shares its cores with the
// server, so it signs before the clock starts, and leaves the body unsigned.
func (w *work) head(method string, object int) []byte {
	u := url.URL{Scheme: "http", Host: w.url.Host, Path: fmt.Sprintf("%s/%x/%d", w.url.Path, w.seed, object)}
	secret, _ := w.url.User.Password()
	req := signer.SignV4(http.Request{Method: method, URL: &u, Header: http.Header{"X-Amz-Content-Sha256": {"UNSIGNED-PAYLOAD"}}},
		w.url.User.Username(), secret, "", "us-east-1")
	if method == "PUT" {
		req.Header.Set("Content-Length", fmt.Sprint(w.size))
	}
	head := bytes.NewBufferString(fmt.Sprintf("%s %s HTTP/1.1\r\nHost: %s\r\n", method, u.Path, u.Host))
	_ = req.Header.Write(head) // a buffer takes it all
	return append(head.Bytes(), "\r\n"...)
}

// time does the objects from the first on, and returns how many.
func (w *work) time(method string) (done int, took time.Duration, err error) {
	heads := make([][]byte, w.objects)
	for i := range heads {
		heads[i] = w.head(method, i)
	}
	clients := make([]*client, w.clients)
	for i := range clients {
		if clients[i], err = w.dial(); err != nil {
			return 0, 0, err
		}
		defer func() { err = errors.Join(err, clients[i].conn.Close()) }()
	}
	syscall.Sync() // so that no server pays for what another left unflushed
	var group errgroup.Group
	var next atomic.Int64
	start := time.Now()
	for _, c := range clients {
		group.Go(func() error {
			for first := true; first || time.Since(start) < w.limit; first = false {
				i := next.Add(1) - 1
				if i >= int64(len(heads)) {
					break
				}
				if err := c.do(method, heads[i], uint64(i)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = group.Wait()
	return min(int(next.Load()), len(heads)), time.Since(start), err
}

type client struct {
	*work
	conn      net.Conn
	in        *bufio.Reader
	want, got []byte
}

func (w *work) dial() (*client, error) {
	conn, err := net.Dial("tcp", w.url.Host)
	if err != nil {
		return nil, err
	}
	c := &client{work: w, conn: conn, in: bufio.NewReaderSize(conn, 16<<10), want: slices.Clone(noise()[:min(w.size, 1<<20)])}
	c.got = make([]byte, len(c.want))
	return c, conn.SetDeadline(time.Now().Add(10 * time.Minute))
}

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
})

// content returns the next of an object's bytes: noise, with each page marked as that of
// no other object or offset. Small objects differ throughout, since a server may
// compress them together.
func (c *client) content(object, at uint64) []byte {
	data := c.want[:min(uint64(len(c.want)), c.size-at)]
	if c.size == smallSize {
		copy(data, noise()[object*smallSize%uint64(len(noise())):])
	}
	for i := 0; i+16 <= len(data); i += 4096 {
		binary.LittleEndian.PutUint64(data[i:], c.seed+object)
		binary.LittleEndian.PutUint64(data[i+8:], at+uint64(i))
	}
	return data
}

// ackAtOnce keeps a server that holds a body back until its head is acknowledged from
// being timed by the kernel's delay of 40 ms. Sending turns that delay on again.
func (c *client) ackAtOnce() (err error) {
	raw, rawErr := c.conn.(*net.TCPConn).SyscallConn()
	if rawErr == nil {
		rawErr = raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) })
	}
	return errors.Join(rawErr, err)
}

func (c *client) do(method string, head []byte, object uint64) (err error) {
	if method == "GET" {
		_, err = c.conn.Write(head)
	}
	for at := uint64(0); method == "PUT" && at < c.size && err == nil; at += uint64(len(c.want)) {
		_, err = (&net.Buffers{head, c.content(object, at)}).WriteTo(c.conn)
		head = nil
	}
	if err = errors.Join(err, c.ackAtOnce()); err != nil {
		return err
	}
	resp, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, resp.Body.Close()) }()
	if resp.StatusCode != http.StatusOK {
		body, err := io.ReadAll(resp.Body)
		return errors.Join(fmt.Errorf("%s: %s", resp.Status, body), err)
	}
	for at := uint64(0); method == "GET" && at < c.size; at += uint64(len(c.want)) {
		want := c.content(object, at)
		if _, err := io.ReadFull(resp.Body, c.got[:len(want)]); err != nil {
			return err
		} else if !bytes.Equal(c.got[:len(want)], want) {
			return fmt.Errorf("object %d differs after byte %d", object, at)
		}
	}
	return nil
}
