package meta_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/disk/disktest"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

// journalled is a DB on a disk and a backend in memory.
type journalled struct {
	*meta.DB
	t       *testing.T
	dir     disk.Dir
	backend *metatest.Memory
}

func newJournalled(t *testing.T) *journalled {
	j := &journalled{t: t, dir: disktest.New().Root(), backend: new(metatest.Memory)}
	state, err := meta.Format(j.backend, header.New(32, time.Now()), cas.StoreID{1}, func(*meta.Tx) {})
	j.must(err)
	j.must(meta.WriteMark(j.dir, meta.Mark{Store: state.Store, Journal: state.Journal}))
	j.must(j.recover())
	return j
}

func (j *journalled) must(err error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatal(err)
	}
}

func (j *journalled) recover() error {
	state, err := meta.ReadState(j.backend)
	j.must(err)
	mark, err := meta.ReadMark(j.dir)
	j.must(err)
	if err := state.Admit(mark); err != nil {
		return err
	}
	salvage, err := cas.NewSalvage(j.dir, cas.Full)
	j.must(err)
	j.DB = meta.NewDB(j.backend, *state, cas.Full)
	return j.Recover(j.dir, *mark, salvage, func(int) bool { return false })
}

func nothing() error { return nil }

func (j *journalled) put(key, value string) {
	j.t.Helper()
	j.must(j.Update(func(tx *meta.Tx) error {
		tx.Put(key, &meta.Xattr{Value: []byte(value)})
		return nil
	}, nil))
}

func (j *journalled) checkpoint(meanwhile func()) {
	j.t.Helper()
	j.must(j.Checkpoint(func() error {
		meanwhile()
		return nil
	}, nothing))
}

func TestPackRecordsReachTheBackendOnlyOnceTheJournalKeepsThem(t *testing.T) {
	j := newJournalled(t)
	j.put("a1", "x")
	j.checkpoint(func() {
		j.put(meta.PackTotalsKey, "older")
		j.must(j.Flush(nothing))
		j.put(meta.PackTotalsKey, "newer")
	})
	mark, err := meta.ReadMark(j.dir)
	if j.must(err); mark.Flushed != 3 {
		t.Errorf("record 3 went ahead, but the journal is flushed up to %d", mark.Flushed)
	}
}

func (j *journalled) require(r meta.Reader, want map[string]string) {
	j.t.Helper()
	var keys []string
	j.must(meta.Each(r, meta.All('a'), func(key string, x *meta.Xattr) bool {
		var again meta.Xattr
		if j.must(meta.Require(r, key, &again)); string(x.Value) != want[key] || string(again.Value) != want[key] {
			j.t.Fatalf("%s scans as %q and reads as %q, not %q", key, x.Value, again.Value, want[key])
		}
		keys = append(keys, key)
		return true
	}))
	if !slices.Equal(keys, slices.Sorted(maps.Keys(want))) {
		j.t.Fatalf("the keys are %v, not those of %v", keys, want)
	}
}

func (j *journalled) requireNow(want map[string]string) {
	j.t.Helper()
	j.must(j.View(func(r meta.Reader) error {
		j.require(r, want)
		return nil
	}))
}

func TestOverlaysAndBackendReadAsOneMap(t *testing.T) {
	j, rng, want := newJournalled(t), rand.New(rand.NewPCG(1, 1)), map[string]string{}
	change := func() {
		for range rng.IntN(12) {
			key, value := fmt.Sprint("a", rng.IntN(20)), fmt.Sprint(rng.Int())
			j.must(j.Update(func(tx *meta.Tx) error {
				if _, there := want[key]; rng.IntN(2) == 0 {
					tx.Delete(key)
					delete(want, key)
				} else if want[key] = value; there {
					tx.Put(key, &meta.Xattr{Value: []byte(value)})
				} else {
					tx.Insert(key, &meta.Xattr{Value: []byte(value)})
				}
				return nil
			}, nil))
		}
		j.requireNow(want)
	}
	for round := range 200 {
		change()
		j.put("b", "so that a checkpoint is due")
		var view meta.Snapshot
		var then map[string]string
		j.checkpoint(func() {
			change()
			var err error
			view, err = j.Snapshot()
			j.must(err)
			then = maps.Clone(want)
		})
		change()
		j.require(view, then)
		view.Close()
		if round%5 == 0 {
			j.must(j.recover())
		}
	}
}

func (j *journalled) flipJournalByte(at int64) {
	f, err := j.dir.Open("0000000000000001.log", os.O_RDWR)
	j.must(err)
	_, err = f.WriteAt([]byte{0xee}, at)
	j.must(errors.Join(err, f.Close()))
}

func TestBadRecordIsATornTailOnlyPastTheFlushedMark(t *testing.T) {
	for _, flushed := range []bool{false, true} {
		j := newJournalled(t)
		j.put("a1", "kept")
		_, first := j.Backlog()
		j.put("a2", "torn")
		j.put("a3", "after the tear")
		if flushed {
			j.must(j.Flush(nothing))
		}
		j.flipJournalByte(first + 20)
		if err := j.recover(); flushed != errors.Is(err, codec.ErrCorrupt) {
			t.Fatalf("flushed %v: recovery gave %v", flushed, err)
		} else if !flushed {
			// A record of the same length must not bring the third back to life.
			j.put("a2", "anew")
			j.must(j.recover())
			j.requireNow(map[string]string{"a1": "kept", "a2": "anew"})
		}
	}
}

func TestBackendThatWentBackIsRefused(t *testing.T) {
	j := newJournalled(t)
	older := j.backend.Clone()
	j.put("a1", "x")
	j.checkpoint(func() {})
	if j.backend = older; !errors.Is(j.recover(), codec.ErrCorrupt) {
		t.Fatal("an older backend was taken")
	}
}

func TestValueUnderAnotherKeyIsDamage(t *testing.T) {
	j := newJournalled(t)
	j.put("a1", "x")
	j.checkpoint(func() {})
	stored, _ := j.backend.Get("a1")
	j.must(j.backend.Apply(maps.All(map[string][]byte{"a2": stored})))
	j.must(j.View(func(r meta.Reader) error {
		_, got := r.Get("a2")
		scanned := r.Scan("a", "b", func(string, []byte) bool { return true })
		if !errors.Is(got, codec.ErrCorrupt) || !errors.Is(scanned, codec.ErrCorrupt) {
			t.Fatalf("Get gave %v and Scan %v", got, scanned)
		}
		return nil
	}))
}
