package cas

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/maypok86/otter/v2"

	"github.com/qssfs/qssfs/internal/codec"
)

// DamageError says that a block's stored bytes are wrong or gone. It is a
// codec.ErrCorrupt.
type DamageError struct {
	Ref
	Cause error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("block %s in pack %d is damaged: %v", e.ID, e.Pack, e.Cause)
}

func (e *DamageError) Unwrap() error { return codec.ErrCorrupt }

var errWrongHash = codec.Corruptf("it does not hash to its id")

// blame turns the ways in which a disk loses a block into a DamageError.
func blame(ref Ref, err error) error {
	var onDisk *fs.PathError
	if errors.Is(err, codec.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) ||
		errors.As(err, &onDisk) && errors.Is(err, syscall.EIO) {
		return &DamageError{Ref: ref, Cause: err}
	}
	return err
}

// ReaderOptions connect a Reader to its store.
type ReaderOptions struct {
	Shelf  Shelf
	Packer *Packer
	Width  Width
	// Pack looks up a published pack. It returns nil for one that is not known.
	Pack       func(PackNo) (*Pack, error)
	CacheBytes int
}

// Reader reads blocks, wherever on their way to the shelf they are.
type Reader struct {
	opt   ReaderOptions
	packs *otter.Cache[PackNo, *Pack]
	cache *frameCache
	trail trail

	// Hits and Misses count the blocks that were and were not in the cache.
	Hits, Misses atomic.Uint64
}

// NewReader returns a Reader with an empty cache.
func NewReader(opt ReaderOptions) *Reader {
	return &Reader{opt: opt, cache: newFrameCache(opt.CacheBytes), packs: otter.Must(&otter.Options[PackNo, *Pack]{
		MaximumWeight: uint64(opt.CacheBytes/8 + 1<<20),
		Executor:      func(tidy func()) { tidy() }, // cheaper than the goroutine that it would start
		Weigher:       func(_ PackNo, p *Pack) uint32 { return uint32(128 + 16*len(p.Frames)) },
	})}
}

// Uncached returns a Reader of the same store that goes to storage every time.
func (r *Reader) Uncached() *Reader {
	opt := r.opt
	opt.Shelf = Origin(opt.Shelf)
	return &Reader{opt: opt, packs: r.packs, cache: newFrameCache(0)}
}

// Read calls visit for each block in turn, with its bytes or with the reason why
// they cannot be had. The bytes last for the call. Neighbours in a pack are read
// together, and all at once, so the blocks should come to a few MiB at most.
func (r *Reader) Read(refs []Ref, verify bool, visit func(i int, data []byte, err error)) {
	r.Lend(refs, verify, visit, func() {})
}

// Lend is Read that ends by calling use. All the bytes last until that returns.
func (r *Reader) Lend(refs []Ref, verify bool, visit func(i int, data []byte, err error), use func()) {
	found, spans := r.claim(refs, verify)
	for i, s := range spans {
		if i == len(spans)-1 {
			r.cache.load(s)
		} else {
			go r.cache.load(s)
		}
	}
	for i, ref := range refs {
		data, err := found[i].bytes(ref, verify, r.opt.Width)
		if err != nil && found[i].frame != nil {
			r.cache.forget(found[i].frame.span)
			r.forgetCopies(found[i].file)
		}
		if err != nil && found[i].open != nil && !r.opt.Packer.IsOpen(ref.Pack) {
			// The pack was published under the read.
			r.Read(refs[i:i+1], verify, func(_ int, data []byte, err error) { visit(i, slices.Clone(data), err) })
			continue
		}
		visit(i, data, blame(ref, err))
	}
	use()
	r.cache.release(found)
}

// forgetCopies makes the next read of a pack go to storage: the bytes may have been
// spoiled on their way here.
func (r *Reader) forgetCopies(file io.ReaderAt) {
	pack, shelved := file.(Shelved)
	if cache, ok := r.opt.Shelf.(CachingShelf); ok && shelved {
		cache.Forget(pack.Digest)
	}
}

// Prefetch brings blocks into the cache, and verifies them there if asked.
func (r *Reader) Prefetch(refs []Ref, verify bool) {
	found, spans := r.claim(refs, verify)
	for _, s := range spans {
		r.cache.load(s)
	}
	for i := 0; verify && i < len(refs); i++ {
		_, _ = found[i].bytes(refs[i], true, r.opt.Width) // in frames that were there; their reader will meet any error
	}
	r.cache.release(found)
}

// located is where one block of a read comes from.
type located struct {
	err   error
	loose []byte // the block itself, from the Packer
	open  *openPack
	file  io.ReaderAt
	place Frame
	frame *cachedFrame
}

// claim finds each block's frame in the cache, and returns the spans that the
// caller must load to fill the gaps.
func (r *Reader) claim(refs []Ref, verify bool) ([]located, []*span) {
	found := make([]located, len(refs))
	for i, ref := range refs {
		found[i] = r.locate(ref)
	}
	spans := r.cache.claim(refs, found)
	missed := 0
	for _, s := range spans {
		missed += len(s.wanted)
		if verify {
			s.width = r.opt.Width
		}
	}
	r.Misses.Add(uint64(missed))
	r.Hits.Add(uint64(len(refs) - missed))
	return found, spans
}

func (r *Reader) locate(ref Ref) located {
	pack, ok := r.packs.GetIfPresent(ref.Pack)
	if !ok {
		// A pack is recorded before it stops being open, so look in this order.
		if at, open := r.opt.Packer.locate(ref); open {
			return at
		}
		var err error
		if pack, err = r.opt.Pack(ref.Pack); err != nil {
			return located{err: err}
		} else if pack == nil {
			return located{err: codec.Corruptf("the metadata knows no such pack")}
		}
		r.packs.Set(ref.Pack, pack)
	}
	return locateIn(pack.Frames, ref, Shelved{r.opt.Shelf, pack.Digest})
}

func locateIn(frames Frames, ref Ref, file io.ReaderAt) located {
	frame, ok := frames.Find(ref)
	if !ok {
		return located{err: codec.Corruptf("its pack has no frame there")}
	}
	return located{file: file, place: frame}
}

func (p *Packer) locate(ref Ref) (at located, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pack := p.open[ref.Pack]
	if pack == nil {
		return located{}, false
	}
	if loose := pack.looseFrameOf(ref); loose != nil {
		return located{loose: loose.copyOf(ref)}, true
	}
	at = locateIn(pack.toc.Frames, ref, pack)
	at.open = pack
	return at, true
}

// bytes waits for a located block.
func (l *located) bytes(ref Ref, verify bool, width Width) ([]byte, error) {
	if l.frame == nil {
		return l.loose, l.err
	}
	<-l.frame.span.loaded
	if l.frame.err != nil {
		return nil, l.frame.err
	}
	if verify && !l.frame.verify(ref, width) {
		return nil, errWrongHash
	}
	return l.frame.block(ref), nil
}

// verify hashes a block, once for as long as its frame stays in the cache.
func (f *cachedFrame) verify(ref Ref, width Width) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.verified, ref) {
		return true
	}
	if width.Sum(f.block(ref)) != ref.ID {
		return false
	}
	f.verified = append(f.verified, ref)
	return true
}
