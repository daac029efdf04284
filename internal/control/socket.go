package control

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A daemon listens on the abstract socket
//
//	@qssfs/store=DEV:INO/mount=MAJOR:MINOR/RANDOM
//
// That is no file, so it works for a store of any path, read-only or on a full
// disk, and a kill leaves nothing behind. The random part keeps another user
// from taking the name first. An abstract socket has no permissions and anyone
// may listen on a name like it, so each end checks the other's credentials.
const socketPrefix = "@qssfs/"

// A label is one part of a socket's name, with the user who may bear it.
type label struct {
	text  string
	owner uint32
}

func storeLabel(dir string) (label, error) {
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return label{}, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	return label{fmt.Sprintf("store=%d:%d", st.Dev, st.Ino), st.Uid}, nil
}

func mountLabel(device string, owner uint32) label { return label{"mount=" + device, owner} }

func listenAs(store, mount label) (*net.UnixListener, error) {
	name := socketPrefix + store.text + "/" + mount.text + "/" + rand.Text()[:16]
	return net.ListenUnix("unix", &net.UnixAddr{Name: name, Net: "unix"})
}

// sockets returns the names of the listening sockets that bear the label.
func (l label) sockets() ([]string, error) {
	const acceptsConnections = "00010000"
	table, err := os.ReadFile("/proc/net/unix")
	var names []string
	for line := range strings.Lines(string(table)) {
		f := strings.Fields(line)
		if len(f) == 8 && f[3] == acceptsConnections && strings.HasPrefix(f[7], socketPrefix) && strings.Contains(f[7], "/"+l.text+"/") {
			names = append(names, f[7])
		}
	}
	return names, err
}

var errStranger = errors.New("only the store's owner and root may use it")

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peerErr error
	err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(err, peerErr)
}

// admit fails unless the other end is root, the label's owner or our own user.
func (l label) admit(conn *net.UnixConn) error {
	peer, err := peerOf(conn)
	if err != nil {
		return err
	}
	if peer.Uid != 0 && peer.Uid != l.owner && int(peer.Uid) != os.Geteuid() {
		return errStranger
	}
	return nil
}

// On a connection, the server sends a Greeting. The client sends a command's
// name and its arguments. The server sends replies up to a last one, and then
// the report unless the command failed. The client cancels by closing its half.

// Greeting describes the daemon.
type Greeting struct {
	PID        int
	Mountpoint string // empty if it only serves the network
	Closing    bool   // it takes no more commands, and will release the store
	Refusal    string
}

type reply struct {
	Data     []byte
	Progress *Progress
	Last     bool
	Failure  string
}

// awaitClose is the one request that is answered after the store has closed.
const awaitClose = "await close"
