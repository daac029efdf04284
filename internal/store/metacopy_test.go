package store

import (
	"maps"
	"testing"
	"time"

	"github.com/qssfs/qssfs/meta"
)

func TestMetadataIsCopiedAtCloseOnlyAfterChanges(t *testing.T) {
	r := newRig(t, manual)
	r.writeSample()
	r.reopen()
	first := r.stats().LastMetadataCopy
	before, _ := r.filesBelow(packsName)
	r.requireSample()
	r.copyInBackground()
	r.collectInBackground()
	if r.Activity().JournalBytes > 0 {
		t.Error("an unchanged store was written to")
	}
	r.reopen()
	if after, _ := r.filesBelow(packsName); first.IsZero() || !maps.Equal(before, after) {
		t.Errorf("the copy of %v changed the packs from %v to %v", first, before, after)
	}
	r.mkdir("new")
	r.must(r.Sync())
	r.kill()
	r.open()
	r.reopen()
	if after, _ := r.filesBelow(packsName); !r.stats().LastMetadataCopy.After(first) || len(after) != len(before) {
		t.Errorf("after a change and a kill, the copy is of %v and the packs are %v", r.stats().LastMetadataCopy, after)
	}
}

func TestMetadataIsCopiedAfterAnHourOrMuchWriting(t *testing.T) {
	r := newRig(t, manual)
	copied := func() bool {
		before := r.stats().LastMetadataCopy
		r.copyInBackground()
		return r.stats().LastMetadataCopy != before
	}
	if r.writeSample(); copied() {
		t.Error("a little writing brought a copy")
	}
	tamper(r, meta.UpkeepKey, func(u *meta.Upkeep) { u.Outdated -= int64(time.Hour) })
	if !copied() {
		t.Error("an hour brought no copy")
	}
	r.mkdir("new")
	if r.counters.written.Add(copyShare << 20); !copied() || copied() {
		t.Error("much writing did not bring exactly one copy")
	}
}
