package meta_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

const newerTable = "000002.sst"

// twoTables returns a database whose newer table replaces or deletes most of the older.
func twoTables(t *testing.T) (files map[string][]byte, rows metatest.Changes) {
	dir, rows, newer := t.TempDir(), randomRows("i", 300, 20), randomRows("i", 300, 60)
	for i := 0; i < 300; i += 10 {
		newer[fmt.Sprintf("i%07d", i)] = nil
		delete(newer, fmt.Sprintf("i%07d", i+1))
	}
	for _, batch := range []metatest.Changes{rows, newer} {
		b := openBadger(t, dir)
		batch.Apply(t, b)
		noError(t, b.Close())
	}
	maps.Copy(rows, newer)
	return filesIn(t, dir), rows
}

// requireRightOrCorrupt reads rows before and after a compaction, and closes b.
func requireRightOrCorrupt(t *testing.T, b meta.Backend, rows metatest.Changes, mayLose int) {
	defer func() { noError(t, b.Close()) }()
	for range 2 {
		lost, unseen := 0, maps.Clone(rows)
		for key, want := range rows {
			if got, err := b.Get(key); errors.Is(err, codec.ErrCorrupt) {
				lost++
			} else if err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%q is %x, %v", key, got, err)
			}
		}
		for from := "i"; from < "j"; {
			err := b.Scan(from, "j", func(key string, value []byte) bool {
				if !bytes.Equal(value, unseen[key]) {
					t.Fatalf("a scan gave %q the value %x", key, value)
				}
				delete(unseen, key)
				return true
			})
			gap, ok := errors.AsType[*meta.GapError](err)
			if !ok {
				noError(t, err)
				break
			}
			maps.DeleteFunc(unseen, func(key string, _ []byte) bool { return gap.Keys.From <= key && key < gap.Keys.To })
			from = gap.Keys.To
		}
		if maps.DeleteFunc(unseen, func(_ string, value []byte) bool { return value == nil }); len(unseen) > 0 || lost > mayLose {
			t.Fatalf("a scan passed over %d keys, and %d are lost", len(unseen), lost)
		}
		for _, err := range []error{b.Verify(t.Context()), b.Compact(t.Context())} {
			if !errors.Is(err, codec.ErrCorrupt) && (err != nil || lost > 0) {
				t.Fatalf("with %d keys lost: %v", lost, err)
			}
		}
	}
}

func TestBadgerDamageNeverReadsAsOtherData(t *testing.T) {
	healthy, rows := twoTables(t)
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
			t.Run(fmt.Sprint(name, "/", i), func(t *testing.T) {
				dir := dirOf(t, files)
				b, err := meta.OpenBadger(dir, meta.BadgerOptions{})
				if err == nil {
					requireRightOrCorrupt(t, b, rows, len(rows)/2)
				} else if !errors.Is(err, codec.ErrCorrupt) || !maps.EqualFunc(files, filesIn(t, dir), bytes.Equal) {
					t.Fatalf("refused with %v, or changed files", err)
				}
			})
		}
	}
}

func overwrite(t *testing.T, path string, at int, data []byte) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	noError(t, err)
	_, err = f.WriteAt(data, int64(at))
	noError(t, errors.Join(err, f.Close()))
}

// The last kilobyte of the table is its filter and its index.
func TestBadgerRotRightAfterAReadNeverReadsAsOtherData(t *testing.T) {
	files, rows := twoTables(t)
	size := len(files[newerTable])
	for back := 8; back <= size; back += 9 + back/1000*1500 {
		t.Run(fmt.Sprint(back), func(t *testing.T) {
			dir := dirOf(t, files)
			b := openBadger(t, dir)
			noError(t, b.Verify(t.Context()))
			_, err := b.Get("i0000002")
			noError(t, err)
			overwrite(t, filepath.Join(dir, newerTable), size-back, bytes.Repeat([]byte{byte(back%2) * 0xff}, 4))
			requireRightOrCorrupt(t, b, rows, len(rows))
		})
	}
}

func TestBadgerTableCutWhileOpenIsDamage(t *testing.T) {
	files, rows := twoTables(t)
	dir := dirOf(t, files)
	b := openBadger(t, dir)
	noError(t, os.Truncate(filepath.Join(dir, newerTable), 0))
	requireRightOrCorrupt(t, b, rows, len(rows))
}

func TestBadgerFailedMergeDropsNothing(t *testing.T) {
	files, rows := twoTables(t)
	maps.DeleteFunc(rows, func(_ string, value []byte) bool { return value == nil })
	for name, hinder := range map[string]func(dir string) (mend func()){
		"a block cannot be read": func(dir string) func() {
			path := filepath.Join(dir, newerTable)
			overwrite(t, path, 9000, []byte("rot!"))
			return func() { overwrite(t, path, 0, files[newerTable]) }
		},
		"a table cannot be made": func(dir string) func() {
			noError(t, os.MkdirAll(filepath.Join(dir, "0.draft", "in the way"), 0o700))
			return func() { noError(t, os.RemoveAll(filepath.Join(dir, "0.draft"))) }
		},
	} {
		dir := dirOf(t, files)
		b := openBadger(t, dir)
		noError(t, b.Verify(t.Context()))
		mend := hinder(dir)
		if b.Compact(t.Context()) == nil {
			t.Errorf("compacted though %s", name)
		}
		mend()
		noError(t, b.Compact(t.Context()))
		rows.Require(t, b)
		noError(t, b.Close())
	}
}

// A kill can leave two logs, of which the second shows how far the database had come.
func TestBadgerDoesNotPassOverADamagedLog(t *testing.T) {
	dir := t.TempDir()
	b := openBadger(t, dir)
	metatest.Changes{"a": {1}}.Apply(t, b)
	metatest.Changes{"b": []byte("to be damaged")}.Apply(t, b)
	killed := filesIn(t, dir)
	noError(t, b.Close())
	b = openBadger(t, dir)
	metatest.Changes{"c": {1}}.Apply(t, b)
	killed["00002.mem"] = filesIn(t, dir)["00001.mem"]
	noError(t, b.Close())

	b = openBadger(t, dirOf(t, killed))
	metatest.Changes{"a": {1}, "b": []byte("to be damaged"), "c": {1}}.Require(t, b)
	noError(t, b.Close())
	killed["00001.mem"][bytes.Index(killed["00001.mem"], []byte("damaged"))]++
	dir = dirOf(t, killed)
	for range 2 {
		if _, err := meta.OpenBadger(dir, meta.BadgerOptions{}); !errors.Is(err, codec.ErrCorrupt) {
			t.Fatalf("opened with %v", err)
		}
	}
}

func TestBadgerFailsWritesWhenItCannotMakeATable(t *testing.T) {
	dir, rows := t.TempDir(), randomRows("i", 60, 100<<10)
	b := openBadger(t, dir)
	for id := range 100 {
		noError(t, os.Mkdir(filepath.Join(dir, fmt.Sprintf("%06d.sst", id)), 0o700))
	}
	for tries := 0; b.Apply(maps.All(rows)) == nil; tries++ {
		if tries == 10 {
			t.Fatal("writes go on")
		}
	}
	rows.Require(t, b)
	noError(t, b.Close())
}
