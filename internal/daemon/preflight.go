package daemon

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/internal/control"
)

// preflight makes the paths real and refuses a bad request. It changes nothing on
// disk, but clears a dead mount from the mountpoint.
func (o *Options) preflight() (err error) {
	_, _, exists := control.Owner(o.Store)
	if err = cmp.Or(o.settleStore(), o.settleLog(), checkServers(o.Config, !exists)); err != nil || o.Mountpoint == "" {
		return err
	}
	return o.settleMountpoint()
}

func (o *Options) settleStore() (err error) {
	if o.Store, err = control.RealPath(o.Store); err != nil {
		return err
	}
	if uid, _, ok := control.Owner(o.Store); ok && uid != 0 && os.Geteuid() == 0 && !o.Mount.ReadOnly() {
		return fmt.Errorf(`%s belongs to user %d, who could not read what root writes there; run as that user, or "chown -R root" it`, o.Store, uid)
	}
	if outer, ok := control.EnclosingStore(o.Store); ok && outer != o.Store {
		if table, err := fusefs.ReadMountTable(); err != nil || !table.Holding(outer).Ours {
			return fmt.Errorf("%s is inside the store %s", o.Store, outer)
		}
	}
	return nil
}

func (o *Options) settleLog() (err error) {
	if o.LogFile != "" {
		if o.LogFile, err = control.RealPath(o.LogFile); err != nil {
			return err
		}
		if info, err := os.Stat(o.LogFile); err == nil && info.IsDir() {
			return fmt.Errorf("the log %s is a directory; name a file", o.LogFile)
		}
		return requireWritable("the log", o.LogFile)
	}
	if o.Parent != nil {
		// A user with no home, or a boot with /var still read-only, can mount.
		if o.LogFile, err = control.RealPath(defaultLogFile()); err == nil {
			err = requireWritable("the log", o.LogFile)
		}
		if o.noLog = err; err != nil {
			o.LogFile = os.DevNull
		}
	}
	return nil
}

func (o *Options) settleMountpoint() (err error) {
	if o.Mountpoint, err = control.RealPath(o.Mountpoint); err != nil {
		return err
	}
	switch {
	case within(o.Store, o.Mountpoint):
		return fmt.Errorf("the mountpoint %s is inside the store %s", o.Mountpoint, o.Store)
	case within(o.Mountpoint, o.Store):
		return fmt.Errorf("the store %s is inside the mountpoint %s", o.Store, o.Mountpoint)
	case o.LogFile != "" && within(o.Mountpoint, o.LogFile):
		return fmt.Errorf("the log %s is inside the mountpoint %s", o.LogFile, o.Mountpoint)
	}
	if err := fusefs.CanAttach(); err != nil {
		return err
	}
	if err := clearMountpoint(o.Store, o.Mountpoint); err != nil {
		return err
	}
	return requireEmpty(o.Mountpoint)
}

func within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// clearMountpoint removes the dead mounts on dir, and refuses a live one.
func clearMountpoint(store, dir string) error {
	for {
		table, err := fusefs.ReadMountTable()
		if err != nil {
			return err
		}
		m, ok := table.At(dir)
		if !ok {
			return nil
		}
		daemon := greetDaemon(m)
		if table, err = fusefs.ReadMountTable(); err != nil {
			return err
		}
		switch now, _ := table.At(dir); {
		case now != m: // the greeting has freed a killed daemon, and its mount has gone
		case m.Dead():
			if err := fusefs.Detach(dir, true); err != nil {
				return err
			}
		case m.Source == store:
			return alreadyServed(m.Source, daemon)
		default:
			return fmt.Errorf("%s is already the mountpoint of %s", dir, m.Source)
		}
	}
}

// requireEmpty accepts an empty directory, or a missing one that can be made.
func requireEmpty(dir string) error {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return requireWritable("the mountpoint", dir)
	}
	if err != nil {
		return fmt.Errorf("cannot use the mountpoint %s: %w", dir, errors.Unwrap(err))
	}
	defer func() { _ = f.Close() }()
	if _, err = f.Readdirnames(1); err == nil {
		return fmt.Errorf("the mountpoint %s is not empty", dir)
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	if os.Geteuid() != 0 { // fusermount3's rule
		return requireWritable("the mountpoint", dir)
	}
	return nil
}

// requireWritable accepts a path that we may write to, or create with its parents.
func requireWritable(what, path string) error {
	for at := path; ; at = filepath.Dir(at) {
		err := unix.Access(at, unix.W_OK)
		if err == nil {
			return nil
		}
		if _, notLink := os.Readlink(at); notLink == nil {
			return fmt.Errorf("cannot use %s %s: %s is a symlink to nothing", what, path, at)
		}
		if !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("cannot use %s %s: %w", what, path, err)
		}
	}
}

// checkServers refuses servers that could not start. It tries their ports only for
// a new store, which a late failure would leave behind: the last daemon of an old
// one may still have them.
func checkServers(c config.Config, newStore bool) error {
	var addresses []config.Address
	if address := c.MetricsAddress(); address != nil {
		addresses = append(addresses, *address)
	}
	if c.S3 != nil {
		if err := c.S3.Validate(); err != nil {
			return err
		}
		if _, err := tls.LoadX509KeyPair(c.S3.TLSCert, c.S3.TLSKey); c.S3.TLSCert != "" && err != nil {
			return fmt.Errorf("cannot use s3.tls_cert and s3.tls_key: %w", err)
		}
		addresses = append(addresses, c.S3.Address())
	}
	if c.RESP != nil {
		if err := c.RESP.Validate(); err != nil {
			return err
		}
		addresses = append(addresses, c.RESP.Address())
	}
	if !newStore {
		return nil
	}
	for _, address := range addresses {
		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }() // held till the end, in case two share a port
	}
	return nil
}
