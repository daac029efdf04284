package store

import (
	"errors"
	"testing"
)

func TestWhatIsBeingWrittenIsNotGarbage(t *testing.T) {
	r := newRig(t, manual)
	h := r.createFile("f")
	for i := range 48 {
		r.must(h.Write(random(byte(i), 1<<20), uint64(i)<<20))
		if garbage := r.stats().GarbageBytes; garbage > 512<<10 { // one block may be between two steps
			t.Fatalf("%d bytes of garbage after writing %d MiB", garbage, i+1)
		}
	}
	r.must(errors.Join(h.Flush(), h.Close()))
	r.remove("f")
	r.reopen()
	if garbage := r.stats().GarbageBytes; garbage < 48<<20 {
		t.Errorf("%d bytes of garbage after the file is gone", garbage)
	}
}
