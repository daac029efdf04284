package posix_test

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

func mountWithFiles(t *testing.T) (*rig.Mount, map[string]rig.Entry) {
	m := rig.New(t)
	m.WriteRandom("bucket/f", 3*mib)
	m.Sh("echo small >bucket/g; ln -s f bucket/link")
	return m, m.Describe()
}

// storeFiles lists what any write to the store would alter.
func storeFiles(m *rig.Mount) string {
	return m.Sh(`find "$1" -printf '%p %s %b %T@ %C@\n' | sort`, m.Store)
}

func TestReadOnlyMountChangesNothing(t *testing.T) {
	m, files := mountWithFiles(t)
	m.Unmount()
	host := rig.Scratch(t)
	const everything = `cd "$1"; find . -type f -printf '%p %T@ %C@\n' -exec cksum {} + -o -print | sort`
	before := host.Sh(everything, m.Store)

	m.Args = []string{"-o", "ro"}
	m.Mount()
	rig.RequireSame(t, m.Describe(), files)
	f := m.Path("bucket/f")
	for what, err := range map[string]error{
		"write": os.WriteFile(f, nil, 0), "mkdir": os.Mkdir(f+"2", 0o755), "unlink": unix.Unlink(f),
		"chmod": os.Chmod(f, 0), "rename": os.Rename(f, f+"3"), "setxattr": unix.Setxattr(f, "user.a", nil, 0),
	} {
		wantErrno(t, what, err, unix.EROFS)
	}
	m.Sh("sync bucket/f bucket")
	m.Unmount()
	want(t, "the store", host.Sh(everything, m.Store), before)
}

func TestReadingWritesNothing(t *testing.T) {
	m, files := mountWithFiles(t)
	m.Remount()
	before, atime := storeFiles(m), lstat(t, m.Path("bucket/f")).Atim
	rig.RequireSame(t, m.Describe(), files)
	time.Sleep(1500 * time.Millisecond) // past the store's timer
	want(t, "the store", storeFiles(m), before)
	want(t, "atime", lstat(t, m.Path("bucket/f")).Atim, atime)
}
