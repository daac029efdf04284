package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Open opens a directory of the host. The path itself may hold symlinks.
func Open(path string, flush Flush) (Dir, error) {
	return openDir(unix.AT_FDCWD, path, path, 0, flush)
}

type hostDir struct {
	fd     int
	path   string
	follow int // O_NOFOLLOW below the root, else zero
	flush  Flush
}

func openDir(at int, name, path string, follow int, flush Flush) (Dir, error) {
	fd, err := openAt(at, name, unix.O_RDONLY|unix.O_DIRECTORY|follow)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &hostDir{fd: fd, path: path, follow: follow, flush: flush}, nil
}

func openAt(at int, name string, flag int) (int, error) {
	return unix.Openat(at, name, flag|unix.O_CLOEXEC|unix.O_NOCTTY, 0o600)
}

func (d *hostDir) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.path, name), Err: err}
}

func (d *hostDir) Path() string { return d.path }

func (d *hostDir) Reopen() (Dir, error) {
	return openDir(unix.AT_FDCWD, d.path, d.path, d.follow, d.flush)
}

func (d *hostDir) Sub(name string) (Dir, error) {
	return openDir(d.fd, name, filepath.Join(d.path, name), unix.O_NOFOLLOW, d.flush)
}

func (d *hostDir) Mkdir(name string) error {
	return d.fail("mkdir", name, unix.Mkdirat(d.fd, name, 0o700))
}

func (d *hostDir) Open(name string, flag int) (File, error) {
	fd, err := openAt(d.fd, name, flag&^Uncached|unix.O_NOFOLLOW|unix.O_NONBLOCK)
	if err != nil {
		return nil, d.fail("open", name, err)
	}
	path := filepath.Join(d.path, name)
	f := &hostFile{File: os.NewFile(uintptr(fd), path), fd: fd, flush: d.flush}
	if flag&Uncached != 0 {
		// After a failed flush the cache holds bytes that the disk does not.
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
		// Not every filesystem takes O_DIRECT; those go through the cache.
		if fd, err := openAt(d.fd, name, flag&unix.O_ACCMODE|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_DIRECT); err == nil {
			f.direct = os.NewFile(uintptr(fd), path)
		}
	}
	return f, nil
}

func (d *hostDir) Stat(name string) (Info, error) {
	var st unix.Stat_t
	err := unix.Fstatat(d.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return infoOf(&st), d.fail("stat", name, err)
}

func (d *hostDir) List() ([]string, error) {
	fd, err := openAt(d.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, d.fail("list", ".", err)
	}
	f := os.NewFile(uintptr(fd), d.path)
	names, err := f.Readdirnames(0)
	return names, errors.Join(err, f.Close())
}

func (d *hostDir) Rename(from, to string) error {
	return d.fail("rename", from, unix.Renameat(d.fd, from, d.fd, to))
}

func (d *hostDir) Link(src Dir, name, to string) error {
	from, ok := src.(*hostDir)
	if !ok {
		return d.fail("link", to, unix.EXDEV)
	}
	return d.fail("link", to, unix.Linkat(from.fd, name, d.fd, to, 0))
}

func (d *hostDir) Remove(name string) error {
	return d.fail("remove", name, unix.Unlinkat(d.fd, name, 0))
}

func (d *hostDir) Space() (Space, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(d.fd, &st)
	unit := uint64(st.Frsize)
	return Space{Total: st.Blocks * unit, Free: st.Bavail * unit}, d.fail("statfs", ".", err)
}

func (d *hostDir) Sync() error {
	if d.flush == NoFlush {
		return nil
	}
	return d.fail("fsync", ".", unix.Fsync(d.fd))
}

func (d *hostDir) Close() error { return d.fail("close", ".", unix.Close(d.fd)) }

func infoOf(st *unix.Stat_t) Info {
	info := Info{Identity: Identity{Dev: st.Dev, Ino: st.Ino}, Size: st.Size, Changed: st.Ctim.Nano()}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		info.Type = fs.ModeDir
	case unix.S_IFLNK:
		info.Type = fs.ModeSymlink
	default:
		info.Type = fs.ModeIrregular
	}
	return info
}

type hostFile struct {
	*os.File
	fd     int
	direct *os.File // the same file with O_DIRECT, or nil
	flush  Flush
}

// minDirectWrite is the least that is worth waiting for the device.
const minDirectWrite = 256 << 10

func congruent(p []byte, off int64) bool {
	return (uintptr(unsafe.Pointer(unsafe.SliceData(p)))-uintptr(off))%Align == 0
}

func (f *hostFile) ReadAt(p []byte, off int64) (int, error) {
	if f.direct != nil && off%Align == 0 && len(p)%Align == 0 && congruent(p, off) {
		if n, err := f.direct.ReadAt(p, off); !errors.Is(err, unix.EINVAL) {
			return n, err
		}
	}
	return f.File.ReadAt(p, off)
}

// WriteAt sends the whole pages of a large write straight to the device, and
// the ragged ends through the cache.
func (f *hostFile) WriteAt(p []byte, off int64) (int, error) {
	if f.direct == nil || len(p) < minDirectWrite || !congruent(p, off) {
		return f.File.WriteAt(p, off)
	}
	head := int(-off & (Align - 1))
	tail := head + (len(p)-head)&^(Align-1)
	_, err := f.direct.WriteAt(p[head:tail], off+int64(head))
	if errors.Is(err, unix.EINVAL) { // the device wants a coarser alignment
		return f.File.WriteAt(p, off)
	}
	if err == nil {
		_, err = f.File.WriteAt(p[:head], off)
	}
	if err == nil {
		_, err = f.File.WriteAt(p[tail:], off+int64(tail))
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *hostFile) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: err}
}

func (f *hostFile) Allocate(size int64) error {
	return f.fail("allocate", unix.Fallocate(f.fd, 0, 0, size))
}

func (f *hostFile) Stat() (Info, error) {
	var st unix.Stat_t
	err := unix.Fstat(f.fd, &st)
	return infoOf(&st), f.fail("stat", err)
}

func (f *hostFile) Sync() error {
	switch f.flush {
	case Fsync:
		return f.File.Sync()
	case Fdatasync:
		return f.fail("fdatasync", unix.Fdatasync(f.fd))
	default:
		return nil
	}
}

func (f *hostFile) Close() error {
	if f.direct != nil {
		return errors.Join(f.direct.Close(), f.File.Close())
	}
	return f.File.Close()
}
