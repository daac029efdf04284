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

// asOwner has root do work as the owner of another user's store. Files that root
// created there, in recovery if nowhere else, would lock the owner out.
func asOwner(dir string, work func() error) error {
	uid, gid, ok := Owner(dir)
	if !ok || uid == 0 || os.Geteuid() != 0 {
		return work()
	}
	ownGroup := os.Getegid()
	restore := func() error { return errors.Join(syscall.Seteuid(0), syscall.Setegid(ownGroup)) }
	if err := errors.Join(syscall.Setegid(gid), syscall.Seteuid(uid)); err != nil {
		return errors.Join(fmt.Errorf("cannot act as the owner of %s: %w", dir, err), restore())
	}
	if _, _, ok := Owner(dir); ok {
		return errors.Join(work(), restore())
	}
	// The owner has no way to this directory, so is not locked out of anything.
	if err := restore(); err != nil {
		return err
	}
	return work()
}
