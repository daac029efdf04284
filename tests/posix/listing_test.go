package posix_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

var entries = flag.Int("entries", 5000, "entries of the large directory")

type dirent struct {
	name string
	ino  uint64
	next int64 // what telldir gives after this entry
}

// getdents makes one call, which returns about 70 entries or, at the end, none.
func getdents(t *testing.T, dir *os.File) (batch []dirent) {
	t.Helper()
	buf := make([]byte, 4096)
	n, err := unix.Getdents(fd(dir), buf)
	must(t, err)
	for buf = buf[:n]; len(buf) > 0; buf = buf[binary.NativeEndian.Uint16(buf[16:]):] {
		batch = append(batch, dirent{unix.ByteSliceToString(buf[19:]), binary.NativeEndian.Uint64(buf), int64(binary.NativeEndian.Uint64(buf[8:]))})
	}
	return batch
}

func readToEnd(t *testing.T, dir *os.File) (all []dirent) {
	t.Helper()
	for batch := getdents(t, dir); len(batch) > 0; batch = getdents(t, dir) {
		all = append(all, batch...)
	}
	return all
}

// list maps names, the dots too, to inode numbers.
func list(t *testing.T, path string) map[string]uint64 {
	t.Helper()
	dir, inodes := open(t, path, os.O_RDONLY), map[string]uint64{}
	for _, e := range readToEnd(t, dir) {
		if _, twice := inodes[e.name]; twice {
			t.Errorf("%q is listed twice", e.name)
		}
		inodes[e.name] = e.ino
	}
	must(t, dir.Close())
	return inodes
}

func seekdir(t *testing.T, dir *os.File, offset int64) {
	t.Helper()
	must(t, errOf(unix.Seek(fd(dir), offset, io.SeekStart)))
}

func entryName(i int) string { return fmt.Sprintf("an-entry-with-a-longish-name-%07d", i) }

func populate(t *testing.T, dir rig.Tree, count int) {
	t.Helper()
	for i := range count {
		must(t, unix.Mknod(dir.Path(entryName(i)), 0o644, 0))
	}
}

func TestUnlinkingWhileListingMissesNothing(t *testing.T) {
	s := rig.NewSubject(t)
	d := s.Sub("d")
	populate(t, d, 2000)
	dir := open(t, d.Dir, os.O_RDONLY)
	for batch := getdents(t, dir); len(batch) > 0; batch = getdents(t, dir) {
		for _, e := range batch {
			if e.name[0] != '.' {
				must(t, unix.Unlink(d.Path(e.name)))
			}
		}
	}
	must(t, unix.Rmdir(d.Dir))
}

// The kernel caches listings and passes offsets from one reader's to another's,
// so there are two readers here, and whole listings between their calls.
func TestListingGivesEachLastingEntryOnceWhileOthersChange(t *testing.T) {
	const count = 1200
	s := rig.NewSubject(t)
	populate(t, s.Tree, count)
	list(t, s.Dir)
	readers := []*os.File{open(t, s.Dir, os.O_RDONLY), open(t, s.Dir, os.O_RDONLY)}
	seen := []map[string]int{{}, {}}
	for step, busy := 0, true; busy; step++ {
		busy = step < 3
		for i, dir := range readers {
			if step < 3*i {
				continue
			}
			for _, e := range getdents(t, dir) {
				seen[i][e.name]++
				busy = true
			}
		}
		for i := range 7 { // odd entries go, in no order; fewer come
			must(t, os.RemoveAll(s.Path(entryName((step*7+i)*37%(count/2)*2+1))))
		}
		s.Write(fmt.Sprint("0-early-", step), nil)
		s.Write(fmt.Sprint("z-late-", step), nil)
		if step%2 == 0 {
			list(t, s.Dir)
		}
	}
	for reader := range seen {
		for i := 0; i < count; i += 2 {
			if times := seen[reader][entryName(i)]; times != 1 {
				t.Fatalf("reader %d saw entry %d %d times", reader, i, times)
			}
		}
	}
}

func TestSeekdirReturnsToTheSamePlace(t *testing.T) {
	s := rig.NewSubject(t)
	populate(t, s.Tree, 1000)
	dir := open(t, s.Dir, os.O_RDONLY)
	all := readToEnd(t, dir)
	for _, at := range []int{700, 0, 1, 2, 1001, 333, 334, 999} {
		seekdir(t, dir, all[at].next)
		if rest := readToEnd(t, dir); !slices.Equal(rest, all[at+1:]) {
			t.Errorf("after entry %d: got %d entries, not the %d that followed it", at, len(rest), len(all)-at-1)
		}
	}

	for _, e := range all[:501] {
		if e.name[0] != '.' {
			must(t, unix.Unlink(s.Path(e.name)))
		}
	}
	seekdir(t, dir, all[500].next)
	if rest := readToEnd(t, dir); !slices.Equal(rest, all[501:]) {
		t.Errorf("after a removed entry: got %d entries, not the %d that followed it", len(rest), len(all)-501)
	}

	s.Write("new", nil)
	seekdir(t, dir, 0)
	want(t, "rewinddir shows a new entry", slices.ContainsFunc(readToEnd(t, dir), func(e dirent) bool { return e.name == "new" }), true)
}

// With -entries 1000000 -v this shows how the costs grow.
func TestLargeDirectoryListsWhole(t *testing.T) {
	m := rig.New(t, rig.Options{Long: true})
	timed := func(what string, do func()) {
		start := time.Now()
		do()
		t.Logf("%s: %v; the daemon holds %d MiB", what, time.Since(start).Round(time.Millisecond), m.AnonymousMemory()>>20)
	}
	for _, count := range []int{*entries / 10, *entries} {
		d := m.Sub(fmt.Sprint(count))
		timed(fmt.Sprint("create ", count), func() { populate(t, d, count) })
		m.Remount()
		timed("look up 500, add 500 and remove them", func() {
			for i := range 500 {
				name := d.Path(entryName(i * 7919 % count))
				must(t, os.Link(name, name+"+"))
				must(t, unix.Unlink(name+"+"))
			}
		})
		timed("list", func() {
			found := 0
			for name := range list(t, d.Dir) {
				if !strings.HasPrefix(name, ".") {
					found++
				}
			}
			want(t, "entries", found, count)
		})
	}
}
