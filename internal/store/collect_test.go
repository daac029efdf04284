package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

func (r *rig) collect() CollectReport {
	r.t.Helper()
	report, err := r.Collect(r.t.Context(), nil)
	r.must(err)
	return report
}

// firstBlock returns the key and the record of a file's first block.
func (r *rig) firstBlock(name string) (string, meta.Block) {
	r.t.Helper()
	p, err := r.planRead(r.stat(name).Ino, 0, 1)
	r.must(err)
	var b meta.Block
	key := meta.BlockKey(p.refs[0].ID, r.width)
	r.must(meta.Require(current{r.db}, key, &b))
	return key, b
}

// packOf publishes and returns the pack of a file's first block.
func (r *rig) packOf(name string) (p packInfo, path string) {
	r.t.Helper()
	r.must(r.publish())
	_, b := r.firstBlock(name)
	p, err := r.packInfo(b.Place.Pack)
	r.must(err)
	return p, r.packPath(p.record.Digest)
}

func (r *rig) packPath(id cas.Digest) string {
	r.needPackFiles()
	return filepath.Join(r.path, packsName, id.String()[:2], id.String())
}

func (r *rig) needPackFiles() {
	if r.opt.Config.Packs.URL != "" {
		r.t.Skip("the test needs the packs' files")
	}
}

// tamper changes a record behind the engine's back, or with a nil change deletes it.
func tamper[T any, R record[T]](r *rig, key string, change func(*T)) {
	r.t.Helper()
	r.must(r.db.Update(func(tx *meta.Tx) error {
		rec := new(T)
		if err := meta.Require(tx, key, R(rec)); err != nil {
			return err
		}
		if tx.Delete(key); change != nil {
			change(rec)
			tx.Put(key, R(rec))
		}
		return nil
	}, nil))
}

func (r *rig) flip(path string, at int64) {
	r.t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	r.must(err)
	b := make([]byte, 1)
	_, err = f.ReadAt(b, at)
	r.must(err)
	_, err = f.WriteAt([]byte{b[0] ^ 0x10}, at)
	r.must(errors.Join(err, f.Close()))
}

// filesBelow returns the size of each file in a directory of the store.
func (r *rig) filesBelow(dir string) (sizes map[string]int64, total int64) {
	r.t.Helper()
	if sizes = map[string]int64{}; dir == packsName {
		r.needPackFiles()
	}
	r.must(filepath.WalkDir(filepath.Join(r.path, dir), func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		info, err := e.Info()
		if err == nil {
			sizes[path], total = info.Size(), total+info.Size()
		}
		return err
	}))
	return sizes, total
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func TestDeletingEverythingLeavesAnEmptyStore(t *testing.T) {
	atBothWidths(t, func(t *testing.T, r *rig) {
		r.close()
		_, empty := r.filesBelow("")
		r.open()
		for i := range 3000 {
			r.write(fmt.Sprint(i), fmt.Appendf(random(byte(i), 2000), "%d", i))
		}
		r.write("big", random(1, 8<<20))
		r.collect()
		for i := range 3000 {
			r.remove(fmt.Sprint(i))
		}
		r.remove("big")
		if report := r.collect(); report.FreedBytes < 8<<20+3000*2000 || report.MovedBytes > 0 {
			t.Errorf("the collection reports %+v", report)
		}
		r.close()
		if _, used := r.filesBelow(""); used > empty+16<<10 {
			t.Errorf("the store takes %d bytes, and an empty one %d", used, empty)
		}
	}, manual)
}

func TestSparsePackIsRewrittenOnce(t *testing.T) {
	r := newRig(t, manual)
	for i := range byte(8) {
		r.write(fmt.Sprint(i), text(i, 1<<20))
	}
	r.must(r.publish())
	before := r.stats().StoredBytes
	for i := 0; i < 8; i += 2 {
		r.remove(fmt.Sprint(i))
	}
	report := r.collect()
	if after := r.stats(); report.RewrittenPacks != 1 || after.GarbageBytes > 0 || after.StoredBytes > before*51/100 {
		t.Errorf("%d bytes became %+v after %+v", before, after, report)
	}
	if again := r.collect(); again.RemovedPacks > 0 {
		t.Errorf("a second collection did %+v", again)
	}
	r.kill()
	r.open()
	for i := byte(1); i < 8; i += 2 {
		r.requireContent(fmt.Sprint(i), text(i, 1<<20))
	}
}

func TestTinyPacksAreMergedWithoutRewritingAllEachTime(t *testing.T) {
	const files, size = 200, 3000
	r := newRig(t, manual)
	for i := range byte(files) {
		r.write(fmt.Sprint(i), random(i, size))
		r.must(r.publish())
		r.collectInBackground()
		r.must(r.publish())
	}
	if packs, moved := r.stats().Packs, r.Activity().MovedBytes; packs > 3*tierSize || moved > 3*files*size {
		t.Errorf("%d packs are left after moving %d bytes", packs, moved)
	}
	if r.collect(); r.stats().Packs != 1 {
		t.Errorf("a thorough collection left %d packs", r.stats().Packs)
	}
}

func TestSpaceComesBackUnasked(t *testing.T) {
	r := newRig(t)
	r.write("a", random(1, 2<<20))
	r.must(r.publish())
	r.remove("a")
	r.await("the pack to go", func() bool { return r.stats().Packs == 0 })
}

func TestDeleteRacingAMatchLosesNothing(t *testing.T) {
	r := newRig(t, manual)
	data := random(1, 300<<10)
	r.write("old", data)
	r.must(r.publish())
	c := r.NewContent()
	_, err := c.Write(data)
	r.must(err)
	fill, err := c.ready(0) // matched, and not yet committed
	r.must(err)
	r.remove("old")
	r.collect()
	r.must(r.CreateBucket("b"))
	_, err = r.putObject("b", "new", PutOptions{}, fill)
	r.must(errors.Join(err, c.Close()))
	r.reopen()
	r.requireContent("b/new", data)
}

