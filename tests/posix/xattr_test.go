package posix_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

func getxattr(t *testing.T, path, name string) []byte {
	t.Helper()
	size, err := unix.Lgetxattr(path, name, nil)
	must(t, err)
	value := make([]byte, size)
	must(t, errOf(unix.Lgetxattr(path, name, value)))
	return value
}

func wantXattrs(t *testing.T, path, list string) {
	t.Helper()
	got, err := rig.Xattrs(path)
	must(t, err)
	want(t, "attributes of "+path, got, list)
}

func TestXattrsOfEveryNamespaceAreKept(t *testing.T) {
	s := sharedSubject(t)
	s.Sh("touch f; ln -s f link")
	for name, value := range map[string]string{"user.binary": "\x00\xff", "user.empty": "", "user.\xff": "n", "trusted.t": "1", "security.s": "2"} {
		must(t, unix.Setxattr(s.Path("f"), name, []byte(value), 0))
	}
	must(t, unix.Lsetxattr(s.Path("link"), "trusted.own", []byte("3"), 0))
	andAfterRemount(s, func() {
		const public = `user.binary="\x00\xff" user.empty="" user.` + "\xff" + `="n"`
		wantXattrs(t, s.Path("f"), `security.s="2" trusted.t="1" `+public)
		wantXattrs(t, s.Path("link"), `trusted.own="3"`)
		as(t, alice, func() { wantXattrs(t, s.Path("f"), `security.s="2" `+public) })
	})
}

func TestXattrCallsGiveExt4sErrors(t *testing.T) {
	s := rig.NewSubject(t)
	s.Sh("touch f; ln -s f link")
	f, value := s.Path("f"), []byte("value")
	wantErrno(t, "replace of none", unix.Setxattr(f, "user.a", value, unix.XATTR_REPLACE), unix.ENODATA)
	must(t, unix.Setxattr(f, "user.a", value, unix.XATTR_CREATE))
	wantErrno(t, "second create", unix.Setxattr(f, "user.a", nil, unix.XATTR_CREATE), unix.EEXIST)
	wantErrno(t, "get into a short buffer", errOf(unix.Getxattr(f, "user.a", make([]byte, 4))), unix.ERANGE)
	wantErrno(t, "list into a short buffer", errOf(unix.Listxattr(f, make([]byte, 6))), unix.ERANGE)
	wantErrno(t, "get of none", errOf(unix.Getxattr(f, "user.b", nil)), unix.ENODATA)
	wantErrno(t, "remove of none", unix.Removexattr(f, "user.b"), unix.ENODATA)
	wantErrno(t, "unknown namespace", unix.Setxattr(f, "other.a", value, 0), unix.EOPNOTSUPP)
	wantErrno(t, "unknown system attribute", unix.Setxattr(f, "system.a", value, 0), unix.EOPNOTSUPP)
	wantErrno(t, "empty name", unix.Setxattr(f, "user.", value, 0), unix.EINVAL)
	wantErrno(t, "user attribute on a symlink", unix.Lsetxattr(s.Path("link"), "user.a", value, 0), unix.EPERM)
	must(t, unix.Removexattr(f, accessACL)) // removing no ACL is no error
	wantXattrs(t, f, `user.a="value"`)
}

func TestXattrsBelongToTheInode(t *testing.T) {
	s := rig.NewSubject(t)
	s.Write("f", nil)
	must(t, unix.Setxattr(s.Path("f"), "user.a", []byte("1"), 0))
	must(t, os.Link(s.Path("f"), s.Path("g")))
	s.Sh("rm f; touch f; echo rewritten >g")
	andAfterRemount(s, func() {
		wantXattrs(t, s.Path("f"), "")
		wantXattrs(t, s.Path("g"), `user.a="1"`)
	})
}
