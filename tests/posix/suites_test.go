package posix_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

var (
	pjdfstest   = flag.String("pjdfstest", "", "run the pjdfstest that is built in this `directory`")
	fsx         = flag.String("fsx", "", "run xfstests' fsx from this `path`")
	fsxOps      = flag.Int("fsx-ops", 1_000_000, "operations of fsx")
	fsstress    = flag.String("fsstress", "", "run xfstests' fsstress from this `path`")
	fsstressOps = flag.Int("fsstress-ops", 10_000, "operations of each of fsstress's 8 processes")
	seed        = flag.Uint64("seed", 1, "the first seed of random operations")
)

func TestPassesGoFUSEsSuite(t *testing.T) {
	s := rig.NewSubject(t)
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		if name == "FcntlFlockLocksFile" {
			// It wants a process's F_SETLK locks to conflict with each other.
			// POSIX says that they never do, and ext4 fails it.
			continue
		}
		t.Run(name, func(t *testing.T) {
			defer func() {
				// The suite skips what a filesystem lacks. ext4 lacks only large attributes.
				if t.Skipped() && name != "XAttrLarge" {
					t.Error("a skip is a failure")
				}
			}()
			posixtest.All[name](t, s.Sub(name).Dir)
		})
	}
}

// outsideSuite is for a suite that is built apart and named by a flag.
func outsideSuite(t *testing.T, path string) rig.Subject {
	t.Helper()
	if path == "" {
		t.Skip("runs when its flag gives a path")
	}
	return rig.NewSubject(t, rig.Options{Long: true, Args: []string{"-o", "dev,suid"}})
}

func TestPassesPjdfstest(t *testing.T) {
	s := outsideSuite(t, *pjdfstest)
	need.Root(t)
	report := s.Sh(`"$1" -r "$2/tests" </dev/null`, need.Program(t, "prove"), *pjdfstest)
	t.Log(report[strings.LastIndex(report, "Files="):])
}

func TestPassesFsx(t *testing.T) {
	s := outsideSuite(t, *fsx)
	report := s.Sh(`"$1" -q -N "$2" -S "$3" -l 1048576 -P "$4" file 2>&1 | tail -n 100`,
		*fsx, fmt.Sprint(*fsxOps), fmt.Sprint(*seed), t.TempDir())
	t.Log(report)
	// fsx turns off what the filesystem refuses.
	for _, feature := range []string{"punch", "zero", "keep_size", "copy range", "mmap"} {
		if strings.Contains(strings.ToLower(report), feature) {
			t.Errorf("fsx ran without %s", feature)
		}
	}
}

func TestSurvivesFsstress(t *testing.T) {
	s := outsideSuite(t, *fsstress)
	// No sync: it would wait for all of the host's filesystems and never reaches the daemon.
	s.Sh(`"$1" -d . -p 8 -n "$2" -s "$3" -f sync=0`, *fsstress, fmt.Sprint(*fsstressOps), fmt.Sprint(*seed))
	before := s.Describe()
	s.Remount()
	rig.RequireSame(t, s.Describe(), before)
}