func TestPackOfAnUnfinishedWriteIsNotCollected(t *testing.T) {
	r := newRig(t, manual)
	data := random(1, 300<<10)
	c := r.NewContent()
	_, err := c.Write(data)
	r.must(err)
	fill, err := c.ready(0)
	r.must(err)
	r.collect()
	r.must(r.CreateBucket("b"))
	_, err = r.putObject("b", "new", PutOptions{}, fill)
	r.must(errors.Join(err, c.Close()))
	r.reopen()
	r.requireContent("b/new", data)
}

func TestOneWrongRecordNeverMakesTheCollectorDelete(t *testing.T) {
	for name, damage := range map[string]func(r *rig, block string, pack cas.PackNo){
		"count is zero": func(r *rig, block string, _ cas.PackNo) { tamper(r, block, func(b *meta.Block) { b.Refs = 0 }) },
		"block is lost": func(r *rig, block string, _ cas.PackNo) { tamper[meta.Block](r, block, nil) },
		"tally is zero": func(r *rig, _ string, no cas.PackNo) {
			tamper(r, packUseKey(no), func(u *meta.PackUse) { u.Live = 0 })
		},
		"record is lost": func(r *rig, _ string, no cas.PackNo) { tamper[cas.Pack](r, meta.Key(meta.KindPack, no), nil) },
		"tally is lost":  func(r *rig, _ string, no cas.PackNo) { tamper[meta.PackUse](r, packUseKey(no), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, manual)
			data := random(1, 1<<20)
			r.write("keep", data)
			r.write("drop", random(2, 1<<20))
			p, path := r.packOf("keep")
			block, _ := r.firstBlock("keep")
			r.remove("drop")
			r.must(r.reap(t.Context()))
			damage(r, block, p.no)
			r.collect()
			if _, err := os.Stat(path); err != nil {
				t.Fatal(err)
			}
			r.damaged = true
			r.requireRepair()
			r.requireContent("keep", data)
		})
	}
}

func TestOnlyAThoroughCollectionRemovesStrays(t *testing.T) {
	r := newRig(t, manual)
	r.write("a", random(1, 1<<20))
	_, path := r.packOf("a")
	stray, err := os.ReadFile(path)
	r.must(err)
	r.remove("a")
	r.collect()
	r.must(r.shelf.Put(stray, cas.DigestOf(stray)))
	r.collectInBackground()
	_, err = os.Stat(path)
	r.must(err)
	r.collect()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the stray: %v", err)
	}
}

func TestUpkeepRunsBesideWritersAndReaders(t *testing.T) {
	r := newRig(t)
	content := func(i int) []byte { return slices.Concat(text(byte(i%7), 150<<10), random(byte(i%5), 150<<10)) }
	r.must(r.CreateBucket("b"))
	var users sync.WaitGroup
	for user := range 3 {
		users.Go(func() {
			for i := range 60 {
				key, c := fmt.Sprint(user, "-", i%2), r.NewContent()
				_, err := c.Write(content(i + user))
				if err == nil {
					_, err = r.Put("b", key, c, PutOptions{})
				}
				got, readErr := r.read("b/" + key)
				if err = errors.Join(err, readErr, c.Close()); err != nil || !slices.Equal(got, content(i+user)) {
					t.Errorf("%s is wrong in round %d: %v", key, i, err)
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
	done := make(chan struct{})
	go func() { users.Wait(); close(done) }()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		tamper(r, meta.TotalsKey, func(t *meta.Totals) { t.Blocks++ })
		_, err := r.Repair(t.Context(), nil)
		r.must(err)
		report := r.collect()
		if checked := r.check(); !report.Clean() || !checked.Clean() {
			t.Errorf("%q, %q", report.Kept, checked.Problems)
		}
	}
}

func TestCollectorFreesSpaceOnADiskTooFullForACheckpoint(t *testing.T) {
	m := newMachine()
	s, err := m.open()
	r := &rig{t: t, Store: s}
	r.must(err)
	defer r.close()
	r.write("dead", random(1, 2<<20))
	r.must(r.publish())
	r.write("kept", random(2, 1<<20))
	r.write("thinned", random(3, 1<<20))
	r.must(errors.Join(r.publish(), r.checkpoint()))
	for i, free := range []int64{0, 12 << 20} {
		m.disk.SetCapacity(m.disk.Used() + free)
		r.remove([]string{"dead", "thinned"}[i])
		r.must(r.reap(t.Context()))
		r.collectInBackground()
		if r.must(r.publish()); r.stats().GarbageBytes > 0 || r.Activity().CollectedPacks != uint64(i+1) {
			t.Errorf("with %d bytes free, the store is left with %+v", free, r.stats())
		}
	}
	r.requireContent("kept", random(2, 1<<20))
}

func TestBlocksThatAreBeingMovedOutliveTheJournal(t *testing.T) {
	r := newRig(t, manual)
	r.needPackFiles()
	r.write("old", random(1, 1<<20))
	r.write("deleted", random(2, 2<<20))
	r.collect()
	r.remove("deleted")
	r.must(r.reap(t.Context()))
	r.must((&collection{Store: r.Store, ctx: t.Context(), effort: eager}).run())
	if r.Activity().MovedBytes == 0 {
		t.Fatal("nothing was moved")
	}
	r.kill()
	r.lose(journalName)
	r.repair()
	r.requireContent("old", random(1, 1<<20))
}
