package posix_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// acl is the kernel's form of an ACL: a mode, whose group bits are the mask,
// with the permissions of one named user and of the owning group.
func acl(mode uint32, user int, userPerm, groupPerm uint32) []byte {
	const nobody = 1<<32 - 1
	value := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{
		{0x01, mode >> 6 & 7, nobody}, {0x02, userPerm, uint32(user)}, {0x04, groupPerm, nobody},
		{0x10, mode >> 3 & 7, nobody}, {0x20, mode & 7, nobody},
	} {
		value = binary.LittleEndian.AppendUint32(value, e[1]<<16|e[0])
		value = binary.LittleEndian.AppendUint32(value, e[2])
	}
	return value
}

func sharedSubject(t *testing.T) rig.Subject {
	t.Helper()
	need.Root(t)
	setUmask(t, 0o022)
	s := rig.NewSubject(t)
	must(t, unix.Chmod(s.Dir, 0o777))
	return s
}

func TestModeKeepsOtherUsersOut(t *testing.T) {
	s := sharedSubject(t)
	as(t, alice, func() {
		s.Write("private/f", nil)
		s.Write("closed", nil)
		s.Write("public", []byte("hello"))
		must(t, unix.Chmod(s.Path("private"), 0o700))
		must(t, unix.Chmod(s.Path("closed"), 0))
	})
	andAfterRemount(s, func() {
		want(t, "owner", s.Sh("stat -c %u:%g private/f"), "1234:1234")
		wantMode(t, s.Path("closed"), 0)
		as(t, bob, func() {
			s.RequireContent("public", []byte("hello"))
			wantErrno(t, "write", os.WriteFile(s.Path("public"), nil, 0), unix.EACCES)
			wantErrno(t, "read", errOf(os.ReadFile(s.Path("closed"))), unix.EACCES)
			wantErrno(t, "look up", errOf(os.Stat(s.Path("private/f"))), unix.EACCES)
			wantErrno(t, "chmod", os.Chmod(s.Path("public"), 0o777), unix.EPERM)
			wantErrno(t, "chown", os.Chown(s.Path("public"), bob, -1), unix.EPERM)
		})
	})
}

func TestStickyDirectoryProtectsOthersFiles(t *testing.T) {
	s := sharedSubject(t)
	must(t, unix.Chmod(s.Dir, 0o1777))
	as(t, alice, func() { s.Write("hers", nil) })
	s.Remount()
	as(t, bob, func() {
		s.Write("his", nil)
		wantErrno(t, "unlink", unix.Unlink(s.Path("hers")), unix.EPERM)
		wantErrno(t, "replace", unix.Rename(s.Path("his"), s.Path("hers")), unix.EPERM)
		must(t, unix.Unlink(s.Path("his")))
	})
}

func TestSetgidDirectoryHandsDownItsGroup(t *testing.T) {
	s := sharedSubject(t)
	must(t, unix.Chown(s.Dir, root, staff))
	must(t, unix.Chmod(s.Dir, 0o2777))
	as(t, bob, func() {
		s.Write("d/f", nil)
		must(t, unix.Symlink("f", s.Path("d/l")))
		must(t, unix.Mknod(s.Path("program"), 0o2755, 0))
	})
	andAfterRemount(s, func() {
		want(t, "groups and modes", s.Sh("stat -c %g:%a d d/f d/l program | xargs"), "2345:2755 2345:644 2345:777 2345:755")
	})
}

// changes are the ways to alter a file's content.
var changes = map[string]func(f *os.File) error{
	"write":     func(f *os.File) error { return errOf(f.WriteString("x")) },
	"ftruncate": func(f *os.File) error { return f.Truncate(1) },
	"truncate":  func(f *os.File) error { return os.Truncate(f.Name(), 1) },
	"O_TRUNC":   func(f *os.File) error { return os.WriteFile(f.Name(), nil, 0) },
	"fallocate": func(f *os.File) error { return unix.Fallocate(fd(f), 0, 0, 100) },
	"punch": func(f *os.File) error {
		return unix.Fallocate(fd(f), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 2)
	},
	"copy_file_range": func(f *os.File) error {
		return errOf(unix.CopyFileRange(fd(f), new(int64(0)), fd(f), new(int64(4)), 2, 0))
	},
}

// changeEach makes a file for each way to open and change one, and checks it afterwards.
func changeEach(t *testing.T, s rig.Subject, user int, prepare, check func(path string)) {
	var paths []string
	for _, flags := range []int{os.O_RDWR, os.O_WRONLY} {
		for how, change := range changes {
			if flags == os.O_WRONLY && how == "copy_file_range" {
				continue
			}
			path := s.Path(fmt.Sprint(how, "-", flags))
			must(t, os.WriteFile(path, []byte("program"), 0o666))
			f := open(t, path, flags)
			writeAt(t, f, []byte("P"), 0) // the kernel now believes that there is nothing to drop
			prepare(path)
			as(t, user, func() { must(t, change(f)) })
			check(path)
			must(t, f.Close())
			paths = append(paths, path)
		}
	}
	s.Remount()
	for _, path := range paths {
		check(path)
	}
}

