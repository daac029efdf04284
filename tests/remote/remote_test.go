// Package remote_test runs real mounts on PostgreSQL and Garage. A machine is a
// directory and its daemon.
package remote_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/relay"
	"github.com/qssfs/qssfs/internal/servers"
	"github.com/qssfs/qssfs/tests/rig"
)

var (
	losses = flag.Int("losses", 3, "lose this many writers, each with its directory")
	seed   = flag.Uint64("seed", 1, "the seed of the load")
)

func TestMain(m *testing.M) {
	defer servers.Stop()
	m.Run()
}

// cluster is one store's servers. Machines reach them through relays.
type cluster struct {
	t             *testing.T
	db            servers.Database
	bucket        servers.Bucket
	toDB, toPacks *relay.Relay
	settings      string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, db: servers.Postgres(t), bucket: servers.S3(t), settings: `lease_time = "1s"`}
	c.toDB, c.toPacks = c.db.Relay(t), c.bucket.Relay(t)
	return c
}

func (c *cluster) metadataConfig() string {
	return fmt.Sprintf("[store]\nmetadata_db = %q\n%s\n", c.db.URL(c.toDB.Addr()), c.settings)
}

func (c *cluster) packsConfig() string {
	return fmt.Sprintf("[store.packs]\nurl = %q\nendpoint = %q\n", c.bucket.URL, "http://"+c.toPacks.Addr())
}

func (c *cluster) config() string { return c.metadataConfig() + c.packsConfig() }

// prepare makes a machine with an empty directory, whose log must hold no secret.
func (c *cluster) prepare(args ...string) *rig.Mount {
	m := rig.Prepare(c.t, rig.Options{Config: c.config(), Args: args, NoCheck: true})
	c.t.Cleanup(func() { requireNoSecret(c.t, m.Log()) })
	return m
}

func (c *cluster) mount(args ...string) *rig.Mount {
	c.t.Helper()
	m := c.prepare(args...)
	m.Mount()
	return m
}

func requireNoSecret(t *testing.T, text string) {
	t.Helper()
	for _, secret := range []string{servers.Password, servers.AccessKey, servers.SecretKey} {
		if strings.Contains(text, secret) {
			t.Errorf("a secret is in: %s", text)
		}
	}
}

// requireRefusal runs a command that must fail, and say why.
func requireRefusal(t *testing.T, m *rig.Mount, why string, args ...string) {
	t.Helper()
	r := m.Try(args...)
	if requireNoSecret(t, r.Stderr); r.Status == 0 || !strings.Contains(r.Stderr, why) {
		t.Fatalf("%v: status %d and %q, want %q", args, r.Status, r.Stderr, why)
	}
}

func lose(t *testing.T, m *rig.Mount) {
	m.Kill()
	m.Abandon()
	rig.Must(t, os.RemoveAll(m.Store))
}

// pause stops a daemon until resume is called, or the test ends.
func pause(t *testing.T, m *rig.Mount) (resume func()) {
	process := m.Process()
	rig.Must(t, process.Signal(syscall.SIGSTOP))
	resume = func() { _ = process.Signal(syscall.SIGCONT) } // it may have ended since
	t.Cleanup(resume)
	return resume
}

func writeSynced(path string, data []byte) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	return err
}

func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > limit {
			t.Fatalf("not within %v: %s", limit, what)
		}
	}
}
