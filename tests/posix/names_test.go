package posix_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

func rename(from, to string, flags uint) error {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags)
}

func linkOpenFile(fd int, to string) error {
	return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, to, unix.AT_SYMLINK_FOLLOW)
}

func TestHardLinksShareOneInode(t *testing.T) {
	s := rig.NewSubject(t)
	s.Write("monday/f", []byte("old"))
	lstat(t, s.Path("monday/f")) // a count for the kernel to cache
	s.Sh("cp -al monday tuesday; printf new >>tuesday/f")
	andAfterRemount(s, func() {
		a, b := lstat(t, s.Path("monday/f")), lstat(t, s.Path("tuesday/f"))
		want(t, "inode", a.Ino, b.Ino)
		want(t, "links", a.Nlink, 2)
		s.RequireContent("monday/f", []byte("oldnew"))
	})
	must(t, rename(s.Path("monday/f"), s.Path("tuesday/f"), 0))
	want(t, "links after renaming a file onto itself", lstat(t, s.Path("monday/f")).Nlink, 2)
	s.Sh("mv tuesday wednesday; rm -r monday")
	andAfterRemount(s, func() {
		want(t, "links", lstat(t, s.Path("wednesday/f")).Nlink, 1)
		s.RequireContent("wednesday/f", []byte("oldnew"))
	})
}

func TestSpecialFilesKeepTheirKindAndNumber(t *testing.T) {
	need.Root(t)
	s := rig.NewSubject(t)
	devices := map[uint32]uint64{
		unix.S_IFIFO: 0, unix.S_IFSOCK: 0, unix.S_IFREG: 0,
		unix.S_IFCHR: unix.Mkdev(1, 3), unix.S_IFBLK: unix.Mkdev(4095, 1<<20-1),
	}
	for kind, device := range devices {
		must(t, unix.Mknod(s.Path(fmt.Sprint(kind)), kind|0o600, int(device)))
	}
	andAfterRemount(s, func() {
		for kind, device := range devices {
			st := lstat(t, s.Path(fmt.Sprint(kind)))
			want(t, "mode", st.Mode, kind|0o600)
			want(t, "device", st.Rdev, device)
		}
		want(t, "kinds in the listing", s.Sh(`find . -mindepth 1 -printf '%y\n' | sort | tr -d '\n'`), "bcfps")
	})
	want(t, "through a FIFO", s.Sh("mkfifo pipe; echo hello >pipe & cat pipe"), "hello")
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	s := rig.NewSubject(t)
	for how, remove := range map[string]string{"unlinked": "rm f", "replaced": "echo other >g; mv g f; rm f"} {
		data := s.WriteRandom("f", 1<<20)
		f := open(t, s.Path("f"), os.O_RDWR|os.O_SYNC)
		s.Sh(remove)
		writeAt(t, f, []byte("tail"), 1<<20)
		must(t, f.Truncate(1<<20+2))
		must(t, f.Chmod(0o600))
		must(t, unix.Fsetxattr(fd(f), "user.a", []byte("b"), 0))
		must(t, unix.Fadvise(fd(f), 0, 0, unix.FADV_DONTNEED))
		rig.RequireBytes(t, how, readAt(t, f, 1<<20+2, 0), append(data, "ta"...))
		want(t, how+": links", fstat(t, f).Nlink, 0)
		want(t, how+": listing", s.Sh("ls -A"), "")
		must(t, f.Close())
	}
}

func TestRemovedDirectoryTakesNoNewEntries(t *testing.T) {
	s := rig.NewSubject(t)
	dir := open(t, s.Sub("d").Dir, os.O_RDONLY)
	must(t, unix.Rmdir(s.Path("d")))
	want(t, "links", fstat(t, dir).Nlink, 0)
	wantErrno(t, "mkdirat", unix.Mkdirat(fd(dir), "x", 0o755), unix.ENOENT)
}

func TestTemporaryFileAppearsOnlyWhenLinked(t *testing.T) {
	s := rig.NewSubject(t)
	data := rig.Random("tmp", 300_000)
	kept, dropped := open(t, s.Dir, unix.O_TMPFILE|os.O_RDWR), open(t, s.Dir, unix.O_TMPFILE|os.O_RDWR|os.O_EXCL)
	writeAt(t, kept, data, 0)
	writeAt(t, dropped, data, 1)
	want(t, "links", fstat(t, kept).Nlink, 0)
	want(t, "listing", s.Sh("ls -A"), "")
	must(t, linkOpenFile(fd(kept), s.Path("kept")))
	wantErrno(t, "linking an exclusive one", linkOpenFile(fd(dropped), s.Path("dropped")), unix.ENOENT)
	must(t, kept.Close())
	must(t, dropped.Close())
	andAfterRemount(s, func() {
		s.RequireContent("kept", data)
		want(t, "listing", s.Sh("find . -type f -printf '%f %n'"), "kept 1")
	})
}

func TestRenameRefusesWhatWouldLoseFiles(t *testing.T) {
	s := rig.NewSubject(t)
	s.Sh("mkdir -p a/sub lock empty; touch a/mine lock/theirs file other")
	for _, c := range []struct {
		from, to string
		flags    uint
		want     unix.Errno
	}{
		{"a", "lock", 0, unix.ENOTEMPTY},
		{"a", "a/sub/a", 0, unix.EINVAL},
		{"a/sub", "a", 0, unix.ENOTEMPTY},
		{"a", "file", 0, unix.ENOTDIR},
		{"file", "empty", 0, unix.EISDIR},
		{"file", "other", unix.RENAME_NOREPLACE, unix.EEXIST},
		{"file", "absent", unix.RENAME_EXCHANGE, unix.ENOENT},
		{"a/sub", "a", unix.RENAME_EXCHANGE, unix.EINVAL},
	} {
		wantErrno(t, c.from+" to "+c.to, rename(s.Path(c.from), s.Path(c.to), c.flags), c.want)
	}
	must(t, rename(s.Path("a"), s.Path("empty"), 0))
	andAfterRemount(s, func() {
		want(t, "tree", s.Sh("find * | sort | xargs"), "empty empty/mine empty/sub file lock lock/theirs other")
	})
}

