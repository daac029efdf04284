package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/disk/disktest"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

func (r *rig) checkClosed() CheckReport {
	r.t.Helper()
	report, err := Check(r.t.Context(), r.path, r.opt, nil)
	r.must(err)
	return report
}

func (r *rig) lose(name string) { r.must(os.RemoveAll(filepath.Join(r.path, name))) }

// twin returns a rig, not open, on a copy of a store that is not open.
func (r *rig) twin(t *testing.T) *rig {
	twin := &rig{t: t, path: filepath.Join(t.TempDir(), "store"), opt: r.opt, damaged: true}
	twin.must(os.CopyFS(twin.path, os.DirFS(r.path)))
	t.Cleanup(twin.close)
	return twin
}

// requireRightOrError opens the store if it will, reads, collects, and reads again. It
// returns the files that were right, which the collection must not make fewer.
func (r *rig) requireRightOrError(files map[string][]byte) (right []string) {
	r.t.Helper()
	s, err := Open(r.path, r.opt)
	if IsDamage(r.path, err) {
		return nil
	}
	r.must(err)
	r.Store = s
	for name, want := range files {
		if got, err := r.read(name); err == nil && bytes.Equal(got, want) {
			right = append(right, name)
		} else if Errno(err) != syscall.EIO {
			r.t.Fatalf("%s reads as %d bytes and %v", name, len(got), err)
		}
	}
	_, _ = r.Collect(r.t.Context(), nil) // which may refuse
	r.kill()
	if r.Store, err = Open(r.path, r.opt); len(right) == 0 && err != nil {
		return nil
	}
	r.must(err)
	for _, name := range right {
		r.requireContent(name, files[name])
	}
	r.kill()
	return right
}

var damages = map[string]func(r *rig, path string, size int64){
	"flip":     func(r *rig, path string, size int64) { r.flip(path, size/2) },
	"truncate": func(r *rig, path string, size int64) { r.must(os.Truncate(path, size/2)) },
	"delete":   func(r *rig, path string, _ int64) { r.must(os.Remove(path)) },
}

func TestDamageToAnyFileIsNoticedAndRepaired(t *testing.T) {
	origin := newRig(t, manual)
	origin.writeSample()
	origin.collect()
	_, data := origin.packOf("d/e/big")
	origin.close()
	origin.lose(reserveName) // which holds nothing
	files, _ := origin.filesBelow("")
	for _, path := range slices.Sorted(maps.Keys(files)) {
		for how, damage := range damages {
			name := strings.TrimPrefix(path, origin.path+"/")
			t.Run(how+" "+name[:min(len(name), 16)], func(t *testing.T) {
				r := origin.twin(t)
				damage(r, filepath.Join(r.path, name), files[path])
				if r.checkClosed().Clean() {
					t.Fatal("the check found nothing")
				}
				right := r.requireRightOrError(sampleFiles)
				report := r.repair()
				for name, want := range sampleFiles {
					if path == data && slices.Contains(report.After.DamagedFiles, "/"+name) && !slices.Contains(right, name) {
						r.requireEIO(name)
						r.write(name+".again", want)
					}
					r.requireContent(name, want)
				}
				r.collect()
				r.damaged = false
			})
		}
	}
}

func TestEitherHeaderIsRestoredFromTheOther(t *testing.T) {
	r := newRig(t, manual)
	r.writeSample()
	want := r.Header()
	for _, inside := range [][]byte{nil, []byte("QSST"), header.New(16, want.Created).Bytes()} {
		r.must(r.db.Backend().Apply(maps.All(map[string][]byte{header.Key: inside})))
		r.requireDamaged()
		if report := r.requireRepair(); r.Header() != want || !report.WentBackTo.IsZero() {
			t.Fatalf("the header is %v after %+v", r.Header(), report)
		}
	}
	r.flip(filepath.Join(r.path, header.FileName), 9)
	r.requireDamaged()
	if r.requireRepair(); r.Header() != want {
		t.Fatalf("the header is %v", r.Header())
	}
	r.requireSample()
}

