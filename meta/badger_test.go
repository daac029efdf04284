package meta_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openBadger(t testing.TB, path string) meta.Backend {
	t.Helper()
	b, err := meta.OpenBadger(path, meta.BadgerOptions{Create: true})
	noError(t, err)
	return b
}

// randomRows makes n rows that do not compress.
func randomRows(prefix string, n, size int) metatest.Changes {
	rng, rows := rand.NewChaCha8([32]byte{prefix[0]}), metatest.Changes{}
	for i := range n {
		value := make([]byte, size)
		_, _ = rng.Read(value) // never fails
		rows[fmt.Sprintf("%s%07d", prefix, i)] = value
	}
	return rows
}

func deletionOf(rows metatest.Changes) metatest.Changes {
	gone := metatest.Changes{}
	for key := range rows {
		gone[key] = nil
	}
	return gone
}

func filesIn(t testing.TB, dir string) map[string][]byte {
	entries, err := os.ReadDir(dir)
	noError(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		noError(t, err)
	}
	return files
}

func dirOf(t testing.TB, files map[string][]byte) string {
	dir := t.TempDir()
	for name, data := range files {
		noError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func tableBytes(dir string) (count int, total int64) {
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	for _, table := range tables {
		if info, err := os.Stat(table); err == nil {
			total += info.Size()
		}
	}
	return len(tables), total
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("never happened: " + what)
		}
	}
}

func TestBadgerIsABackend(t *testing.T) {
	metatest.Run(t, func(t *testing.T) metatest.Opener {
		dir := t.TempDir()
		return func() meta.Backend { return openBadger(t, dir) }
	})
}

func TestMissingBadgerIsDamage(t *testing.T) {
	empty := t.TempDir()
	for _, path := range []string{empty, filepath.Join(empty, "db")} {
		if _, err := meta.OpenBadger(path, meta.BadgerOptions{}); !errors.Is(err, codec.ErrCorrupt) {
			t.Errorf("%s: %v", path, err)
		}
	}
	if made := filesIn(t, empty); len(made) > 0 {
		t.Errorf("made %d files", len(made))
	}
}

func TestBadgerOpensAfterAKill(t *testing.T) {
	dir, rows := t.TempDir(), randomRows("i", 100, 50)
	b := openBadger(t, dir)
	rows.Apply(t, b)
	killed := filesIn(t, dir)
	noError(t, b.Close())
	maps.Copy(killed, filesIn(t, dir)) // the table was written, and the log not yet removed
	killed["MANIFEST"] = killed["MANIFEST"][:16]
	killed["00007.mem"], killed["000007.vlog"], killed["000009.sst"], killed["DISCARD"] = nil, nil, nil, nil

	dir = dirOf(t, killed)
	if _, err := meta.OpenBadger(dir, meta.BadgerOptions{ReadOnly: true}); !errors.Is(err, meta.ErrUnclean) {
		t.Fatalf("read-only: %v", err)
	}
	b = openBadger(t, dir)
	rows.Require(t, b)
	noError(t, b.Close())

	before := filesIn(t, dir)
	b, err := meta.OpenBadger(dir, meta.BadgerOptions{ReadOnly: true})
	noError(t, err)
	rows.Require(t, b)
	noError(t, b.Verify(t.Context()))
	noError(t, b.Close())
	if !maps.EqualFunc(before, filesIn(t, dir), bytes.Equal) {
		t.Error("a read-only open changed the directory")
	}
}

func TestBadgerDamageNeverReadsAsOtherData(t *testing.T) {
	dir, rows := t.TempDir(), metatest.Changes{}
	for _, size := range []int{20, 60} { // the second table hides the first
		b := openBadger(t, dir)
		rows = randomRows("i", 300, size)
		rows.Apply(t, b)
		noError(t, b.Close())
	}
	healthy := filesIn(t, dir)
	for name, data := range healthy {
		damaged := [][]byte{nil, {}, data[:len(data)/2], data[:len(data)-1]}
		for back := 1; back <= len(data); back += 1 + back/3 {
			flipped := bytes.Clone(data)
			flipped[len(data)-back] ^= 0x41
			damaged = append(damaged, flipped)
		}
		for i, data := range damaged {
			files := maps.Clone(healthy)
			if files[name] = data; data == nil {
				delete(files, name)
			}
			t.Run(fmt.Sprint(name, "/", i), func(t *testing.T) { requireRightOrCorrupt(t, files, rows) })
		}
	}
}

