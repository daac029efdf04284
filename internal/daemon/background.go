package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"
)

// childVariable marks the process that Spawn started. Its descriptor 3 is a
// pipe, on which one byte says that it is ready.
const childVariable = "_QSSFS_BACKGROUND"

// ErrReported is a failure whose reason the daemon has already printed.
var ErrReported = errors.New("the daemon failed")

// Spawn runs this program again, with the same arguments, and returns once that is
// ready. Until then the daemon shares our standard input, which may be its
// configuration, and error, so that its warnings and its reason for failing reach the
// user directly. It shares our process group too: an automount keeps every other
// group waiting at the mountpoint.
func Spawn(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ready, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = ready.Close() }()
	cmd := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), childVariable+"=1"),
		Stdin: os.Stdin, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
	}
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(unix.SIGTERM) }) // fails only if it has ended
	if n, _ := ready.Read(make([]byte, 1)); n == 1 && stop() {
		return nil
	}
	if err := cmd.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if cmd.ProcessState.ExitCode() != 1 {
		return fmt.Errorf("the daemon ended before it was ready: %v", err)
	}
	return ErrReported
}

// A Parent is the process that waits in Spawn for this one.
type Parent struct {
	inherited []int // the pipe, and whatever else our ancestors left open
}

// FindParent returns nil unless Spawn started this process.
func FindParent() *Parent {
	if os.Getenv(childVariable) == "" {
		return nil
	}
	p := new(Parent)
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, nothing else works either
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.CloseOnExec(fd)
			p.inherited = append(p.inherited, fd)
		}
	}
	return p
}

// release lets go of all that we share with the caller: a shell's lock or pipe,
// or its directory, would otherwise stay busy for as long as the daemon lives.
func (p *Parent) release() error {
	const pipe = 3
	_, err := unix.Setsid()
	if err = errors.Join(err, os.Chdir("/"), unix.Dup3(unix.Stdout, unix.Stdin, 0)); err != nil { // the output is /dev/null
		return err
	}
	for _, fd := range p.inherited {
		if fd != pipe {
			_ = unix.Close(fd) // we never wrote to it
		}
	}
	_, err = unix.Write(pipe, []byte{1})
	return errors.Join(err, unix.Close(pipe))
}

// notifySystemd sends a state to the service manager, if one is listening.
func notifySystemd(state string) error {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", address)
	if err != nil {
		return err
	}
	_, err = conn.Write([]byte(state))
	return errors.Join(err, conn.Close())
}
