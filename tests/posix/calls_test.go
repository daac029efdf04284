// Package posix_test holds a real mount to the behaviour of ext4. With -ext4
// the same tests run on ext4 itself.
package posix_test

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

// Users and groups that need no account. Each user's group has its number, and
// alice is also in staff.
const (
	root  = 0
	alice = 1234
	bob   = 1235
	staff = 2345
)

var must = rig.Must

func wantErrno(t *testing.T, what string, err error, want unix.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %s", what, err, unix.ErrnoName(want))
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// wantMode asks for the mode alone, and so gets the one that the kernel acts on.
func wantMode(t *testing.T, path string, want uint32) {
	t.Helper()
	var st unix.Statx_t
	must(t, unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MODE, &st))
	if got := uint32(st.Mode) & 0o7777; got != want {
		t.Errorf("%s: mode %o, want %o", path, got, want)
	}
}

func lstat(t *testing.T, path string) (st unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(path, &st))
	return st
}

func fstat(t *testing.T, f *os.File) (st unix.Stat_t) {
	t.Helper()
	must(t, unix.Fstat(fd(f), &st))
	return st
}

// open returns a file that is closed, at the latest, before the unmount.
func open(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, flags, 0o644)
	must(t, err)
	t.Cleanup(func() {
		if err := f.Close(); !errors.Is(err, os.ErrClosed) {
			must(t, err)
		}
	})
	return f
}

func fd(f *os.File) int { return int(f.Fd()) }

func writeAt(t *testing.T, f *os.File, data []byte, offset int64) {
	t.Helper()
	_, err := f.WriteAt(data, offset)
	must(t, err)
}

func readAt(t *testing.T, f *os.File, size int, offset int64) []byte {
	t.Helper()
	data := make([]byte, size)
	_, err := f.ReadAt(data, offset)
	must(t, err)
	return data
}

// errOf drops a call's value.
func errOf[T any](_ T, err error) error { return err }

// andAfterRemount checks the kernel's caches first and then the store.
func andAfterRemount(s rig.Subject, check func()) {
	check()
	s.Remount()
	check()
}

func setUmask(t *testing.T, mask int) {
	old := unix.Umask(mask)
	t.Cleanup(func() { unix.Umask(old) })
}

// as runs do as a user. The raw calls change this thread alone.
func as(t *testing.T, user int, do func()) {
	t.Helper()
	if user == root {
		do()
		return
	}
	set := func(trap uintptr, a, b, c int) {
		if _, _, errno := unix.RawSyscall(trap, uintptr(a), uintptr(b), uintptr(c)); errno != 0 {
			t.Fatal(errno)
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if groups, err := unix.Getgroups(); user == alice {
		must(t, errors.Join(err, unix.Setgroups([]int{staff})))
		defer func() { must(t, unix.Setgroups(groups)) }()
	}
	set(unix.SYS_SETRESGID, -1, user, -1)
	defer set(unix.SYS_SETRESGID, -1, root, -1)
	set(unix.SYS_SETRESUID, -1, user, -1)
	defer set(unix.SYS_SETRESUID, -1, root, -1)
	do()
}