func TestBadgerNoticesRotWhileItIsOpen(t *testing.T) {
	dir, rows := t.TempDir(), randomRows("i", 3000, 60)
	b := openBadger(t, dir)
	rows.Apply(t, b)
	noError(t, b.Close())
	b = openBadger(t, dir)
	defer func() { noError(t, b.Close()) }()
	noError(t, b.Verify(t.Context()))
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	f, err := os.OpenFile(tables[0], os.O_WRONLY, 0)
	noError(t, err)
	_, err = f.WriteAt([]byte("rot!"), 100_000)
	noError(t, errors.Join(err, f.Close()))
	eventually(t, "a scan that fails", func() bool {
		return errors.Is(b.Scan("i", "j", func(string, []byte) bool { return true }), codec.ErrCorrupt)
	})
}

func requireRightOrCorrupt(t *testing.T, files map[string][]byte, rows metatest.Changes) {
	dir := dirOf(t, files)
	b, err := meta.OpenBadger(dir, meta.BadgerOptions{})
	if err != nil {
		if !errors.Is(err, codec.ErrCorrupt) || !maps.EqualFunc(files, filesIn(t, dir), bytes.Equal) {
			t.Fatalf("refused with %v, or changed files", err)
		}
		return
	}
	defer func() { noError(t, b.Close()) }()
	for range 2 {
		lost, seen := 0, 0
		for key, want := range rows {
			if got, err := b.Get(key); errors.Is(err, codec.ErrCorrupt) {
				lost++
			} else if err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%q is %x, %v", key, got, err)
			}
		}
		err := b.Scan("i", "j", func(key string, value []byte) bool {
			seen++
			return bytes.Equal(value, rows[key])
		})
		if seen != len(rows) && !errors.Is(err, codec.ErrCorrupt) || lost > len(rows)/2 {
			t.Fatalf("scanned %d keys with %v, and lost %d", seen, err, lost)
		}
		for _, err := range []error{b.Verify(t.Context()), b.Compact(t.Context())} {
			if errors.Is(err, codec.ErrCorrupt) != (lost > 0) {
				t.Fatalf("with %d keys lost: %v", lost, err)
			}
		}
	}
}

func TestBadgerGivesSpaceBack(t *testing.T) {
	for name, wait := range map[string]func(meta.Backend) error{
		"when asked": func(b meta.Backend) error { return b.Compact(t.Context()) },
		"by itself":  func(meta.Backend) error { return nil },
	} {
		dir, rows := t.TempDir(), randomRows("b", 12000, 1000)
		b := openBadger(t, dir)
		rows.Apply(t, b)
		eventually(t, "a table", func() bool { _, size := tableBytes(dir); return size > 1<<20 })
		deletionOf(rows).Apply(t, b)
		noError(t, wait(b))
		eventually(t, "shrinking "+name, func() bool { _, size := tableBytes(dir); return size < 4096 })
		metatest.Changes{}.Require(t, b)
		noError(t, b.Close())
	}
}

func TestBadgerMergesTheTablesOfManyShortRuns(t *testing.T) {
	dir, all := t.TempDir(), metatest.Changes{}
	for run := 0; ; run++ {
		b, rows := openBadger(t, dir), randomRows(fmt.Sprint("i", run), 10, 10)
		rows.Apply(t, b)
		if maps.Copy(all, rows); run == 8 {
			eventually(t, "merging", func() bool { count, _ := tableBytes(dir); return count < 4 })
			all.Require(t, b)
			noError(t, b.Close())
			return
		}
		noError(t, b.Close())
	}
}

func TestBadgerQueueDoesNotCrossItsDeletedHead(t *testing.T) {
	b, rows := openBadger(t, t.TempDir()), randomRows("o", 5000, 1)
	rows.Apply(t, b)
	delete(rows, "o0004999")
	deletionOf(rows).Apply(t, b)
	head := func() (first string) {
		noError(t, b.Scan("o", "p", func(key string, _ []byte) bool { first = key; return false }))
		return first
	}
	if allocs := testing.AllocsPerRun(3, func() { head() }); allocs > 500 {
		t.Errorf("a scan made %v allocations, one for each key it crossed", allocs)
	}
	metatest.Changes{"o0000007": {1}}.Apply(t, b)
	if got := head(); got != "o0000007" {
		t.Errorf("the head is %q", got)
	}
	noError(t, b.Close())
}
