package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/internal/store"
)

// lingerFor is how long programs may go on using a mount that was told to stop.
const lingerFor = 5 * time.Second

// A mount is the daemon's own. It knows it only through the mount table and the
// device: a Go process that touches its own mount can deadlock.
type mount struct {
	fusefs.Mount
	log    *slog.Logger
	dev    int // open until the process ends; the server has a duplicate
	server *fusefs.Server
	served chan struct{} // closed once the kernel has let go and requests are drained
}

func attach(source, dir string, opt fusefs.MountOptions, log *slog.Logger) (*mount, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	dev, err := fusefs.Attach(source, dir, opt)
	if err != nil {
		return nil, err
	}
	table, err := fusefs.ReadMountTable()
	found, ok := table.At(dir)
	if !ok || found.Source != source {
		return nil, errors.Join(fmt.Errorf("the mount on %s was removed or covered at once", dir), err)
	}
	return &mount{Mount: found, log: log, dev: dev, served: make(chan struct{})}, nil
}

func (m *mount) serve(st *store.Store, observe func(string, time.Duration, bool)) error {
	dev, err := unix.FcntlInt(uintptr(m.dev), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if m.server, err = fusefs.Serve(dev, st, fusefs.Options{Log: m.log, Observe: observe}); err != nil {
		return err
	}
	_ = m.RaiseReadAhead() // closed to ordinary users and most containers; the engine reads ahead too
	go func() {
		m.server.Wait()
		close(m.served)
	}()
	return nil
}

func (m *mount) unmounted() bool { return !fusefs.Attached(m.dev) }

// stop unmounts, unless someone has. A busy mount goes out of sight at once, and
// its users get lingerFor to finish. After that their calls fail.
func (m *mount) stop() error {
	err := m.detach()
	if m.server == nil {
		return err
	}
	select {
	case <-m.served:
	case <-time.After(lingerFor):
		if !m.unmounted() {
			m.log.Warn("closing the store under programs that still use the mount", "mountpoint", m.Dir)
		}
		m.server.Abandon()
	}
	return err
}

// detach leaves alone whatever has taken our place on the mountpoint.
func (m *mount) detach() error {
	table, err := fusefs.ReadMountTable()
	if top, ok := table.At(m.Dir); !ok || top.Device != m.Device || m.unmounted() {
		return err
	}
	return fusefs.Detach(m.Dir, true)
}
