package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/qssfs/qssfs/meta"
)

// repair closes the store if it is open, repairs it and opens it.
func (r *rig) repair() RepairReport {
	r.t.Helper()
	r.damaged = true
	r.close()
	report, err := Repair(r.t.Context(), r.path, r.opt, nil)
	r.must(err)
	r.open()
	r.damaged = !report.Clean()
	return report
}

func (r *rig) requireRepair() RepairReport {
	r.t.Helper()
	report := r.repair()
	if !report.Clean() || report.RepairCount == 0 {
		r.t.Fatalf("the repair says %+v", report)
	}
	return report
}

var sampleFiles = map[string][]byte{"d/e/big": random(1, 2<<20), "d/small": text(2, 5000), "tiny": text(3, 10)}

func (r *rig) writeSample() {
	r.t.Helper()
	r.mkdir("d")
	r.mkdir("d/e")
	for _, name := range []string{"d/e/big", "d/small", "tiny"} {
		r.write(name, sampleFiles[name])
	}
	r.must(r.SetXattr(r.stat("tiny").Ino, "user.a", []byte("b"), 0))
	r.must(r.publish())
}

func (r *rig) requireSample() {
	r.t.Helper()
	for name, data := range sampleFiles {
		r.requireContent(name, data)
	}
}

func (r *rig) tamperInode(name string, change func(*meta.Object)) {
	tamper(r, objectKey(r.stat(name).Ino), change)
}

func (r *rig) pieceOf(name string) string {
	var obj meta.Object
	r.must(meta.Require(current{r.db}, objectKey(r.stat(name).Ino), &obj))
	return meta.Key(meta.KindPiece, obj.Tree.Extents[0].Piece)
}

func (r *rig) entryOf(name string) (byName, byPosition string) {
	dir, base := r.parent(name)
	e, _, err := findEntry(current{r.db}, dir, base)
	r.must(err)
	return entryKey(dir, base), listingKey(dir, e.Position)
}

func TestCheckFindsAndLiveRepairMendsEachWrongRecord(t *testing.T) {
	inode := func(name string, change func(*meta.Object)) func(*rig) {
		return func(r *rig) { r.tamperInode(name, change) }
	}
	block := func(change func(*meta.Block)) func(*rig) {
		return func(r *rig) { key, _ := r.firstBlock("d/e/big"); tamper(r, key, change) }
	}
	for name, damage := range map[string]func(*rig){
		"links":       inode("tiny", func(o *meta.Object) { o.Nlink = 2 }),
		"no links":    inode("d/small", func(o *meta.Object) { o.Nlink = 0 }),
		"xattrs":      inode("tiny", func(o *meta.Object) { o.XattrBytes = 0 }),
		"realm":       inode("tiny", func(o *meta.Object) { o.Realm = snapshotsIno }),
		"entries":     inode("d", func(o *meta.Object) { o.Size = 0 }),
		"subdirs":     inode("d", func(o *meta.Object) { o.Subdirs = 5 }),
		"serial":      inode("d", func(o *meta.Object) { o.Serial = firstPosition }),
		"parent":      inode("d/e", func(o *meta.Object) { o.Parent = Root }),
		"lost dir":    inode("d", nil),
		"lost root":   inode("/", nil),
		"block count": block(func(b *meta.Block) { b.Refs++ }),
		"block place": block(func(b *meta.Block) { b.Place.Offset++ }),
		"lost block":  block(nil),
		"piece count": func(r *rig) { tamper(r, r.pieceOf("d/e/big"), func(p *meta.Piece) { p.Refs = 0 }) },
		"tally":       func(r *rig) { tamper(r, packUseKey(1), func(u *meta.PackUse) { u.Live++ }) },
		"totals":      func(r *rig) { tamper(r, meta.TotalsKey, func(t *meta.Totals) { t.Files, t.Blocks = 9, 0 }) },
		"next inode":  func(r *rig) { tamper(r, meta.TotalsKey, func(t *meta.Totals) { t.NextIno-- }) },
		"pack totals": func(r *rig) { tamper(r, meta.PackTotalsKey, func(t *meta.PackTotals) { t.Stored++ }) },
		"realm total": func(r *rig) {
			tamper(r, meta.Key(meta.KindBucket, snapshotsIno), func(b *meta.Bucket) { b.Files++ })
		},
		"lost entry":   func(r *rig) { key, _ := r.entryOf("d/small"); tamper[meta.Entry](r, key, nil) },
		"lost listing": func(r *rig) { _, key := r.entryOf("d/small"); tamper[meta.Listing](r, key, nil) },
		"wrong listing": func(r *rig) {
			_, key := r.entryOf("d/small")
			tamper(r, key, func(l *meta.Listing) { l.Ino-- })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, manual)
			r.writeSample()
			want := r.stats()
			damage(r)
			if r.check().Clean() {
				t.Fatal("the check found nothing")
			}
			report, err := r.Repair(t.Context(), nil)
			if r.must(err); !report.Clean() || report.RepairCount == 0 || len(report.Losses) > 0 {
				t.Fatalf("the repair says %+v", report)
			}
			r.requireSample()
			got := r.stats()
			if got.LastMetadataCopy = want.LastMetadataCopy; got != want {
				t.Errorf("the totals are %+v, and were %+v", got, want)
			}
		})
	}
}

