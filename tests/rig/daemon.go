// Package rig runs the real qssfs program for tests. The daemon is always a
// child process: a Go program that uses its own mount can deadlock, and only a
// child can be killed.
//
// Tests start from New, which fails the test on any error and cleans up after
// it. Daemon is the part that needs no test.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds each wait for the program. It is long, as the machine may be busy.
const patience = 2 * time.Minute

// A Daemon serves one store at one mountpoint, over any number of lives.
type Daemon struct {
	Binary     string
	Home       string // the working directory: holds the log and any qss_storage.toml
	Store      string
	Mountpoint string
	Args       []string // further arguments of "qssfs mount"
	Env        []string // additions to the environment
	// Lifetime, if set, ends a daemon that has run this long, with its stacks in
	// the log. That fails every call that is stuck in the mount.
	Lifetime time.Duration

	life *life
}

type life struct {
	process *os.Process
	ended   chan struct{}
	err     error // how it ended; set before ended is closed
}

// Command prepares a run of qssfs with the daemon's configuration.
func (d *Daemon) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.Binary, args...)
	cmd.Dir = d.Home
	cmd.Env = append(os.Environ(), d.Env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGQUIT) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Start returns once the mount is usable.
func (d *Daemon) Start() error {
	if err := d.Launch(); err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		var fs unix.Statfs_t
		if unix.Statfs(d.Mountpoint, &fs) == nil && fs.Type == unix.FUSE_SUPER_MAGIC {
			return nil
		}
		select {
		case <-d.life.ended:
			return errors.Join(errors.New("the daemon ended without mounting"), d.life.err)
		case <-time.After(2 * time.Millisecond):
		}
	}
	return fmt.Errorf("no mount after %v", patience)
}

// Launch starts the daemon and does not wait for its mount.
func (d *Daemon) Launch() error {
	if d.Running() {
		return errors.New("the daemon is already running")
	}
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	args := append([]string{"mount", "--foreground", d.Store, d.Mountpoint}, d.Args...)
	cmd := d.Command(context.Background(), args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGTERM}

	l, started := &life{ended: make(chan struct{})}, make(chan error)
	go l.run(cmd, d.Lifetime, started)
	if err = <-started; err == nil {
		d.life = l
	}
	return errors.Join(err, log.Close())
}

func (l *life) run(cmd *exec.Cmd, lifetime time.Duration, started chan<- error) {
	runtime.LockOSThread() // Pdeathsig is sent when the starting thread ends
	defer runtime.UnlockOSThread()
	err := cmd.Start()
	l.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	if lifetime != 0 {
		defer time.AfterFunc(lifetime, func() { _ = cmd.Cancel() }).Stop() // fails only if it has ended
	}
	l.err = cmd.Wait()
	close(l.ended)
}

// Running reports whether the latest daemon is still alive.
func (d *Daemon) Running() bool {
	if d.life == nil {
		return false
	}
	select {
	case <-d.life.ended:
		return false
	default:
		return true
	}
}

// Process is the latest daemon's.
func (d *Daemon) Process() *os.Process { return d.life.process }

// Wait returns how the latest daemon ended.
func (d *Daemon) Wait() error {
	select {
	case <-d.life.ended:
		return d.life.err
	case <-time.After(patience):
		return fmt.Errorf("the daemon still runs after %v", patience)
	}
}

// Stop runs "qssfs umount" and expects the daemon to exit with success.
func (d *Daemon) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if out, err := d.Command(ctx, "umount", d.Mountpoint).CombinedOutput(); err != nil {
		return fmt.Errorf("qssfs umount: %w: %s", err, out)
	}
	return d.Wait()
}

// Kill ends the daemon with SIGKILL, which leaves a dead mount behind. It is an
// error if the daemon had ended by itself.
func (d *Daemon) Kill() error {
	if err := d.life.process.Kill(); err != nil {
		return errors.Join(err, d.Wait())
	}
	// One that was invalidating the kernel's cache lingers until a command finds it so.
	defer time.AfterFunc(2*time.Second, func() { _ = d.Command(context.Background(), "inspect", "header", d.Store).Run() }).Stop()
	// A stuck mount would also hang every other program that looks at all mounts.
	stuck := time.AfterFunc(20*time.Second, d.detach)
	err := d.Wait()
	if !stuck.Stop() {
		return errors.New("the daemon outlived kill -9")
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Sys().(syscall.WaitStatus).Signal() == unix.SIGKILL {
		return nil
	}
	return errors.Join(errors.New("the daemon did not end by the kill"), err)
}

// Abandon kills any daemon and detaches any mount.
func (d *Daemon) Abandon() {
	if d.Running() {
		_ = d.life.process.Kill() // fails only if it has ended
		defer func() { _ = d.Wait() }()
	}
	d.detach()
}

// detach uses force, which frees the threads that wait in the kernel.
func (d *Daemon) detach() {
	// Each fails once nothing is mounted.
	for unix.Unmount(d.Mountpoint, unix.MNT_FORCE|unix.MNT_DETACH) == nil {
	}
	for os.Geteuid() != 0 && exec.Command("fusermount3", "-uz", d.Mountpoint).Run() == nil {
	}
}

// Log is what the daemon has printed, over all its lives.
func (d *Daemon) Log() string {
	text, _ := os.ReadFile(d.logPath()) // absent before the first life
	return string(text)
}

func (d *Daemon) logPath() string { return filepath.Join(d.Home, "daemon.log") }
