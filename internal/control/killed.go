package control

import (
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/qssfs/qssfs/fusefs"
)

// freeIfKilled watches the daemon on the named socket until stop is called.
//
// A daemon can outlive kill -9. A thread that is telling the kernel to forget a name
// or a page waits for a lock, whose holder waits for a reply that no thread is left to
// give. The process then keeps its mount, its store and its socket, and never greets.
// Aborting the mount lets it end.
func freeIfKilled(socket *net.UnixConn, name string) (stop func()) {
	stopped, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for peer, err := peerOf(socket); err == nil; {
			select {
			case <-stopped:
				return
			case <-time.After(100 * time.Millisecond):
			}
			if isZombie(peer.Pid) {
				abortMountOf(name, peer.Uid)
			}
		}
	}()
	return func() {
		close(stopped)
		<-ended
	}
}

// isZombie reports whether a process's first thread has ended.
func isZombie(pid int32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // one that is gone needs no help
	return strings.Contains(string(status), "\nState:\tZ")
}

func abortMountOf(socket string, owner uint32) {
	table, _ := fusefs.ReadMountTable() // any failure here leaves the wait as it was
	for _, m := range table {
		if top, ok := table.At(m.Dir); ok && top == m && m.Owner == owner && strings.Contains(socket, "/"+mountLabel(m.Device, owner).text+"/") {
			_ = m.Abort()
		}
	}
}
