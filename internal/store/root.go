package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/disk"
)

// ErrLocked says that another process has the store open.
var ErrLocked = errors.New("the store is in use by another process")

var errNoDirectory = errors.New("there is no such store, or mount of one")

// IsAbsent reports whether an error from Open says that the directory is missing or empty.
func IsAbsent(err error) bool {
	return errors.Is(err, errNoDirectory) || errors.Is(err, header.ErrEmpty)
}

// lockedRoot is a store's directory and its lock, which lasts until Close or the
// end of the process.
type lockedRoot struct {
	dir  disk.Dir
	held *os.File
}

// lockRoot first makes the directory, if opt may create it. Only readers of an
// embedded store share the lock: a remote one has a cache that reading writes to.
func lockRoot(path string, opt Options) (*lockedRoot, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	shared, flush := opt.Config.MetadataDB.IsPostgres(), opt.Config.Durability.Flush()
	create := opt.Create && (shared || !opt.ReadOnly)
	if create {
		if err := makeDirs(path, flush); err != nil {
			return nil, err
		}
	}
	r := new(lockedRoot)
	if r.held, err = os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, errNoDirectory)
	} else if err != nil {
		return nil, err
	}
	how := unix.LOCK_EX
	if opt.ReadOnly && !shared && opt.Config.Packs.URL == "" {
		how = unix.LOCK_SH
	}
	if err = r.lock(how); err == nil {
		r.dir, err = disk.Open(path, flush)
	}
	if err != nil {
		return nil, errors.Join(err, r.held.Close())
	}
	if _, err := header.Read(r.dir); create && errors.Is(err, header.ErrEmpty) {
		if err := r.held.Chmod(0o700); err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

// lock takes or changes the lock. A change that fails leaves none.
func (r *lockedRoot) lock(how int) error {
	err := unix.Flock(int(r.held.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("%s: %w", r.held.Name(), ErrLocked)
	} else if err != nil {
		return &fs.PathError{Op: "lock", Path: r.held.Name(), Err: err}
	}
	return nil
}

func (r *lockedRoot) excludeOthers() error { return r.lock(unix.LOCK_EX) }

func (r *lockedRoot) Close() error { return errors.Join(r.dir.Close(), r.held.Close()) }

// makeDirs creates a missing directory and its parents, durably.
func makeDirs(path string, flush disk.Flush) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirs(filepath.Dir(path), flush); err != nil {
		return err
	}
	parent, err := disk.Open(filepath.Dir(path), flush)
	if err != nil {
		return err
	}
	if err = os.Mkdir(path, 0o755); err == nil || errors.Is(err, fs.ErrExist) {
		err = parent.Sync()
	}
	return errors.Join(err, parent.Close())
}
