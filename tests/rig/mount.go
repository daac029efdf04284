package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/need"
)

// Options vary a mount. The zero value is a new store with default settings.
type Options struct {
	Config string   // the text of qss_storage.toml, which every command reads
	Store  string   // by default a new directory
	Args   []string // further arguments of "qssfs mount"
	Env    []string // additions to every command's environment
	// Long lets one daemon live until the test's deadline, not just five minutes.
	Long bool
	// NoCheck leaves out the closing "qssfs check", for a store damaged on purpose.
	NoCheck bool
}

// A Mount is a store and its daemon. Its Tree is the mountpoint. When the test
// ends it is unmounted, checked and removed.
type Mount struct {
	Tree
	*Daemon
	options Options
}

// New mounts a store.
func New(t testing.TB, options ...Options) *Mount {
	t.Helper()
	m := Prepare(t, options...)
	m.Mount()
	return m
}

// Prepare is New without the mounting.
func Prepare(t testing.TB, options ...Options) *Mount {
	t.Helper()
	needFUSE(t)
	home := Scratch(t)
	m := &Mount{Tree: Tree{t, home.Path("mnt")}}
	if len(options) > 0 {
		m.options = options[0]
	}
	if m.options.Store == "" {
		m.options.Store = home.Path("store")
	}
	m.Daemon = &Daemon{
		Binary: Binary(t), Home: home.Dir, Store: m.options.Store, Mountpoint: m.Dir,
		Args: m.options.Args, Env: m.options.Env,
	}
	m.Configure(m.options.Config)
	t.Cleanup(m.finish)
	return m
}

func needFUSE(t testing.TB) {
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		need.Missing(t, "access to /dev/fuse")
	}
	Must(t, device.Close())
	if os.Geteuid() != 0 {
		need.Program(t, "fusermount3")
	}
}

// Configure replaces the configuration file, for later commands and mounts.
func (m *Mount) Configure(text string) {
	m.t.Helper()
	Must(m.t, os.WriteFile(filepath.Join(m.Home, "qss_storage.toml"), []byte(text), 0o600))
}

// Mount starts the daemon, over the dead mount if the last one was killed.
func (m *Mount) Mount() {
	m.t.Helper()
	m.Lifetime = m.allowance()
	Must(m.t, m.Start())
}

// allowance ends before the test's deadline, at which nothing would be cleaned up.
func (m *Mount) allowance() time.Duration {
	allowed := 5 * time.Minute
	if m.options.Long {
		allowed = 24 * time.Hour
	}
	if t, ok := m.t.(*testing.T); ok {
		if deadline, ok := t.Deadline(); ok {
			allowed = min(allowed, time.Until(deadline)*9/10)
		}
	}
	return allowed
}

// Unmount closes the store cleanly.
func (m *Mount) Unmount() {
	m.t.Helper()
	Must(m.t, m.Stop())
}

// Remount unmounts, unless the daemon is gone already, and mounts.
func (m *Mount) Remount() {
	m.t.Helper()
	if m.Running() {
		m.Unmount()
	}
	m.Mount()
}

// Kill is kill -9. It leaves a dead mount, which the next Mount has to clear.
func (m *Mount) Kill() {
	m.t.Helper()
	Must(m.t, m.Daemon.Kill())
}

// Result is what a command printed and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Try runs a qssfs command that may fail.
func (m *Mount) Try(args ...string) Result {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), m.allowance())
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := m.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Must(m.t, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs a qssfs command that has to succeed, and returns its standard output.
func (m *Mount) Run(args ...string) string {
	m.t.Helper()
	r := m.Try(args...)
	if r.Status != 0 {
		m.t.Fatalf("qssfs %s: exit status %d\n%s%s", strings.Join(args, " "), r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Check requires that "qssfs check" finds the store clean.
func (m *Mount) Check() {
	m.t.Helper()
	m.Run("check", m.Store)
}

// Used is the disk space that the store takes once it is closed. It remounts.
func (m *Mount) Used() int64 {
	m.t.Helper()
	m.Unmount()
	used := Tree{m.t, m.Store}.DiskUsage()
	m.Mount()
	return used
}

func (m *Mount) finish() {
	defer func() {
		m.Abandon()
		if log := m.Log(); m.t.Failed() && log != "" {
			m.t.Logf("the daemon's log:\n%s", log[:min(len(log), 32<<10)])
		}
	}()
	if m.Running() {
		m.Unmount()
	}
	if m.life != nil && !m.options.NoCheck {
		m.Abandon()
		m.Check()
	}
}

// AnonymousMemory is the daemon's resident memory that no file backs, in bytes.
func (m *Mount) AnonymousMemory() int64 {
	m.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.Process().Pid))
	Must(m.t, err)
	var kib int64
	_, field, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(field, &kib)
	Must(m.t, err)
	return kib << 10
}
