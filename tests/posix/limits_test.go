package posix_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

func TestNamesAndTargetsHaveExt4sLimits(t *testing.T) {
	s := rig.NewSubject(t)
	longest, target := s.Path(strings.Repeat("n", 255)), strings.Repeat("t", 4095)
	must(t, unix.Symlink(target, longest))
	for what, err := range map[string]error{
		"lstat":   errOf(os.Lstat(longest + "n")),
		"create":  os.WriteFile(longest+"n", nil, 0o644),
		"mkdir":   os.Mkdir(longest+"n", 0o755),
		"link":    os.Link(longest, longest+"n"),
		"rename":  unix.Rename(longest, longest+"n"),
		"symlink": unix.Symlink(target+"t", s.Path("link")),
	} {
		wantErrno(t, what, err, unix.ENAMETOOLONG)
	}
	andAfterRemount(s, func() { want(t, "the target is whole", s.Sh("readlink n*") == target, true) })
}

func TestLinkCountHasExt4sLimit(t *testing.T) {
	s := rig.NewSubject(t)
	s.Write("f", nil)
	for i := 1; i < 65000; i++ {
		must(t, unix.Link(s.Path("f"), s.Path(fmt.Sprint(i))))
	}
	wantErrno(t, "one more", unix.Link(s.Path("f"), s.Path("more")), unix.EMLINK)
	andAfterRemount(s, func() { want(t, "links", lstat(t, s.Path("f")).Nlink, 65000) })
}

func TestFileSizeEndsAtOnePiB(t *testing.T) {
	const limit = 1 << 50
	m := rig.New(t)
	m.Write("small", []byte("small"))
	f, small := open(t, m.Path("f"), os.O_RDWR|os.O_CREATE), open(t, m.Path("small"), os.O_RDONLY)
	writeAt(t, f, []byte("end"), limit-3)
	for what, err := range map[string]error{
		"write":           errOf(unix.Pwrite(fd(f), []byte("x"), limit)),
		"truncate":        f.Truncate(limit + 1),
		"fallocate":       unix.Fallocate(fd(f), 0, limit, 1),
		"copy_file_range": errOf(unix.CopyFileRange(fd(small), nil, fd(f), new(int64(limit)), 5, 0)),
	} {
		wantErrno(t, what, err, unix.EFBIG)
	}
	must(t, f.Close())
	must(t, small.Close())
	m.Remount()
	f = open(t, m.Path("f"), os.O_RDONLY)
	want(t, "size", fstat(t, f).Size, limit)
	rig.RequireBytes(t, "the end", readAt(t, f, 4, limit-4), []byte("\x00end"))
}

func TestXattrsHaveLimits(t *testing.T) {
	m := rig.New(t)
	m.Write("f", nil)
	f, name, value := m.Path("f"), "user."+strings.Repeat("n", 250), rig.Random("value", 64<<10)
	must(t, unix.Setxattr(f, name, value, 0))
	wantErrno(t, "a longer name", unix.Setxattr(f, name+"n", nil, 0), unix.ERANGE)
	wantErrno(t, "a longer value", unix.Setxattr(f, name, append(value, 0), 0), unix.E2BIG)
	wantErrno(t, "more than 128 KiB in all", unix.Setxattr(f, "user.second", value, 0), unix.ENOSPC)
	m.Remount()
	rig.RequireBytes(t, "the value", getxattr(t, f, name), value)
}
