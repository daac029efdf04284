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

	"github.com/dgraph-io/badger/v4"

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

// The levels fill under load, and Badger itself must read what the merges made.
func TestBadgerReadsWhatWasMerged(t *testing.T) {
	dir, model, rng := t.TempDir(), metatest.Changes{}, rand.New(rand.NewPCG(3, 4))
	b, noise := openBadger(t, dir), randomRows("n", 1, 1<<20)["n0000000"]
	var before metatest.Changes
	var snapshot meta.Snapshot
	for round := range 44 {
		batch := metatest.Changes{}
		for i := range 500 {
			batch[fmt.Sprint("i", rng.IntN(12000))] = noise[rng.IntN(1<<19):][:12<<10]
			if i%5 == 0 {
				batch[fmt.Sprint("i", rng.IntN(12000))] = nil
			}
		}
		batch.Apply(t, b)
		maps.Copy(model, batch)
		maps.DeleteFunc(model, func(_ string, value []byte) bool { return value == nil })
		if round == 10 {
			var err error
			snapshot, err = b.Snapshot()
			noError(t, err)
			before = maps.Clone(model)
		}
	}
	model.Require(t, b)
	noError(t, b.Close())
	requireInBadger(t, dir, model)
	b = openBadger(t, dir)
	noError(t, b.Compact(t.Context()))
	model.Require(t, b)
	before.Require(t, snapshot)
	snapshot.Close()
	noError(t, b.Close())
	requireInBadger(t, dir, model)
}

func requireInBadger(t *testing.T, dir string, model metatest.Changes) {
	db, err := badger.OpenManaged(badger.DefaultOptions(dir).WithReadOnly(true).WithLogger(nil))
	noError(t, err)
	defer func() { noError(t, db.Close()) }()
	txn := db.NewTransactionAt(db.MaxVersion(), false)
	for i := range 12000 {
		key := fmt.Sprint("i", i)
		var value []byte
		item, err := txn.Get([]byte(key))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		if !bytes.Equal(value, model[key]) {
			t.Fatalf("Badger reads %q as %.20x, %v", key, value, err)
		}
	}
}

func TestBadgerQueueDoesNotCrossItsDeletedHead(t *testing.T) {
	b, rows := openBadger(t, t.TempDir()), randomRows("o", 5000, 1)
	rows.Apply(t, b)
	noError(t, b.Compact(t.Context()))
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
