package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/disk/disktest"
	"github.com/qssfs/qssfs/internal/outage"
	"github.com/qssfs/qssfs/internal/pool"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

func (r *rig) blocksOf(name string) (ids []cas.BlockID) {
	r.t.Helper()
	attr := r.stat(name)
	p, err := r.planRead(attr.Ino, 0, attr.Size)
	r.must(err)
	for _, ref := range p.refs {
		ids = append(ids, ref.ID)
	}
	return slices.Compact(ids)
}

// members are files of many sizes.
func members() (bodies [][]byte) {
	for i := range 300 {
		bodies = append(bodies, append(fmt.Append(nil, i), random(byte(i), 600+i*i*i%70_000+i%50/49*400_000)...))
	}
	return bodies
}

func archive(t testing.TB, mtime int64) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for i, body := range members() {
		err := w.WriteHeader(&tar.Header{Name: fmt.Sprint("dir/", i), Size: int64(len(body)), ModTime: time.Unix(mtime, 0)})
		if _, werr := w.Write(body); err != nil || werr != nil {
			t.Fatal(err, werr)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func TestSeekingOverZerosChangesNoBlock(t *testing.T) {
	r, data := newRig(t), random(1, 2<<20)
	clear(data[:3])
	clear(data[1<<20:][:10_000])
	r.write("whole", data)
	h, at := r.createFile("sparse"), 0
	for piece := range bytes.SplitSeq(data, []byte{0}) {
		r.must(h.Write(piece, uint64(at)))
		at += len(piece) + 1
	}
	r.must(h.Close())
	if !slices.Equal(r.blocksOf("sparse"), r.blocksOf("whole")) {
		t.Error("the sparse copy has other blocks")
	}
}

func TestBlocksDoNotDependOnHowBytesWereWritten(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(5, 6))
	for kind, data := range [][]byte{random(1, 5<<20), archive(t, 1000)} {
		r.write(fmt.Sprint(kind), data)
		for _, way := range []string{"in pieces", "flushed", "reordered", "short of memory", "handed over"} {
			name := fmt.Sprint(kind, " ", way)
			h := r.createFile(name)
			var starts []int
			for at := 0; at < len(data); at += 1 + rng.IntN(1<<(8+rng.IntN(13))) {
				starts = append(starts, at)
			}
			order := make([]int, len(starts))
			for i := range order {
				if order[i] = i; way == "reordered" && i%3 == 2 {
					slices.Reverse(order[i-2 : i+1])
				}
			}
			if way == "short of memory" {
				r.buffered.Add(bufferBudget)
			}
			starts = append(starts, len(data))
			for _, i := range order {
				w := Write{Data: data[starts[i]:starts[i+1]], Offset: uint64(starts[i])}
				if way == "handed over" {
					w.Buffer = pool.Append(pool.Get(Headroom), w.Data)
					w.Data = w.Buffer[Headroom:]
				}
				if r.must(h.Submit(&w)); way == "flushed" {
					r.must(h.Flush())
				}
				pool.Put(w.Buffer)
			}
			r.must(errors.Join(h.Flush(), h.Close()))
			r.buffered.Store(0)
			if r.requireContent(name, data); !slices.Equal(r.blocksOf(name), r.blocksOf(fmt.Sprint(kind))) {
				t.Errorf("%s: other blocks than when written at once", name)
			}
		}
	}
}

func TestArchivesShareTheirMembers(t *testing.T) {
	r := newRig(t)
	stored := func(write func()) uint64 {
		before := r.stats().StoredBytes
		write()
		r.must(r.publish())
		return r.stats().StoredBytes - before
	}
	first := stored(func() { r.write("1.tar", archive(t, 1000)) })
	second := stored(func() { r.write("2.tar", archive(t, 2000)) })
	loose := stored(func() {
		for i, body := range members() {
			r.write(fmt.Sprint(i), body)
		}
	})
	if second > first/100 || loose > 0 {
		t.Fatalf("the first archive took %d bytes, the second %d and their members %d", first, second, loose)
	}
	r.requireContent("2.tar", archive(t, 2000))
}

func FuzzAnyStreamComesBack(f *testing.F) {
	f.Add(archive(f, 1)[:6000], uint16(700), uint8(3))
	r := newRig(f)
	f.Fuzz(func(t *testing.T, data []byte, piece uint16, flushEvery uint8) {
		r.t = t
		defer func() { r.t = f }()
		h := r.createFile("f")
		for i, at := 0, 0; at < len(data); i, at = i+1, at+int(piece)+1 {
			if r.must(h.Write(data[at:min(at+int(piece)+1, len(data))], uint64(at))); i%(int(flushEvery)+1) == 0 {
				r.must(h.Flush())
			}
		}
		r.must(h.Close())
		r.requireContent("f", data)
		r.remove("f")
	})
}

func (r *rig) liveBlocks() uint64 {
	r.t.Helper()
	r.must(r.reap(r.ctx))
	return r.stats().Blocks
}

func TestBlockHeldTwiceByOneFileCountsTwice(t *testing.T) {
	r, page := newRig(t), random(1, 4096)
	h := r.createFile("f")
	r.must(errors.Join(h.Write(page, 0), h.Flush(), h.Write(page, 1<<30), h.Close()))
	size := uint64(len(page))
	_, err := r.SetAttr(h.ino, AttrChange{Size: &size})
	if r.must(err); r.liveBlocks() != 1 {
		t.Fatal("the block died with one of its two extents")
	}
	if r.remove("f"); r.liveBlocks() != 0 {
		t.Fatal("the block outlived its file")
	}
}

func TestOverwriteLeaksNoBlocks(t *testing.T) {
	r := newRig(t)
	h := r.createFile("f")
	for seed := range byte(3) {
		r.must(errors.Join(h.Write(random(seed, 9<<20), 0), h.Flush()))
	}
	if r.must(h.Close()); r.liveBlocks() != uint64(len(r.blocksOf("f"))) {
		t.Fatalf("%d blocks are alive for a file of %d", r.liveBlocks(), len(r.blocksOf("f")))
	}
}

func TestSmallChangeToAHugeFileIsASmallRecord(t *testing.T) {
	r, rng := newRig(t, manual), rand.New(rand.NewPCG(7, 8))
	h := r.createFile("image")
	r.must(h.Write(random(1, 1<<20), 0))
	for size := uint64(1 << 20); size < 1<<40; size *= 2 {
		_, err := h.CopyRange(0, h, size, size)
		r.must(err)
	}
	for range 200 {
		page, at := random(2, 4096), rng.Uint64N(1<<40-4096)
		_, before := r.db.Backlog()
		r.must(errors.Join(h.Write(page, at), h.Flush()))
		got := make([]byte, len(page))
		if _, err := h.ReadAt(got, int64(at)); err != nil || !bytes.Equal(got, page) {
			t.Fatalf("wrong bytes at %d: %v", at, err)
		}
		if _, after := r.db.Backlog(); after-before > 256<<10 {
			t.Fatalf("4 KiB took %d bytes of journal", after-before)
		}
	}
	if height := r.stat("image").Tree.Extents[0].Height; height > 8 {
		t.Fatalf("the tree has grown to height %d", height)
	}
	r.must(h.Close())
}

func TestOnlyWhatFitsLivesInItsRecord(t *testing.T) {
	r := newRig(t)
	fits := r.cfg.InlineMetadataSize - meta.InlineOverhead
	r.write("fits", random(1, fits))
	r.write("over", random(1, fits+1))
	if r.stat("fits").Type != meta.Inline || r.stat("over").Type != meta.Single || r.stat("over").HasMD5 {
		t.Fatalf("got %+v and %+v", r.stat("fits"), r.stat("over"))
	}
}

func TestZerosBecomeAHole(t *testing.T) {
	r := newRig(t)
	r.write("f", slices.Concat(random(1, 100), make([]byte, 8<<20), random(2, 100)))
	attr := r.stat("f")
	hole, err := r.Seek(attr.Ino, 0, false)
	r.must(err)
	data, err := r.Seek(attr.Ino, hole, true)
	if r.must(err); attr.Allocated > 2*cas.MaxBlock || hole < 100 || data > 8<<20+100 || data-hole != attr.Size-attr.Allocated {
		t.Fatalf("%d bytes allocated, and a hole from %d to %d", attr.Allocated, hole, data)
	}
}

// countingShelf sums the bytes that are read from it.
type countingShelf struct {
	cas.Shelf
	read atomic.Int64
}

func (c *countingShelf) ReadAt(id cas.Digest, p []byte, off int64) (int, error) {
	c.read.Add(int64(len(p)))
	return c.Shelf.ReadAt(id, p, off)
}

const page = 4096

// readCost reads an image through a cache of a quarter of its size, and returns how many
// times its size that takes from the shelf.
func (r *rig) readCost(name string, image []byte) float64 {
	r.reopen()
	shelf, ino := &countingShelf{Shelf: r.shelf}, r.stat(name).Ino
	reader := cas.NewReader(cas.ReaderOptions{Shelf: shelf, Packer: r.packer, Width: r.width, Pack: r.publishedPack, CacheBytes: len(image) / 4})
	for at := uint64(0); at < uint64(len(image)); at += 16 * page {
		p, err := r.planRead(ino, at, at+16*page)
		r.must(err)
		r.must(p.carryOut(reader, true, at, at+16*page, func(parts [][]byte) {
			if !bytes.Equal(bytes.Join(parts, nil), image[at:][:16*page]) {
				r.t.Error("wrong bytes")
			}
		}))
	}
	return float64(shelf.read.Load()) / float64(len(image))
}

// scatter writes each page of image once, in no order, and flushes after every so many.
func (r *rig) scatter(name string, image []byte, flushEvery int) {
	h := r.createFile(name)
	for n, i := range rand.New(rand.NewPCG(9, 9)).Perm(len(image) / page) {
		if r.must(h.Write(image[i*page:][:page], uint64(i*page))); (n+1)%flushEvery == 0 {
			r.must(h.Flush())
		}
	}
	r.must(h.Close())
}

func TestScatteredOverwritesAreReadOnce(t *testing.T) {
	r, image := newRig(t, manual), random(1, 8192*page)
	r.scatter("image", image, len(image))
	if cost := r.readCost("image", image); cost > 1.5 {
		t.Fatalf("it was read %.1f times over", cost)
	}
}

func TestOverwritesThatAreFlushedOftenStayCheapToReadThroughACollection(t *testing.T) {
	r, image := newRig(t, manual), random(1, 4096*page)
	r.write("gone", random(2, 4<<20))
	r.scatter("image", image, 8)
	before := r.readCost("image", image)
	r.remove("gone")
	report, err := r.Collect(t.Context(), nil)
	if r.must(err); report.RewrittenPacks == 0 {
		t.Fatal("nothing was moved")
	}
	if after := r.readCost("image", image); max(before, after) > 8 {
		t.Fatalf("it was read %.1f times over, and then %.1f", before, after)
	}
}

func TestLongStreamSurvivesAKillAsItsStart(t *testing.T) {
	r, one := newRig(t, manual), archive(t, 1000)
	data := bytes.Repeat(one, 3*commitBytes/len(one))
	h := r.createFile("stream")
	r.must(h.Write(data[:1], 0))
	for at := 1; at < len(data); at += 100_000 {
		r.must(h.Write(data[at:min(at+100_000, len(data))], uint64(at)))
	}
	r.kill()
	r.open()
	size := r.stat("stream").Size
	if r.requireContent("stream", data[:size]); size < commitBytes/2 {
		t.Fatalf("only %d bytes were committed", size)
	}
}

func TestFramingLeaksNoBuffersWhenMemoryIsShort(t *testing.T) {
	r := newRig(t, manual)
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for i := range 20_000 {
		r.must(w.WriteHeader(&tar.Header{Name: fmt.Sprint(i)}))
	}
	r.must(w.Close())
	r.buffered.Add(bufferBudget)
	write := func(name string) int {
		h := r.createFile(name)
		for at := 0; at < buf.Len(); at += 33_000 {
			r.must(h.Write(buf.Bytes()[at:min(at+33_000, buf.Len())], uint64(at)))
		}
		r.must(errors.Join(h.Close(), r.publish()))
		pool.Trim()
		return pool.Mapped()
	}
	if first, second := write("1"), write("2"); second > first+2<<20 {
		t.Errorf("the pool grew from %d bytes to %d", first, second)
	}
	r.requireContent("2", buf.Bytes())
}

// distantBackend cannot be read while it is away.
type distantBackend struct {
	meta.Backend
	away atomic.Bool
}

func (d *distantBackend) Get(key string) ([]byte, error) {
	if d.away.Load() {
		return nil, outage.ErrUnavailable
	}
	return d.Backend.Get(key)
}

func TestAcceptedWritesOutlastAnOutageOfTheMetadata(t *testing.T) {
	backend, with := &distantBackend{Backend: new(metatest.Memory)}, configured
	with.metadata = func(*Store, bool) (meta.Backend, error) { return backend, nil }
	s, err := openOn(disktest.New().Root(), with, Options{Config: config.Default().Store, Create: true, manual: true})
	r := &rig{Store: s, t: t}
	r.must(err)
	defer r.close()
	known := random(1, 1<<20)
	r.write("old", known)
	r.must(r.checkpoint())

	h, data := r.createFile("new"), slices.Concat(known, random(2, 1<<20))
	r.must(h.Write(data[:1], 0))
	backend.away.Store(true)
	if r.must(h.Write(data[1:], 1)); !errors.Is(h.Flush(), outage.ErrUnavailable) {
		t.Error("the flush did not meet the outage")
	}
	backend.away.Store(false)
	r.must(errors.Join(h.Sync(), h.Close()))
	r.requireContent("new", data)
	r.requireContent("old", known)
}
