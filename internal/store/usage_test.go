package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
)

func (r *rig) du(path string) Usage {
	r.t.Helper()
	u, err := r.Usage(r.t.Context(), path, nil)
	r.must(err)
	if inPasses, err := r.usage(r.t.Context(), path, nil, 20); err != nil || max(inPasses.StoredBytes, u.StoredBytes)-min(inPasses.StoredBytes, u.StoredBytes) > 1 {
		r.t.Fatalf("with little memory %s is %+v, %v; with more, %+v", path, inPasses, err, u)
	}
	return u
}

func TestUsageCountsSharedContentOnce(t *testing.T) {
	const size = 2 << 20
	r := newRig(t)
	r.mkdir("a")
	r.write("a/own", random(1, size))
	r.write("a/again", random(1, size))
	r.must(r.hardLink("a/own", "a/link"))
	r.write("a/linked", random(2, size))
	r.must(r.hardLink("a/linked", "outside"))
	r.write("a/cloned", random(3, size))
	r.must(r.clone("a/cloned", "clone"))
	r.write("a/inline", []byte("12345"))
	r.write("a/holes", make([]byte, size))
	want := Usage{Path: "a", Entries: 8, Files: 7, LogicalBytes: 5*size + 5, StoredBytes: 3*size + 5, FreeableBytes: size + 5}
	if got := r.du("a"); got != want || r.Activity().ReadBytes > 0 {
		t.Errorf("got %+v, want %+v", got, want)
	}
	r.snapshot("a", "s")
	if got := r.du("a"); got.FreeableBytes != 5 {
		t.Errorf("beside a snapshot: %+v", got)
	}
	r.write("text", bytes.Repeat(random(4, 1000), size/1000))
	if got := r.du("text"); got.StoredBytes > size/50 || got.StoredBytes < 1000 || got.FreeableBytes != got.StoredBytes {
		t.Errorf("1,000 bytes, repeated, take %+v", got)
	}
}

func TestUsageForetellsWhatDeletingFrees(t *testing.T) {
	r, rng := newRig(t, manual), rand.New(rand.NewPCG(5, 6))
	var files []string
	for i := range 24 {
		if i < 4 {
			r.mkdir(fmt.Sprint(i))
		}
		name := fmt.Sprint(i%4, "/", i)
		if i < 3 {
			r.write(name, random(byte(i), 6<<20))
		} else if from := files[rng.IntN(len(files))]; i%5 == 0 {
			r.must(r.hardLink(from, name))
		} else {
			r.must(r.clone(from, name))
			h, err := r.OpenForWriting(r.stat(name).Ino)
			r.must(err)
			r.must(errors.Join(h.Write(random(byte(i), 300<<10), rng.Uint64N(6<<20)), h.Close()))
		}
		files = append(files, name)
	}
	for _, dir := range []string{"2", "0", "3", "1"} {
		r.must(r.reap(t.Context()))
		before, _ := r.totals()
		foretold := r.du(dir).FreeableBytes
		r.removeAll(dir)
		r.must(r.reap(t.Context()))
		if after, _ := r.totals(); before.BlockBytes-after.BlockBytes != foretold || foretold == 0 {
			t.Errorf("deleting %s freed %d bytes, not %d", dir, before.BlockBytes-after.BlockBytes, foretold)
		}
	}
}