func TestLostDatabaseGoesBackToTheCopy(t *testing.T) {
	r := newRig(t, manual)
	r.writeSample()
	r.write("collected", random(8, 1<<20))
	r.collect()
	copied := r.stats().LastMetadataCopy
	r.remove("collected")
	r.must(r.reap(t.Context()))
	c := &collection{Store: r.Store, ctx: t.Context(), effort: thorough}
	r.must(c.run()) // which moves the sample to a newer pack
	r.write("newer", random(9, 1<<20))
	newer := r.stat("newer").Ino
	newerPack, _ := r.packOf("newer")
	r.kill()
	r.lose(dbName)

	report := r.repair()
	if !report.WentBackTo.Equal(copied) || !slices.Equal(report.After.DamagedFiles, []string{"/collected"}) || len(report.Losses) != 1 {
		t.Fatalf("the repair says %+v", report)
	}
	if slices.ContainsFunc(report.Repairs, func(did string) bool {
		return strings.Contains(did, r.width.Sum(sampleFiles["d/small"]).String()+" has")
	}) {
		t.Errorf("counting was left to the audit: %q", report.Repairs)
	}
	r.collect()
	r.requireSample()
	if value, err := r.Xattr(r.stat("tiny").Ino, "user.a"); string(value) != "b" {
		t.Errorf("the attribute is %q (%v)", value, err)
	}
	r.requireContent(fmt.Sprint("lost+found/pack-", newerPack.no), random(9, 1<<20))
	r.requireEIO("collected")
	r.write("again", random(8, 1<<20))
	if p, _ := r.packOf("again"); r.stat("again").Ino <= newer+2 || p.no <= newerPack.no {
		t.Error("a number was used twice")
	}
	r.requireContent("collected", random(8, 1<<20))
	r.collect()
	r.damaged = false
}

func TestWithNoCopyTheContentIsStillKept(t *testing.T) {
	r := newRig(t, manual)
	r.write("a", random(1, 1<<20))
	r.must(r.publish())
	r.kill()
	r.lose(dbName)
	r.requireRepair()
	r.requireContent("lost+found/pack-1", random(1, 1<<20))
}

func TestDamagedTableCostsOnlyTheRecordsInIt(t *testing.T) {
	r := newRig(t, manual)
	content := func(i int) []byte { return random(byte(i), 300) }
	for i := range 2000 {
		r.write(fmt.Sprint(i), content(i))
	}
	r.collect()
	r.write("newer", random(1, 1<<20))
	r.must(errors.Join(r.publish(), r.checkpoint()))
	r.kill()
	tables, _ := r.filesBelow(dbName)
	maps.DeleteFunc(tables, func(path string, size int64) bool { return filepath.Ext(path) != ".sst" || size < 100<<10 })
	for path, size := range tables {
		r.flip(path, size/2)
	}
	r.open()
	if _, err := r.Repair(t.Context(), nil); !errors.Is(err, ErrNeedsUnmount) || len(r.check().DamagedFiles) == 0 {
		t.Fatalf("a live repair gives %v, and the check %+v", err, r.check())
	}
	if report := r.requireRepair(); report.WentBackTo.IsZero() {
		t.Errorf("the repair says %+v", report)
	}
	r.requireContent("newer", random(1, 1<<20))
	for i := range 2000 {
		r.requireContent(fmt.Sprint(i), content(i))
	}
}

