package remote_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/qssfs/qssfs/tests/rig"
)

// twins returns two unmounted copies of a store whose packs alone are remote, and the
// content of its file b/old.
func twins(t *testing.T) (first, second *rig.Mount, old []byte) {
	options := rig.Options{Config: newCluster(t).packsConfig(), NoCheck: true}
	first, second = rig.New(t, options), rig.Prepare(t, options)
	old = first.WriteRandom("b/old", 1<<20)
	first.Unmount()
	rig.Must(t, exec.Command("cp", "-a", first.Store, second.Store).Run())
	return first, second, old
}

// takeOver mounts a copy that was refused, by the steps that the refusal names.
func takeOver(t *testing.T, m *rig.Mount) {
	rig.Must(t, os.Remove(filepath.Join(m.Store, "writer")))
	requireRefusal(t, m, "check --repair", "gc", m.Store)
	m.Try("check", "--repair", m.Store) // its status tells of the loss
	m.Mount()
}

func TestOnlyTheCopyThatWroteLastCanWrite(t *testing.T) {
	first, second, old := twins(t)
	second.Mount()
	want := second.WriteRandom("b/new", 1<<20)
	second.Remount()
	for _, args := range [][]string{{"mount", first.Store, first.Dir}, {"gc", first.Store}, {"check", "--repair", first.Store}} {
		requireRefusal(t, first, "another copy", args...)
	}
	first.Args = []string{"-o", "ro"}
	first.Mount()
	first.RequireContent("b/old", old)
	second.RequireContent("b/old", old)
	second.RequireContent("b/new", want)
	second.Check()
}

func TestOlderCopyTakesOverByRepairAndKeepsWhatWasStoredSince(t *testing.T) {
	first, second, old := twins(t)
	second.Mount()
	since := second.WriteRandom("b/new", 1<<20)
	second.Unmount()

	takeOver(t, first)
	first.Run("gc", first.Dir)
	first.RequireContent("b/old", old)
	found, err := filepath.Glob(first.Path("lost+found/pack-*"))
	if rig.Must(t, err); len(found) != 1 {
		t.Fatalf("lost+found has %v", found)
	}
	first.RequireContent("lost+found/"+filepath.Base(found[0]), since)
	first.Check()
	requireRefusal(t, second, "another copy", "mount", second.Store, second.Dir)
}

func TestMountedCopyDeletesNothingOnceAnotherHasWritten(t *testing.T) {
	first, second, old := twins(t)
	first.Mount()
	// As a snapshot of the disk would have it: the store is unchanged, but for its claim.
	claim, err := os.ReadFile(filepath.Join(first.Store, "writer"))
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(second.Store, "writer"), claim, 0o600))
	second.Mount()

	late := first.WriteRandom("b/late", 1<<20)
	rig.Must(t, os.Remove(first.Path("b/old")))
	requireRefusal(t, first, "another copy", "gc", first.Dir)
	if os.WriteFile(first.Path("b/more"), nil, 0o600) == nil {
		t.Error("it still takes writes")
	}
	first.Kill()
	first.Abandon()
	second.RequireContent("b/old", old)
	second.Check()
	second.Unmount()

	takeOver(t, first)
	first.RequireContent("b/late", late)
	first.Check()
}
