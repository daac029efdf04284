package posix_test

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

// An operation does the same on either side.
type operation struct {
	text string
	do   func(*side) (any, error)
}

func (op operation) on(s *side) string {
	value, err := op.do(s)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return unix.ErrnoName(errno)
	} else if err != nil {
		return err.Error()
	}
	return fmt.Sprint("ok ", value)
}

func query(do func(*side) (any, error), format string, args ...any) operation {
	return operation{fmt.Sprintf(format, args...), do}
}

func change(do func(*side) error, format string, args ...any) operation {
	return query(func(s *side) (any, error) { return "", do(s) }, format, args...)
}

// A generator makes random operations, most of them on names that exist.
type generator struct {
	*rand.Rand
	model      *side
	privileged bool
}

func oneOf[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) next() operation {
	return oneOf(g, g.onNames, g.onAttributes, g.onContent, g.onContent)()
}

func (g *generator) user() int {
	if !g.privileged {
		return root // which changes nothing
	}
	return oneOf(g, root, root, root, alice, alice, bob)
}

func (g *generator) name() string { return oneOf(g, "a", "b", "c", "d", "e", "f") }

// existing walks down from the top for a while.
func (g *generator) existing() string {
	at := g.name()
	for g.IntN(4) > 0 {
		if info, err := os.Lstat(g.model.Path(at)); err != nil || !info.IsDir() {
			break
		}
		entries, _ := os.ReadDir(g.model.Path(at)) // an unreadable one ends the walk
		if len(entries) == 0 {
			break
		}
		at = path.Join(at, oneOf(g, entries...).Name())
	}
	return at
}

func (g *generator) fresh() string {
	at := g.existing()
	return path.Join(oneOf(g, at, path.Dir(at)), g.name())
}

// mode leaves an ordinary user able to compare and remove the trees.
func (g *generator) mode() uint32 {
	mode := oneOf[uint32](g, 0o777, 0o777, 0o755, 0o666, 0o6777, 0o2767, 0o1777, g.Uint32N(0o10000))
	if !g.privileged {
		mode |= 0o700
	}
	return mode
}

// amount is an offset or a length, on the scale of bytes, pages or blocks.
func (g *generator) amount() int64 {
	return oneOf(g, g.Int64N(700), g.Int64N(20)*4096, g.Int64N(70_000), g.Int64N(900_000))
}

func (g *generator) data() []byte {
	size := int(g.amount())
	switch g.IntN(5) {
	case 0:
		return make([]byte, size)
	case 1:
		return bytes.Repeat([]byte("compressible "), size/13)
	case 2:
		return rig.Random("seen before", size)
	}
	return rig.Random(fmt.Sprint(g.Uint64()), size)
}

func (g *generator) onNames() operation {
	old, fresh, mode, slot := g.existing(), g.fresh(), g.mode(), g.IntN(4)
	target := oneOf(g, g.name(), g.name()+"/"+g.name()) // never upward, so never out of the tree
	flags := oneOf[uint](g, 0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE)
	mkdir := change(func(s *side) error { return unix.Mkdir(s.Path(fresh), mode) }, "mkdir %s %o", fresh, mode)
	unlink := change(func(s *side) error { return unix.Unlink(s.Path(old)) }, "unlink %s", old)
	return oneOf(g, mkdir, mkdir, unlink, unlink, unlink,
		change(func(s *side) error { return unix.Rmdir(s.Path(old)) }, "rmdir %s", old),
		change(func(s *side) error { return unix.Mkfifo(s.Path(fresh), mode) }, "mkfifo %s %o", fresh, mode),
		change(func(s *side) error { return unix.Symlink(target, s.Path(fresh)) }, "symlink %s %s", target, fresh),
		change(func(s *side) error { return unix.Link(s.Path(old), s.Path(fresh)) }, "link %s %s", old, fresh),
		change(func(s *side) error { return linkOpenFile(s.fds[slot], s.Path(fresh)) }, "link #%d %s", slot, fresh),
		change(func(s *side) error { return rename(s.Path(old), s.Path(fresh), flags) }, "rename %s %s %d", old, fresh, flags),
		change(func(s *side) error { return rename(s.Path(fresh), s.Path(old), flags) }, "rename %s %s %d", fresh, old, flags),
		query(func(s *side) (any, error) { return os.Readlink(s.Path(old)) }, "readlink %s", old),
		query(func(s *side) (any, error) { return os.ReadDir(s.Path(path.Dir(old))) }, "readdir %s", path.Dir(old)),
	)
}

func (g *generator) onAttributes() operation {
	name, mode := g.existing(), g.mode()
	uid, gid := oneOf(g, -1, -1, root, alice, bob), oneOf(g, alice, staff)
	if uid != -1 && g.IntN(2) == 0 {
		gid = -1 // never both: FUSE cannot tell that from a write, see docs/posix.md
	}
	when := unix.Timespec{Sec: g.Int64N(2e9) - 1e9, Nsec: g.Int64N(1e9)}
	key, value := oneOf(g, "user.a", "user.b", "trusted.c"), rig.Random(name, g.IntN(200))
	if g.IntN(3) == 0 {
		key, value = oneOf(g, accessACL, defaultACL), acl(mode, oneOf(g, alice, bob), g.Uint32N(8), g.Uint32N(8))
	}
	flags := oneOf(g, 0, 0, unix.XATTR_CREATE, unix.XATTR_REPLACE)
	stat := query(func(s *side) (any, error) {
		var st unix.Stat_t
		err := unix.Lstat(s.Path(name), &st)
		return describeStat(st), err
	}, "lstat %s", name)
	return oneOf(g, stat, stat,
		change(func(s *side) error { return unix.Chmod(s.Path(name), mode) }, "chmod %s %o", name, mode),
		change(func(s *side) error { return unix.Lchown(s.Path(name), uid, gid) }, "lchown %s %d %d", name, uid, gid),
		change(func(s *side) error { return setTimes(s.Path(name), when, when) }, "utimens %s %v", name, when),
		change(func(s *side) error { return unix.Lsetxattr(s.Path(name), key, value, flags) }, "setxattr %s %s %d (mode %o)", name, key, flags, mode),
		change(func(s *side) error { return unix.Lremovexattr(s.Path(name), key) }, "removexattr %s %s", name, key),
		query(func(s *side) (any, error) { return rig.Xattrs(s.Path(name)) }, "xattrs %s", name),
	)
}

