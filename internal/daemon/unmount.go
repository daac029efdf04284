package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/internal/control"
)

// Unmount unmounts a mountpoint, or the mount of a store. It returns once the
// daemon has closed the store, with the error of that.
func Unmount(ctx context.Context, path string, log *slog.Logger) error {
	m, err := findMount(path)
	if err != nil {
		return err
	}
	// Connect first: afterwards the daemon may be gone, and its outcome with it.
	conn, err := control.DialMount(ctx, m)
	if err != nil {
		return err
	}
	if conn != nil {
		defer conn.Close()
		return conn.AwaitClose(ctx, func() error { return detach(m.Dir) })
	}
	if _, err := findMount(m.Dir); err != nil { // the greeting has freed a killed daemon
		return flushFilesystem(m.Source)
	}
	if !m.Dead() {
		return fmt.Errorf(`cannot reach the daemon of %s, which may be in another network namespace; run this there, or use "umount"`, m.Dir)
	}
	if err := fusefs.Detach(m.Dir, true); err != nil {
		return err
	}
	log.Warn("the daemon had died; the next mount will recover the store", "store", m.Source)
	return flushFilesystem(m.Source)
}

func findMount(path string) (fusefs.Mount, error) {
	dir, err := control.RealPath(path)
	if err != nil {
		return fusefs.Mount{}, err
	}
	table, err := fusefs.ReadMountTable()
	if err != nil {
		return fusefs.Mount{}, err
	}
	if mounts := table.Of(dir); len(mounts) > 0 {
		dir = mounts[len(mounts)-1].Dir
	}
	m, ok := table.At(dir)
	if !ok {
		return m, fmt.Errorf("%s is not a qssfs mountpoint", dir)
	}
	return m, nil
}

// detach outlasts a passing use, such as the descriptors that a forked child
// holds until it executes.
func detach(dir string) error {
	for tries := 1; ; tries++ {
		if err := fusefs.Detach(dir, false); !errors.Is(err, fusefs.ErrMountBusy) || tries == 10 {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// flushFilesystem makes durable what a dead daemon had handed to the host.
func flushFilesystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
}

// greetDaemon returns what can be learnt of a mount's daemon.
func greetDaemon(m fusefs.Mount) control.Greeting {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	daemon := control.Greeting{Mountpoint: m.Dir}
	if conn, _ := control.DialMount(ctx, m); conn != nil {
		daemon.PID = conn.PID
		conn.Close()
	}
	return daemon
}

func alreadyServed(store string, by control.Greeting) error {
	var pid string
	if by.PID != 0 {
		pid = fmt.Sprintf(" (pid %d)", by.PID)
	}
	if by.Mountpoint == "" {
		return fmt.Errorf(`%s is already served by "qssfs serve"%s`, store, pid)
	}
	if _, err := findMount(by.Mountpoint); err != nil {
		return fmt.Errorf("%s is already mounted%s, in another mount namespace or for programs that still use %s", store, pid, by.Mountpoint)
	}
	return fmt.Errorf(`%s is already mounted at %s%s; unmount it with "qssfs umount %[2]s"`, store, by.Mountpoint, pid)
}