func TestRecordsNewerThanADamagedTableAreKept(t *testing.T) {
	r := newRig(t, manual)
	for i := range 2000 {
		r.write(fmt.Sprint(i), random(byte(i), 300))
	}
	r.collect()
	for i := range 2000 {
		if i%2 == 0 {
			_, err := r.SetAttr(r.stat(fmt.Sprint(i)).Ino, AttrChange{Size: new(uint64(1))})
			r.must(err)
		}
	}
	tables, _ := r.filesBelow(dbName)
	r.must(r.checkpoint())
	r.kill()
	for path, size := range tables {
		if filepath.Ext(path) == ".sst" {
			r.flip(path, size/2)
		}
	}
	r.requireRepair()
	for i := range 2000 {
		r.requireContent(fmt.Sprint(i), random(byte(i), 300)[:1+i%2*299])
	}
}

func TestDamagedJournalKeepsWhatCanBeReplayed(t *testing.T) {
	r := newRig(t, manual)
	r.write("early", text(1, 5000))
	r.write("late", random(2, 100<<10))
	r.must(r.Sync())
	r.write("last", text(3, 50<<10)) // which rides in its record
	r.must(r.Sync())
	_, size := r.db.Backlog()
	r.kill()
	logs, err := filepath.Glob(filepath.Join(r.path, journalName, "*.log"))
	r.must(err)
	r.flip(logs[0], size-25<<10)
	if r.checkClosed().Clean() {
		t.Fatal("the check found nothing")
	}
	if report := r.requireRepair(); len(report.Losses) == 0 || !strings.Contains(report.Losses[0], "journal.damaged-") {
		t.Errorf("the repair says %+v", report)
	}
	r.requireContent("early", text(1, 5000))
	r.requireContent("late", random(2, 100<<10))
}

func TestCheckOfWhatIsNoStoreIsAnError(t *testing.T) {
	dir, opt := t.TempDir(), Options{Config: config.Default().Store}
	if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, checkErr := Check(t.Context(), dir, opt, nil)
	_, repairErr := Repair(t.Context(), dir, opt, nil)
	if names, _ := os.ReadDir(dir); !errors.Is(checkErr, header.ErrNoHeader) || !errors.Is(repairErr, header.ErrNoHeader) || len(names) != 1 {
		t.Errorf("%v; %v; the directory has %v", checkErr, repairErr, names)
	}
}

func TestRepairCanBeCutShortAtEachDiskCall(t *testing.T) {
	opt := Options{Config: config.Default().Store}
	repair := func(m *machine) (RepairReport, error) {
		with := configured
		with.metadata = func(_ *Store, create bool) (meta.Backend, error) {
			if create {
				*m = machine{m.disk, &metatest.Memory{Step: 16, Hook: m.backend.Hook}}
			}
			return m.backend, nil
		}
		return repairOn(context.Background(), m.disk.Root(), with, opt, nil)
	}
	m := newMachine()
	s, err := m.open()
	r := &rig{t: t, Store: s}
	r.must(err)
	r.write("old", text(1, 50<<10))
	r.collect()
	r.write("newer", text(2, 5<<10))
	r.must(r.publish())
	r.kill()
	m.disk.SyncAll()
	m.backend = &metatest.Memory{}

	var cuts []machine
	rng := rand.New(rand.NewPCG(1, 2))
	m.onEachCall(func(op disktest.Op) error {
		if changes(op) {
			cuts = append(cuts, m.kill(), m.powerCut(rng))
		}
		return nil
	})
	_, err = repair(&m)
	r.must(err)
	for i, m := range cuts {
		if s, err := m.open(); err == nil { // as its owner might try first
			_, err = s.Collect(t.Context(), nil)
			r.must(errors.Join(err, s.Close()))
		}
		if report, err := repair(&m); err != nil || !report.Clean() {
			t.Fatalf("after cut %d of %d: %v, %+v", i, len(cuts), err, report)
		}
		r.Store, err = m.open()
		r.must(err)
		r.requireContent("old", text(1, 50<<10))
		r.requireContent("lost+found/pack-2", text(2, 5<<10))
		if _, err := m.disk.Root().Stat(repairName); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("the notes: %v", err)
		}
		r.close()
	}
}