func describeStat(st unix.Stat_t) string {
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		st.Size = 0
	}
	var mtime any = st.Mtim
	if st.Mtim.Sec > longAgo.Sec {
		mtime = "recent"
	}
	return fmt.Sprintf("mode %o, links %d, owner %d:%d, size %d, mtime %v", st.Mode, st.Nlink, st.Uid, st.Gid, st.Size, mtime)
}

func (g *generator) onContent() operation {
	slot, other, name := g.IntN(4), g.IntN(4), g.existing()
	if g.model.fds[slot] < 0 || g.IntN(15) == 0 {
		return g.reopen(slot)
	}
	at, to, size, data := g.amount(), g.amount(), g.amount(), g.data()
	const keep = unix.FALLOC_FL_KEEP_SIZE
	how := oneOf[uint32](g, 0, unix.FALLOC_FL_PUNCH_HOLE|keep, unix.FALLOC_FL_ZERO_RANGE, unix.FALLOC_FL_ZERO_RANGE|keep)
	read := query(func(s *side) (any, error) {
		buf := make([]byte, size)
		n, err := unix.Pread(s.fds[slot], buf, at)
		return fmt.Sprint(n, " bytes, sum ", crc32.ChecksumIEEE(buf)), err
	}, "pread #%d %d at %d", slot, size, at)
	return oneOf(g, read, read,
		query(func(s *side) (any, error) { return unix.Write(s.fds[slot], data) }, "write #%d %d", slot, len(data)),
		query(func(s *side) (any, error) { return unix.Pwrite(s.fds[slot], data, at) }, "pwrite #%d %d at %d", slot, len(data), at),
		change(func(s *side) error { return storeThroughMapping(s.fds[slot], data, at) }, "mmap #%d %d at %d", slot, len(data), at),
		change(func(s *side) error { return unix.Ftruncate(s.fds[slot], size) }, "ftruncate #%d %d", slot, size),
		change(func(s *side) error { return unix.Truncate(s.Path(name), size) }, "truncate %s %d", name, size),
		change(func(s *side) error { return allocate(s.fds[slot], how, at, size) }, "fallocate #%d %#x %d at %d", slot, how, size, at),
		change(func(s *side) error { return unix.Fadvise(s.fds[slot], 0, 0, unix.FADV_DONTNEED) }, "uncache #%d", slot),
		query(func(s *side) (any, error) {
			return unix.CopyFileRange(s.fds[other], new(at), s.fds[slot], new(to), int(size), 0)
		}, "copy #%d at %d to #%d at %d, %d", other, at, slot, to, size),
		query(func(s *side) (any, error) {
			var st unix.Stat_t
			err := unix.Fstat(s.fds[slot], &st)
			return describeStat(st), err
		}, "fstat #%d", slot),
	)
}

// reopen closes a slot and keeps in it the next regular file that opens.
func (g *generator) reopen(slot int) operation {
	name, mode := oneOf(g, g.existing(), g.fresh()), g.mode()
	flags := oneOf(g, unix.O_RDWR, unix.O_RDWR, unix.O_RDWR, unix.O_WRONLY, unix.O_RDONLY) |
		oneOf(g, 0, unix.O_CREAT, unix.O_CREAT|unix.O_EXCL, unix.O_CREAT|unix.O_TRUNC, unix.O_CREAT|unix.O_APPEND, unix.O_TMPFILE)
	return change(func(s *side) error {
		if err := s.close(slot); err != nil {
			return err
		}
		fd, err := unix.Open(s.Path(name), flags|unix.O_NONBLOCK|unix.O_CLOEXEC, mode)
		if err != nil {
			return err
		}
		s.fds[slot] = fd
		if info, err := os.Stat(fmt.Sprint("/proc/self/fd/", fd)); err != nil || info.Mode()&fs.ModeType != 0 {
			return errors.Join(err, s.close(slot))
		}
		return nil
	}, "open #%d %s %#o %o", slot, name, flags, mode)
}

// storeThroughMapping writes the part of data that falls inside the file. A plain
// write comes first: stores alone do not move an mtime that was set while the file is open.
func storeThroughMapping(fd int, data []byte, at int64) error {
	if _, err := unix.Pwrite(fd, []byte{1}, 0); err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Size <= at {
		return err
	}
	mapped, err := unix.Mmap(fd, 0, int(st.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	copy(mapped[at:], data)
	return unix.Munmap(mapped)
}

// allocate punches no hole past the end of a file. Whether that drops the setuid bit
// differs between versions of ext4.
func allocate(fd int, how uint32, at, size int64) error {
	var st unix.Stat_t
	if how&unix.FALLOC_FL_PUNCH_HOLE != 0 && unix.Fstat(fd, &st) == nil && at >= st.Size {
		return nil
	}
	return unix.Fallocate(fd, how, at, size)
}
