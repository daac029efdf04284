package store

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/qssfs/qssfs/internal/disk"
)

// Refusal is a request that the store will not carry out, with more to say than
// its errno. The plainer ones are a bare syscall.Errno.
type Refusal struct {
	Errno  syscall.Errno
	Reason string
}

func refuse(errno syscall.Errno, format string, args ...any) error {
	return &Refusal{errno, fmt.Sprintf(format, args...)}
}

// about has a refusal name what it is about. Other errors do that themselves.
func about(subject string, err error) error {
	if errno := Errno(err); errno != 0 && errno != syscall.EIO {
		return &Refusal{errno, fmt.Sprintf("%q: %v", subject, err)}
	}
	return err
}

func (r *Refusal) Error() string { return r.Reason }
func (r *Refusal) Unwrap() error { return r.Errno }

// Errno says what an error from the store means to its user. An errno from the
// host's disk is not passed on: a missing pack is EIO, never a missing file.
func Errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // only a bare one is ours
		return errno
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Errno
	}
	if disk.IsFull(err) {
		return syscall.ENOSPC
	}
	return syscall.EIO
}
