package resp

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

const adminPassword = "the admin's secret"

// rig is a server on a new store, and a connection of its administrator.
type rig struct {
	*Server
	t     *testing.T
	path  string
	log   lockedBuffer
	admin conn
}

type lockedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, adjust ...func(*limits)) *rig {
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "store")}
	r.start(adjust...)
	t.Cleanup(r.close)
	return r
}

func (r *rig) start(adjust ...func(*limits)) {
	cfg, lim := config.Default().Store, defaultLimits
	cfg.Durability, cfg.VerifyOnRead = config.Buffer, false
	for _, a := range adjust {
		a(&lim)
	}
	st, err := store.Open(r.path, store.Options{Config: cfg, Create: true})
	must(r.t, err)
	log := slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r.Server, err = listen(st, config.RESP{Host: "127.0.0.1", AdminPassword: adminPassword}, Options{Log: log}, lim)
	must(r.t, err)
	r.admin = r.connect(redis.Options{Password: adminPassword})
}

func (r *rig) close() {
	must(r.t, r.Close())
	must(r.t, r.store.Close())
}

// conn is one connection of go-redis.
type conn struct {
	*redis.Conn
	t *testing.T
}

func (r *rig) connect(opt redis.Options) conn {
	opt.Addr, opt.MaxRetries, opt.ReadTimeout = r.Addr().String(), -1, time.Minute
	client := redis.NewClient(&opt)
	r.t.Cleanup(func() { _ = client.Close() }) // the server may have closed it
	return conn{client.Conn(), r.t}
}

// say returns a command's reply as text, or its error after a minus.
func (c conn) say(args ...any) string {
	value, err := c.Do(c.t.Context(), args...).Result()
	if err != nil {
		return "-" + err.Error()
	}
	return fmt.Sprint(value)
}

const null = "-redis: nil"

// expect runs lines of "command => reply". An error need only start as given.
func (c conn) expect(script string) {
	c.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		command, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		var args []any
		for word := range strings.FieldsSeq(command) {
			args = append(args, word)
		}
		if want == "nil" {
			want = null
		}
		if got := c.say(args...); got != want && (want[0] != '-' || !strings.HasPrefix(got, want)) {
			c.t.Fatalf("%s: got %q, want %q", command, got, want)
		}
	}
}

// exchange sends bytes as they are, and returns all that comes back.
func (r *rig) exchange(sent string) string {
	r.t.Helper()
	c := r.dial()
	_, err := io.WriteString(c, sent)
	must(r.t, err)
	must(r.t, c.CloseWrite())
	got, err := io.ReadAll(c)
	must(r.t, err)
	return string(got)
}

func (r *rig) dial() *net.TCPConn {
	r.t.Helper()
	c, err := net.Dial("tcp", r.Addr().String())
	must(r.t, err)
	must(r.t, c.SetDeadline(time.Now().Add(time.Minute)))
	r.t.Cleanup(func() { must(r.t, c.Close()) })
	return c.(*net.TCPConn)
}

const logIn = `AUTH "` + adminPassword + "\"\r\n"

func random(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}
