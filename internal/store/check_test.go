package store

import (
	"bytes"
	"crypto/md5"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

func (r *rig) check() CheckReport {
	r.t.Helper()
	report, err := r.Check(r.t.Context(), nil)
	r.must(err)
	return report
}

func (r *rig) requireDamaged(paths ...string) {
	r.t.Helper()
	if report := r.check(); report.Clean() || !slices.Equal(report.DamagedFiles, paths) {
		r.t.Fatalf("want %q damaged, but the check says %+v", paths, report)
	}
}

func (r *rig) requireEIO(name string) {
	r.t.Helper()
	if _, err := r.read(name); Errno(err) != syscall.EIO {
		r.t.Fatalf("reading %s: %v", name, err)
	}
}

func TestAuditFindsExactlyTheKeysThatDoNotBalance(t *testing.T) {
	for _, wrong := range []map[int]int64{{}, {7: 1, 8: -1, 99_999: 1 << 40}} {
		got, walks := map[int]int64{}, 0
		err := audit(func(add func(int, int64)) error {
			walks++
			for key := range 100_000 {
				add(key, 3)
				add(key, wrong[key]-3)
			}
			return nil
		}, func(key int, sum int64) error {
			got[key] = sum
			return nil
		})
		if err != nil || !maps.Equal(got, wrong) || walks != 1+min(len(wrong), 1) {
			t.Errorf("found %v in %d walks (%v), want %v", got, walks, err, wrong)
		}
	}
}

func TestCheckNoticesAFlippedByteAnywhereInAnyPack(t *testing.T) {
	r := newRig(t, manual, func(o *Options) { o.Config.InlineMetadataSize = 0 })
	r.write("a", text(1, 200))
	r.collect()
	r.write("dead", text(2, 50))
	r.must(r.publish())
	r.remove("dead")
	r.must(r.reap(t.Context()))
	packs, _ := r.filesBelow(packsName)
	for path, size := range packs {
		for at := range size {
			r.flip(path, at)
			c := r.newChecker(t.Context())
			r.must(c.onSnapshot(func() error { return c.together([]stage{(*checker).packs, (*checker).spares}) }))
			if c.report.Clean() {
				t.Fatalf("byte %d of %d in %s went unnoticed", at, size, path)
			}
			r.flip(path, at)
		}
	}
	if r.check(); r.stats().DamagedPacks > 0 {
		t.Error("a pack that is good again is still marked")
	}
}

func TestCheckNamesEveryPathOfOnlyTheDamagedFiles(t *testing.T) {
	atBothWidths(t, func(t *testing.T, r *rig) {
		r.damaged = true
		dir := r.mkdir("d")
		r.write("d/a", random(1, 2<<20))
		r.write("twin", random(1, 2<<20))
		r.write("b", random(2, 2<<20))
		_, err := r.Link(r.stat("d/a").Ino, dir, "link")
		r.must(err)
		r.requireContent("d/a", random(1, 2<<20)) // the cache must not hide the damage
		_, path := r.packOf("d/a")
		r.flip(path, 1<<20)
		r.requireDamaged("/d/a", "/d/link", "/twin")
		r.must(os.Remove(path))
		r.requireDamaged("/b", "/d/a", "/d/link", "/twin")
		if n := r.stats().DamagedPacks; n != 1 {
			t.Errorf("%d packs count as damaged", n)
		}
	}, manual)
}

func TestCheckVerifiesMD5(t *testing.T) {
	r := newRig(t, manual)
	r.must(r.CreateBucket("b"))
	for key, data := range map[string][]byte{"inline": text(1, 10), "long": text(2, 3<<20)} {
		c, sum := r.NewContent(), cas.ContentHash(md5.Sum(data))
		_, err := c.Write(data)
		r.must(err)
		attr, err := r.Put("b", key, c, PutOptions{MD5: &sum})
		r.must(errors.Join(err, c.Close()))
		flip := func(o *meta.Object) { o.MD5[0] ^= 1 }
		tamper(r, objectKey(attr.Ino), flip)
		r.requireDamaged("/b/" + key)
		tamper(r, objectKey(attr.Ino), flip)
	}
}

func TestVerifyOnReadCatchesAFlippedByte(t *testing.T) {
	atBothWidths(t, func(t *testing.T, r *rig) {
		r.damaged = true
		data := random(1, 1<<20)
		r.write("a", data)
		key, _ := r.firstBlock("a")
		_, path := r.packOf("a")
		r.flip(path, 1000)
		r.reopen()
		_, err := r.read("a")
		if damage, ok := errors.AsType[*cas.DamageError](err); !ok || !errors.Is(err, codec.ErrCorrupt) || damage.ID != meta.KeyBlock(key) {
			t.Errorf("with verification: %v", err)
		}
		r.opt.Config.VerifyOnRead = false
		r.reopen()
		got, err := r.read("a")
		stored, readErr := os.ReadFile(path)
		if r.must(errors.Join(err, readErr)); bytes.Equal(got, data) || !bytes.Contains(stored, got[:2000]) {
			t.Error("without verification, the stored bytes were not served as they are")
		}
		r.collect() // which verifies what it moves all the same
		r.requireDamaged("/a")
	}, manual)
}

func TestLostBlockAttractsNoMatchAndIsHealed(t *testing.T) {
	for name, damage := range map[string]func(r *rig, path string, size int64){
		"flipped":   func(r *rig, path string, _ int64) { r.flip(path, 1000) },
		"bad table": func(r *rig, path string, size int64) { r.flip(path, 1000); r.flip(path, size-20) },
		"truncated": func(r *rig, path string, _ int64) { r.must(os.Truncate(path, 1000)) },
		"deleted":   func(r *rig, path string, _ int64) { r.must(os.Remove(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, manual)
			data := random(1, 1<<20)
			r.write("old", data)
			p, path := r.packOf("old")
			r.close()
			damage(r, path, int64(p.record.Size))
			r.open()
			r.requireEIO("old")
			if report := r.collect(); report.Clean() || r.stats().DamagedPacks != 1 {
				t.Errorf("the collection says %+v, and the store %+v", report, r.stats())
			}
			r.requireDamaged("/old")
			r.write("new", data)
			if r.collect(); r.stats().DamagedPacks != 0 {
				t.Error("the damage has not cleared")
			}
			r.reopen()
			r.requireContent("old", data)
			r.requireContent("new", data)
		})
	}
}