func TestExchangeMovesADirectoryToItsNewParent(t *testing.T) {
	s := rig.NewSubject(t)
	s.Sh("mkdir -p a/x b; echo inner >a/x/f; echo outer >b/y")
	must(t, rename(s.Path("a/x"), s.Path("b/y"), unix.RENAME_EXCHANGE))
	andAfterRemount(s, func() {
		want(t, "content", s.Sh("cat a/x b/y/f | xargs"), "outer inner")
		want(t, "links of the parents", s.Sh("stat -c %h a b | xargs"), "2 3")
		want(t, "the listing's ..", list(t, s.Path("b/y"))[".."], lstat(t, s.Path("b")).Ino)
	})
}

func TestRacingRenamesMakeNoCycle(t *testing.T) {
	s := rig.NewSubject(t)
	a, b := open(t, s.Sub("a").Dir, os.O_RDONLY), open(t, s.Sub("b").Dir, os.O_RDONLY)
	var movers sync.WaitGroup
	for name, into := range map[string]*os.File{"a": b, "b": a} {
		movers.Go(func() {
			for range 300 {
				if unix.Renameat(unix.AT_FDCWD, s.Path(name), fd(into), name) == nil {
					want(t, "moving back", unix.Renameat(fd(into), name, unix.AT_FDCWD, s.Path(name)), nil)
				}
			}
		})
	}
	movers.Wait()
	want(t, "tree", s.Sh("find * | xargs"), "a b")
}

func TestNamesAreBytes(t *testing.T) {
	s := rig.NewSubject(t)
	names := []string{"\xff\xfe", "\xff\xfd", "a\nb", " ", "a", "A", "\u00e9", "e\u0301", `\`, "...", "_x", "\x01", strings.Repeat("\xff", 255)}
	for _, name := range names {
		s.Write(name, []byte(name))
	}
	andAfterRemount(s, func() {
		listed := list(t, s.Dir)
		want(t, "entries", len(listed), len(names)+2)
		for _, name := range names {
			want(t, fmt.Sprintf("inode of %q in the listing", name), listed[name], lstat(t, s.Path(name)).Ino)
			s.RequireContent(name, []byte(name))
		}
	})
}

func TestSymlinksAreNotFollowed(t *testing.T) {
	s, outside := rig.NewSubject(t), rig.Scratch(t)
	outside.Write("real", []byte("precious"))
	before := outside.Describe()
	s.Sh(`mkdir d; ln -s "$1/real" d/file; ln -s "$1" d/dir; touch -hd @2000 d/file; ln -P d/file d/twin`, outside.Dir)
	andAfterRemount(s, func() {
		want(t, "the link", s.Sh("stat -c '%Y %s %a' d/twin; readlink d/twin"), fmt.Sprintf("2000 %d 777\n%s", len(outside.Path("real")), outside.Path("real")))
	})
	s.Sh("rm -r d")
	rig.RequireSame(t, outside.Describe(), before)
}

func TestInodeNumbersAndTimesSurviveRemount(t *testing.T) {
	s := rig.NewSubject(t)
	s.Sh("mkdir d; seq 100000 >d/f; ln d/f d/g; ln -s f d/l; mkfifo d/p; chmod 600 d/p; mv d/l l; echo x >>d/g")
	const identities = `find . -printf '%p %i %C@ %T@ %s\n' | sort`
	before := s.Sh(identities)
	s.Remount()
	want(t, "after a remount", s.Sh(identities), before)
}

func TestInodeNumbersAreNeverReused(t *testing.T) {
	m := rig.New(t)
	seen := map[uint64]bool{}
	for _, restart := range []func(){func() {}, m.Remount, func() { m.Kill(); m.Mount() }, func() {}} {
		for range 20 {
			m.Write("f", nil)
			ino := lstat(t, m.Path("f")).Ino
			want(t, fmt.Sprint("inode ", ino, " seen before"), seen[ino], false)
			seen[ino] = true
			must(t, os.Remove(m.Path("f")))
		}
		restart()
	}
}

func TestTopLevelUnderscoreNamesAreRefused(t *testing.T) {
	m := rig.New(t)
	m.Write("bucket/f", nil)
	m.Write("file", nil)
	for what, err := range map[string]error{
		"mkdir":   os.Mkdir(m.Path("_a"), 0o755),
		"create":  os.WriteFile(m.Path("_b"), nil, 0o644),
		"symlink": os.Symlink("x", m.Path("_c")),
		"link":    os.Link(m.Path("file"), m.Path("_d")),
		"rename":  os.Rename(m.Path("bucket"), m.Path("_e")),
		"mkfifo":  unix.Mkfifo(m.Path("_f"), 0o644),
		"go-fuse": os.Rename(m.Path("file"), m.Path(".go-fuse-epoll-hack")),
	} {
		if err == nil {
			t.Errorf("%s took a name of the store's", what)
		}
	}
	want(t, "listing", m.Sh("ls -A | xargs"), "bucket file")
}
