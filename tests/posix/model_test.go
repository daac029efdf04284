package posix_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

var (
	modelSeeds = flag.Uint64("model-seeds", 4, "seeds of the comparison with ext4")
	modelOps   = flag.Int("model-ops", 4000, "operations for each seed")
)

// A side is one of the two filesystems that get the same operations.
type side struct {
	rig.Tree
	fds [4]int // -1 if closed
}

func newSide(t *testing.T, tree rig.Tree) *side {
	s := &side{tree, [4]int{-1, -1, -1, -1}}
	must(t, unix.Chmod(tree.Dir, 0o777))
	t.Cleanup(func() { must(t, s.closeAll()) })
	return s
}

func (s *side) close(slot int) (err error) {
	if s.fds[slot] >= 0 {
		err = unix.Close(s.fds[slot])
	}
	s.fds[slot] = -1
	return err
}

func (s *side) closeAll() (err error) {
	for slot := range s.fds {
		err = errors.Join(err, s.close(slot))
	}
	return err
}

// describe hides the times that no operation chose.
func (s *side) describe() map[string]rig.Entry {
	entries := s.Describe()
	for name, e := range entries {
		if e.Mtime.Sec > longAgo.Sec {
			e.Mtime.Sec, e.Mtime.Nsec = 0, 0
		}
		entries[name] = e
	}
	return entries
}

func ext4Directory(t *testing.T) rig.Tree {
	var fs unix.Statfs_t
	must(t, unix.Statfs(os.TempDir(), &fs))
	if fs.Type == unix.EXT4_SUPER_MAGIC {
		return rig.Scratch(t)
	}
	return rig.NewVolume(t, "ext4", 1<<30).Sub("model")
}

func TestRandomOperationsGiveWhatExt4Gives(t *testing.T) {
	setUmask(t, 0o022)
	for i := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", *seed+i), func(t *testing.T) { compareWithExt4(t, *seed+i) })
	}
}

func compareWithExt4(t *testing.T, seed uint64) {
	subject := rig.NewSubject(t, rig.Options{Long: *modelOps > 10_000})
	ours, ext4 := newSide(t, subject.Tree), newSide(t, ext4Directory(t))
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), model: ext4, privileged: os.Geteuid() == root}
	var history []string
	defer func() {
		if t.Failed() {
			t.Log("the last operations:\n" + strings.Join(history[max(0, len(history)-25):], "\n"))
		}
	}()
	succeeded := map[string]bool{}
	for i := 1; i <= *modelOps; i++ {
		op, user := g.next(), g.user()
		var got, want string
		as(t, user, func() { got, want = op.on(ours), op.on(ext4) })
		history = append(history, fmt.Sprintf("%d: user %d: %s = %s", i, user, op.text, want))
		if got != want {
			t.Fatalf("%s:\n got %s\nwant %s", op.text, got, want)
		}
		kind, _, _ := strings.Cut(op.text, " ")
		succeeded[kind] = succeeded[kind] || strings.HasPrefix(want, "ok")
		if i%1000 == 0 || i == *modelOps {
			must(t, errors.Join(ours.closeAll(), ext4.closeAll()))
			andAfterRemount(subject, func() { rig.RequireSame(t, ours.describe(), ext4.describe()) })
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(succeeded)) {
		if !succeeded[kind] {
			t.Errorf("no %s succeeded, so none was compared", kind)
		}
	}
}