func TestRepairPutsWhatIsUnreachableInLostAndFound(t *testing.T) {
	for _, cycle := range []bool{false, true} {
		r := newRig(t, manual)
		r.writeSample()
		d, e := r.stat("d").Ino, r.stat("d/e").Ino
		byName, byPosition := r.entryOf("d")
		tamper[meta.Entry](r, byName, nil)
		tamper[meta.Listing](r, byPosition, nil)
		if cycle {
			r.must(r.update(func(t *txn) error {
				inner, _ := t.edit(e)
				outer, _ := t.edit(d)
				outer.Nlink = 0
				t.link(child{dir: inner, name: "loop"}, outer)
				return nil
			}))
		}
		r.requireDamaged()
		r.requireRepair()
		big := fmt.Sprintf("lost+found/inode-%d/e/big", d)
		if cycle {
			big = fmt.Sprintf("lost+found/inode-%d/big", e)
		}
		r.requireContent(big, sampleFiles["d/e/big"])
	}
}

func TestRepairKeepsTheBlocksOfALostInode(t *testing.T) {
	r := newRig(t, manual)
	r.writeSample()
	r.tamperInode("d/small", nil)
	r.requireDamaged("/d/small")
	if report := r.requireRepair(); !strings.Contains(report.Losses[0], "/d/small") {
		t.Errorf("the losses are %q", report.Losses)
	}
	r.requireContent("lost+found/pack-1", sampleFiles["d/small"])
}

func TestFileWithALostPieceGivesEIOAndCanBeDeleted(t *testing.T) {
	r := newRig(t, manual)
	r.writeSample()
	tamper[meta.Piece](r, r.pieceOf("d/e/big"), nil)
	r.repair()
	r.requireDamaged("/d/e/big")
	r.requireEIO("d/e/big")
	r.requireContent("lost+found/pack-1", sampleFiles["d/e/big"])
	r.remove("d/e/big")
	r.collect()
	r.damaged = false
}

func TestNothingIsCollectedAfterALiveRepairWasCutShort(t *testing.T) {
	r := newRig(t, manual)
	r.write("lost", random(1, 1<<20))
	r.must(r.publish())
	key, _ := r.firstBlock("lost")
	r.tamperInode("lost", nil)
	_, err := r.Repair(between{t.Context(), func() error {
		if p, _ := r.packInfo(1); p.Live == 0 {
			return context.Canceled
		}
		return nil
	}}, nil)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the repair ended with %v", err)
	}
	r.collectInBackground()
	if _, err := r.Collect(t.Context(), nil); !errors.Is(err, errRepairCutShort) {
		t.Errorf("a collection ended with %v", err)
	}
	r.must(meta.Require(current{r.db}, key, new(meta.Block)))
	r.repair()
	r.requireContent("lost+found/pack-1", random(1, 1<<20))
}
