package control

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/qssfs/qssfs/header"
)

// Owner returns the user who created the store in dir, if there is one.
func Owner(dir string) (uid, gid int, ok bool) {
	var st syscall.Stat_t
	err := syscall.Stat(filepath.Join(dir, header.FileName), &st)
	return int(st.Uid), int(st.Gid), err == nil
}

// actAsOwner makes root the owner of another user's store until restore. Files
// that root created there, in recovery if nowhere else, would lock the owner out.
func actAsOwner(dir string) (restore func() error, err error) {
	uid, gid, ok := Owner(dir)
	if !ok || uid == 0 || os.Geteuid() != 0 {
		return func() error { return nil }, nil
	}
	ownGroup := os.Getegid()
	restore = func() error { return errors.Join(syscall.Seteuid(0), syscall.Setegid(ownGroup)) }
	if err := errors.Join(syscall.Setegid(gid), syscall.Seteuid(uid)); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot act as the owner of %s: %w", dir, err), restore())
	}
	if _, _, ok := Owner(dir); !ok {
		// The owner has no way to this directory, so is not locked out of anything.
		return func() error { return nil }, restore()
	}
	return restore, nil
}
