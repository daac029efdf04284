// Package servers runs real PostgreSQL and Garage servers for tests, on loopback.
// Each is started when a test first asks for it, and shared by the later ones.
package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/relay"
)

// Server is a running server.
type Server struct {
	Addr string

	dir   string
	user  *syscall.Credential // nil for our own
	argv  []string
	crash syscall.Signal // ends all its processes with no time to tidy up
	ready func() error
	cmd   *exec.Cmd
	names int
}

var (
	mu      sync.Mutex
	running = map[string]*Server{}
)

// Stop ends the servers and removes their files. Call it from TestMain.
func Stop() {
	mu.Lock()
	defer mu.Unlock()
	for name, s := range running {
		s.Crash()
		if err := os.RemoveAll(s.dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		delete(running, name)
	}
}

// shared returns the named server, and a name that no other test has used on it.
func shared(t testing.TB, name string, setUp func(*Server)) (*Server, string) {
	t.Helper()
	mu.Lock()
	defer mu.Unlock()
	s := running[name]
	if s == nil {
		s = &Server{Addr: freeAddr(t)}
		var err error
		s.dir, err = os.MkdirTemp("", "qssfs-"+name)
		check(t, err)
		running[name] = s
		setUp(s)
	}
	s.names++
	return s, fmt.Sprint("store", s.names)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddr(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, l.Close())
	return l.Addr().String()
}

func (s *Server) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "RUST_LOG=warn") // or Garage logs each request
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.user, Pdeathsig: s.crash}
	return cmd
}

func (s *Server) run(argv ...string) (string, error) {
	out, err := s.command(argv...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%v: %w: %s", argv, err, exit.Stderr)
	}
	return string(out), err
}

// Start starts a server that has crashed, and waits until it answers.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	log, err := os.Create(filepath.Join(s.dir, filepath.Base(s.argv[0])+".log"))
	check(t, err)
	s.cmd = s.command(s.argv...)
	s.cmd.Stdout, s.cmd.Stderr = log, log
	check(t, errors.Join(s.cmd.Start(), log.Close()))
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err = s.ready(); err == nil {
			return
		}
		if time.Since(start) > time.Minute {
			said, _ := os.ReadFile(log.Name()) // only for the message
			t.Fatalf("%s did not start: %v\n%s", s.argv[0], err, said)
		}
	}
}

// Crash ends the server at once.
func (s *Server) Crash() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(s.crash) // it may have died already
		_ = s.cmd.Wait()                  // which reports the signal
		s.cmd = nil
	}
}

// Relay returns another way to the server, for the test to count on or to break.
func (s *Server) Relay(t testing.TB) *relay.Relay {
	r, err := relay.Start("127.0.0.1:0", s.Addr, 0)
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}