func TestChangingAFileDropsItsSetIDBits(t *testing.T) {
	for name, c := range map[string]struct {
		user, group   int
		before, after uint32
	}{
		"root":                    {root, staff, 0o6777, 0o6777},
		"a member":                {alice, alice, 0o6777, 0o777},
		"a member, no program":    {alice, alice, 0o6766, 0o2766},
		"by a further group":      {alice, staff, 0o6766, 0o2766},
		"an outsider, no program": {bob, staff, 0o6766, 0o766},
	} {
		t.Run(name, func(t *testing.T) {
			changeEach(t, sharedSubject(t), c.user, func(path string) {
				must(t, errors.Join(unix.Chown(path, root, c.group), unix.Chmod(path, c.before)))
			}, func(path string) { wantMode(t, path, c.after) })
		})
	}
}

func TestChangingAFileDropsItsCapabilities(t *testing.T) {
	netRaw := []byte{1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
	for _, user := range []int{root, alice} {
		changeEach(t, sharedSubject(t), user, func(path string) {
			must(t, errors.Join(unix.Chmod(path, 0o777), unix.Setxattr(path, "security.capability", netRaw, 0)))
		}, func(path string) { wantXattrs(t, path, "") })
	}
}

func TestChownDropsSetuidButNotADirectorysSetgid(t *testing.T) {
	s := sharedSubject(t)
	s.Sh("touch program locked; mkdir d; chmod 6755 program d; chmod 2644 locked; chown 1234 program locked d")
	andAfterRemount(s, func() {
		want(t, "modes", s.Sh("stat -c %a program locked d | xargs"), "755 2644 6755")
	})
}

func TestEmptyChownCannotStripAnothersProgram(t *testing.T) {
	s := sharedSubject(t)
	must(t, unix.Mknod(s.Path("program"), 0o4755, 0))
	as(t, bob, func() { wantErrno(t, "chown", unix.Chown(s.Path("program"), -1, -1), unix.EPERM) })
	wantMode(t, s.Path("program"), 0o4755)
	must(t, unix.Chown(s.Path("program"), -1, -1))
	wantMode(t, s.Path("program"), 0o755)
}

func TestACLAndModeFollowEachOther(t *testing.T) {
	s := sharedSubject(t)
	s.Write("f", []byte("secret"))
	must(t, unix.Setxattr(s.Path("f"), accessACL, acl(0o660, alice, 6, 0), 0))
	andAfterRemount(s, func() {
		wantMode(t, s.Path("f"), 0o660)
		as(t, alice, func() { s.Write("f", []byte("hers")) })
		as(t, bob, func() { wantErrno(t, "another user", errOf(os.ReadFile(s.Path("f"))), unix.EACCES) })
	})
	must(t, unix.Chmod(s.Path("f"), 0o640))
	andAfterRemount(s, func() {
		rig.RequireBytes(t, "the ACL after chmod", getxattr(t, s.Path("f"), accessACL), acl(0o640, alice, 6, 0))
		as(t, alice, func() { wantErrno(t, "a write past the mask", os.WriteFile(s.Path("f"), nil, 0), unix.EACCES) })
	})
}

func TestACLThatAModeCanSayIsNotKept(t *testing.T) {
	need.Program(t, "setfacl")
	s := rig.NewSubject(t)
	s.Sh("touch f; setfacl -m u:1234:r f; setfacl --set u::rwx,g::r,o::- f")
	andAfterRemount(s, func() {
		wantMode(t, s.Path("f"), 0o740)
		wantXattrs(t, s.Path("f"), "")
	})
}

func TestSettingAnACLFromOutsideTheGroupDropsSetgid(t *testing.T) {
	s := sharedSubject(t)
	s.Sh("touch f; chown 1235:2345 f; chmod 2755 f")
	as(t, bob, func() { must(t, unix.Setxattr(s.Path("f"), accessACL, acl(0o775, alice, 7, 5), 0)) })
	andAfterRemount(s, func() { wantMode(t, s.Path("f"), 0o775) })
}

func TestDefaultACLIsInheritedInPlaceOfTheUmask(t *testing.T) {
	s := rig.NewSubject(t)
	inherited := acl(0o775, alice, 7, 5)
	must(t, unix.Setxattr(s.Sub("acl").Dir, defaultACL, inherited, 0))
	s.Sub("plain")
	setUmask(t, 0o077)
	for _, dir := range []string{"acl", "plain"} {
		s.Sub(dir).Sh("touch file; mkdir dir; mkfifo fifo; ln -s file link")
		f := open(t, s.Path(dir), unix.O_TMPFILE|os.O_WRONLY)
		must(t, linkOpenFile(fd(f), s.Path(dir, "tmp")))
		must(t, f.Close())
	}
	andAfterRemount(s, func() {
		want(t, "modes under the ACL", s.Sh("stat -c %a acl/{file,dir,fifo,tmp} | xargs"), "664 775 664 644")
		want(t, "modes under the umask", s.Sh("stat -c %a plain/{file,dir,fifo,tmp} | xargs"), "600 700 600 600")
		rig.RequireBytes(t, "a file's ACL", getxattr(t, s.Path("acl/file"), accessACL), acl(0o664, alice, 7, 5))
		rig.RequireBytes(t, "a directory's default", getxattr(t, s.Path("acl/dir"), defaultACL), inherited)
		wantXattrs(t, s.Path("acl/link"), "")
	})
}

func TestMountIsNosuidAndNodev(t *testing.T) {
	var fs unix.Statfs_t
	must(t, unix.Statfs(rig.New(t).Dir, &fs))
	want(t, "flags", fs.Flags&(unix.ST_NOSUID|unix.ST_NODEV), unix.ST_NOSUID|unix.ST_NODEV)
}
