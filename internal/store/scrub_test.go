package store

import (
	"testing"
	"time"

	"github.com/qssfs/qssfs/meta"
)

func TestScrubReadsEachPackMonthlyAndReportsDamage(t *testing.T) {
	r := newRig(t, manual)
	r.damaged = true
	r.write("good", random(1, 100<<10))
	good, _ := r.packOf("good")
	r.write("bad", random(2, 100<<10))
	bad, path := r.packOf("bad")
	r.flip(path, 1000)
	age := func(p packInfo, by time.Duration) {
		tamper(r, packUseKey(p.no), func(u *meta.PackUse) { u.Verified -= int64(by) })
	}
	scrub := func() (read uint64, wait time.Duration) {
		r.reopen()
		wait, err := r.scrub(t.Context(), time.Now())
		r.must(err)
		return r.Activity().ScrubbedBytes, wait.Round(time.Hour)
	}
	age(good, scrubPeriod/3)
	if read, wait := scrub(); read > 0 || wait != scrubPeriod*2/3 || r.Activity().JournalBytes > 0 {
		t.Errorf("with nothing due it read %d bytes, and waits %v", read, wait)
	}
	age(bad, scrubPeriod)
	if read, _ := scrub(); read != bad.record.Size || r.stats().DamagedPacks != 1 || r.stats().LastScrub.IsZero() {
		t.Errorf("it read %d bytes, and the store says %+v", read, r.stats())
	}
	if read, _ := scrub(); read > 0 {
		t.Errorf("after a remount it read %d bytes again", read)
	}
}

func TestScrubReplacesADamagedCopyOfTheMetadata(t *testing.T) {
	r := newRig(t, manual)
	r.writeSample()
	r.reopen()
	upkeep, err := loadUpkeep(current{r.db})
	r.must(err)
	r.flip(r.packPath(upkeep.CopyPacks[0]), 200)
	r.requireDamaged()
	_, err = r.scrub(t.Context(), time.Now().Add(scrubPeriod))
	r.must(err)
	if r.copyInBackground(); !r.check().Clean() {
		t.Error("the copy is still damaged")
	}
}
