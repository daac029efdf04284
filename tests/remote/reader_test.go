package remote_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/tests/rig"
)

func holds(m *rig.Mount, name string, want []byte) bool {
	got, err := os.ReadFile(m.Path(name))
	return err == nil && bytes.Equal(got, want)
}

func TestReadersSeeChangesWithinFiveSeconds(t *testing.T) {
	c := newCluster(t)
	w := c.mount()
	w.Write("b/gone", nil)
	before := w.WriteRandom("b/changed", 1<<20)
	w.Remount()
	r := c.mount("-o", "ro")
	// All of this is now in the reader's kernel.
	r.RequireContent("b/changed", before)
	r.Sh("ls -l b; test ! -e b/new")
	open, err := os.Open(r.Path("b/changed"))
	rig.Must(t, err)
	defer func() { rig.Must(t, open.Close()) }()
	if err := os.WriteFile(r.Path("b/x"), nil, 0o644); !errors.Is(err, syscall.EROFS) {
		t.Errorf("a write on the reader: %v", err)
	}

	after := rig.Random("after", len(before))
	w.Write("b/changed", after)
	w.Write("b/new", popular)
	rig.Must(t, os.Remove(w.Path("b/gone")))
	within(t, 5*time.Second, "the reader sees the changes", func() bool {
		head := make([]byte, 100)
		_, readErr := open.ReadAt(head, 0)
		_, err := os.Stat(r.Path("b/gone"))
		return readErr == nil && bytes.HasPrefix(after, head) && os.IsNotExist(err) &&
			r.Sh("ls b") == "changed\nnew" && holds(r, "b/changed", after) && holds(r, "b/new", popular)
	})
	rig.RequireSame(t, r.Describe(), w.Describe())
	r.Check()
}

func TestReadersNeverSeeHalfARename(t *testing.T) {
	c := newCluster(t)
	w := c.mount()
	version := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%8d", i), 4096) }
	rig.Must(t, writeSynced(w.Sub("b").Path("f"), version(0)))
	r := c.mount("-o", "ro")
	moved := make(chan error, 1)
	go func() {
		var err error
		for i, start := 1, time.Now(); err == nil && time.Since(start) < 3*time.Second; i++ {
			err = errors.Join(writeSynced(w.Path("b/next"), version(i)), os.Rename(w.Path("b/next"), w.Path("b/f")))
		}
		moved <- err
	}()
	var seen []int
	for ; len(moved) == 0; time.Sleep(time.Millisecond) {
		got, err := os.ReadFile(r.Path("b/f"))
		if errors.Is(err, syscall.ESTALE) {
			continue // it was replaced while it was open
		}
		var i int
		if _, scanErr := fmt.Sscan(string(got), &i); err != nil || scanErr != nil || !bytes.Equal(got, version(i)) {
			t.Fatalf("the reader got %d bytes, %v", len(got), err)
		}
		seen = slices.Compact(append(seen, i))
	}
	if rig.Must(t, <-moved); len(seen) < 2 || !slices.IsSorted(seen) {
		t.Errorf("the reader saw %v", seen)
	}
}

func TestReadersGoOnWhileTheWriterCollectsAndServersRestart(t *testing.T) {
	c := newCluster(t)
	w := c.mount()
	const files = 24
	for i := range files {
		w.WriteRandom(fmt.Sprint("b/", i), 1<<20)
		w.WriteRandom(fmt.Sprint("junk/", i), 2<<20)
	}
	w.Remount()
	r := c.mount("-o", "ro")
	r.Sh("ls -l b")
	// The reader is kept from hearing that the blocks have moved.
	resume := pause(t, r)
	rig.Must(t, os.RemoveAll(w.Path("junk")))
	w.Remount()
	w.Run("gc", w.Dir)
	resume()
	for i := range files {
		if i == files/2 {
			c.db.Crash()
			c.db.Start(t)
			rig.Must(t, writeSynced(w.Path("b/tick"), nil))
		}
		r.RequireContent(fmt.Sprint("b/", i), rig.Random(fmt.Sprint("b/", i), 1<<20))
	}
}

func TestCheckSeesTheServiceAndNotTheCache(t *testing.T) {
	c := newCluster(t)
	m := c.mount()
	want := m.WriteRandom("b/f", 3<<20)
	m.Remount()
	m.RequireContent("b/f", want)
	c.eachDataPack(cas.Shelf.Remove)
	if r := m.Try("check", m.Dir); r.Status != 1 || !strings.Contains(r.Stdout, "b/f") {
		t.Errorf("check gave status %d: %s%s", r.Status, r.Stdout, r.Stderr)
	}
}

func TestCommandTakesNoStrayPathForTheSharedStore(t *testing.T) {
	c := newCluster(t)
	w, other := c.mount(), c.prepare()
	w.Write("b/f", []byte("x"))
	w.Run("snapshot", "create", w.Path("b"), "first")
	w.Run("snapshot", "create", w.Path("b"), "second")
	other.Run("init", other.Store) // beside the writer
	w.Unmount()
	for _, path := range []string{w.Dir, w.Path("another-bucket")} {
		requireRefusal(t, w, "no ", "snapshot", "prune", path, "--keep-last", "1")
	}
	w.Sh(`test -z "$(ls -A)"`)
	if listed := other.Run("snapshot", "list", other.Store); !strings.Contains(listed, "first") {
		t.Errorf("the snapshots are\n%s", listed)
	}
}
