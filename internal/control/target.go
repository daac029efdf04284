package control

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/header"
)

// A Target is a place in a store.
type Target struct {
	Store string       // the store's directory
	Path  string       // from the store's root, which is "/"
	Mount fusefs.Mount // the mount that it was named through, if Mount.Ours
}

// Locate takes a store, a mountpoint, or a path below either, which need not
// exist. Any other path is returned as the store, for opening it to refuse.
func Locate(path string) (Target, error) {
	table, err := fusefs.ReadMountTable()
	if err != nil {
		return Target{}, err
	}
	// A symlink inside a mount is itself the thing named.
	dir, name := filepath.Split(path)
	full, err := RealPath(dir + ".")
	if full = filepath.Join(full, name); err != nil || !table.Holding(full).Ours {
		if full, err = RealPath(path); err != nil {
			return Target{}, err
		}
	}
	if m := table.Holding(full); m.Ours {
		return Target{Store: m.Source, Path: filepath.Join(m.Root, full[len(m.Dir):]), Mount: m}, nil
	}
	if dir, ok := EnclosingStore(full); ok {
		return Target{Store: dir, Path: filepath.Join("/", full[len(dir):])}, nil
	}
	return Target{Store: full, Path: "/"}, nil
}

// EnclosingStore returns the store directory that is or holds a real path.
func EnclosingStore(path string) (string, bool) {
	for ; path != "/"; path = filepath.Dir(path) {
		if unix.Access(filepath.Join(path, header.FileName), unix.F_OK) == nil {
			return path, true
		}
	}
	return "", false
}

// RealPath makes a path absolute and follows its symlinks as far as it can be
// followed. Unlike a stat, O_PATH asks a mountpoint's daemon nothing, so this
// works on a dead mount.
func RealPath(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		full, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
		if err == nil && !filepath.IsAbs(full) { // a pipe, as /dev/stderr may be
			full, err = filepath.Abs(path)
		}
		return full, errors.Join(err, unix.Close(fd))
	}
	clean := filepath.Clean(path)
	if path == "" || clean == filepath.Dir(clean) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENAMETOOLONG) {
		return "", fmt.Errorf("%q: %w", path, err)
	}
	dir, err := RealPath(filepath.Dir(clean))
	return filepath.Join(dir, filepath.Base(clean)), err
}
