package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	fuseDevice = "/dev/fuse"
	fusermount = "fusermount3"
	subtype    = "qssfs"
	mountType  = "fuse." + subtype
)

// ErrMountBusy is Detach's answer while programs still use the mount.
var ErrMountBusy = errors.New("programs are still using it")

// CanAttach says, without changing anything, why this process could not mount.
func CanAttach() error {
	switch err := unix.Access(fuseDevice, unix.R_OK|unix.W_OK); {
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf(`%s does not exist; run "modprobe fuse", or give the container that device`, fuseDevice)
	case err != nil:
		return fmt.Errorf("cannot use %s: %w", fuseDevice, err)
	}
	if os.Geteuid() == 0 {
		return nil
	}
	_, err := findFusermount()
	return err
}

// Attach mounts a filesystem called source on dir, and returns the descriptor
// that its requests arrive on. Whoever touches the mount blocks until that is
// served.
func Attach(source, dir string, opt MountOptions) (dev int, err error) {
	if os.Geteuid() == 0 {
		dev, err = attachDirectly(source, dir, opt)
	} else {
		dev, err = attachByFusermount(source, dir, opt)
	}
	if err != nil {
		return -1, fmt.Errorf("cannot mount on %s: %w", dir, err)
	}
	return dev, nil
}

func attachDirectly(source, dir string, opt MountOptions) (int, error) {
	dev, err := unix.Open(fuseDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", fuseDevice, err)
	}
	opt.allowOther = true
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,%s", dev, unix.S_IFDIR, os.Getegid(), opt.forFuse())
	if err := unix.Mount(source, dir, mountType, opt.flags(), data); err != nil {
		_ = unix.Close(dev) // never used
		return -1, err
	}
	return dev, nil
}

// attachByFusermount has the setuid helper mount, and receives the descriptor
// over the socket that _FUSE_COMMFD names.
func attachByFusermount(source, dir string, opt MountOptions) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(pair[0]) }()
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	name := strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(source)
	options := append(opt.flagNames(), opt.forFuse(), "subtype="+subtype, "fsname="+name)
	err = runFusermount(theirs, "-o", strings.Join(options, ","), "--", dir)
	if err = errors.Join(err, theirs.Close()); err != nil {
		return -1, err
	}

	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, err
	}
	if messages, err := unix.ParseSocketControlMessage(control[:n]); err == nil && len(messages) == 1 {
		if fds, err := unix.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, errors.New(fusermount + " sent no descriptor")
}

// Detach unmounts dir. Done lazily, it takes a busy mount out of sight, and the
// kernel lets go when the last user has.
func Detach(dir string, lazy bool) error {
	flags, args := unix.UMOUNT_NOFOLLOW, "-u"
	if lazy {
		flags, args = flags|unix.MNT_DETACH, "-uz"
	}
	var err error
	if os.Geteuid() == 0 {
		err = unix.Unmount(dir, flags)
	} else {
		err = runFusermount(nil, args, "--", dir)
	}
	if err == nil {
		return nil
	}
	// fusermount3 reports an errno only in words, and never translates them.
	if errors.Is(err, unix.EBUSY) || strings.HasSuffix(err.Error(), "resource busy") {
		err = ErrMountBusy
	}
	return fmt.Errorf("cannot unmount %s: %w", dir, err)
}

// Attached reports whether the kernel still has a filesystem on dev. It turns
// false before the unmount of the last user returns.
func Attached(dev int) bool {
	fds := []unix.PollFd{{Fd: int32(dev)}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents&(unix.POLLERR|unix.POLLNVAL) == 0
		}
	}
}

func findFusermount() (string, error) {
	path, err := exec.LookPath(fusermount)
	if err != nil {
		return "", fmt.Errorf("an ordinary user needs %s to mount and unmount; install the package fuse3", fusermount)
	}
	return path, nil
}

func runFusermount(socket *os.File, args ...string) error {
	path, err := findFusermount()
	if err != nil {
		return err
	}
	cmd := exec.Command(path, args...)
	if socket != nil {
		cmd.ExtraFiles = []*os.File{socket}
		cmd.Env = append(os.Environ(), "_FUSE_COMMFD=3")
	}
	said, err := cmd.CombinedOutput()
	if said = bytes.TrimSpace(said); err != nil && len(said) > 0 {
		return errors.New(strings.ReplaceAll(string(said), "\n", "; "))
	}
	return err
}
