package cas

import (
	"container/list"
	"errors"
	"io"
	"sync"

	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/pool"
)

// maxSpan bounds a span's frames before compression, leaving its buffer room for
// alignment within one size of the pool.
const maxSpan = 1<<20 - 2*disk.Align

// span is neighbouring frames of a pack that one read fetches. They share a
// pooled buffer, and so enter and leave the cache together.
type span struct {
	pack     PackNo
	file     io.ReaderAt
	from, to uint32 // in the file
	size     int    // of the frames before compression
	frames   []*cachedFrame
	wanted   []wantedBlock
	width    Width // of the ids to verify the wanted blocks against, or zero

	loaded chan struct{}
	buf    []byte

	// The cache's lock guards these.
	users  int
	listed *list.Element // nil once it has left the cache
	charge int
}

type wantedBlock struct {
	ref   Ref
	frame *cachedFrame
}

type cachedFrame struct {
	Frame
	span *span
	data []byte
	err  error

	mu       sync.Mutex
	verified []Ref
}

func (f *cachedFrame) block(ref Ref) []byte { return f.data[ref.Offset-f.Start:][:ref.Size] }

// frameCache keeps recently read frames, decompressed. It counts each buffer's
// users so that it can recycle them, which a general cache cannot.
type frameCache struct {
	mu       sync.Mutex
	frames   map[Place]*cachedFrame
	recent   list.List // of *span, the latest used first
	used     int
	capacity int
}

func newFrameCache(capacity int) *frameCache {
	return &frameCache{frames: map[Place]*cachedFrame{}, capacity: capacity}
}

// claim gives each located block its frame, held until release. Frames that were
// missing are gathered in spans, which the caller must load.
func (c *frameCache) claim(refs []Ref, found []located) (missing []*span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, ref := range refs {
		at := &found[i]
		if at.file == nil {
			continue
		}
		key := Place{ref.Pack, at.place.Start}
		if at.frame = c.frames[key]; at.frame == nil {
			s := spanFor(missing, at)
			if s == nil {
				s = &span{pack: ref.Pack, file: at.file, from: at.place.At, loaded: make(chan struct{})}
				s.listed = c.recent.PushFront(s)
				missing = append(missing, s)
			}
			at.frame = &cachedFrame{Frame: at.place, span: s}
			s.frames = append(s.frames, at.frame)
			s.from, s.to = min(s.from, at.place.At), max(s.to, at.place.At+at.place.Stored)
			s.size += int(at.place.Size)
			c.frames[key] = at.frame
		}
		s := at.frame.span
		s.users++
		c.recent.MoveToFront(s.listed)
		for _, m := range missing {
			if m == s {
				s.wanted = append(s.wanted, wantedBlock{ref, at.frame})
			}
		}
	}
	return missing
}

// spanFor returns a span that lies near enough to a frame to take it in.
func spanFor(spans []*span, at *located) *span {
	const maxGap = 64 << 10 // cheaper to read through than to seek over
	from, to := at.place.At, at.place.At+at.place.Stored
	for _, s := range spans {
		if s.file == at.file && from <= s.to+maxGap && s.from <= to+maxGap &&
			max(s.to, to)-min(s.from, from) <= maxSpan && s.size+int(at.place.Size) <= maxSpan {
			return s
		}
	}
	return nil
}

func (c *frameCache) load(s *span) {
	s.read()
	good := true
	for _, w := range s.wanted {
		good = good && w.frame.err == nil && (s.width == 0 || w.frame.verify(w.ref, s.width))
	}
	s.wanted = nil

	c.mu.Lock()
	if !good {
		c.evict(s) // the next read tries again
	} else if s.listed != nil {
		s.charge = cap(s.buf)
		c.used += s.charge
	}
	c.mu.Unlock()
	close(s.loaded)
}

// read fills the span's frames. A frame that cannot be read spoils no other.
func (s *span) read() {
	base := s.from &^ (disk.Align - 1)
	stored := pool.Get(int((s.to - base + disk.Align - 1) &^ (disk.Align - 1)))
	n, err := s.file.ReadAt(stored, int64(base))
	var onDisk *DamageError
	retry := len(s.frames) > 1 && errors.As(blame(Ref{}, err), &onDisk)

	raw := true
	for _, f := range s.frames {
		f.data = stored[f.At-base:][:f.Stored]
		raw = raw && f.Stored == f.Size
		switch {
		case int(f.At-base+f.Stored) <= n:
		case errors.Is(err, io.EOF):
			f.err = errCutShort
		case retry:
			f.err = readFull(s.file, f.data, int64(f.At))
		default:
			f.err = err
		}
	}
	if raw {
		s.buf = stored
		return
	}
	s.buf = pool.Get(s.size + expandSlack)
	rest := s.buf
	for _, f := range s.frames {
		if f.err == nil {
			f.err = expand(rest[:f.Size], f.data)
		}
		f.data, rest = rest[:f.Size], rest[f.Size:]
	}
	pool.Put(stored)
}

// release ends a claim, whose own spans must have been loaded.
func (c *frameCache) release(found []located) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range found {
		if at.frame != nil {
			at.frame.span.users--
			at.frame.span.recycle()
		}
	}
	for c.used > c.capacity {
		c.evict(c.recent.Back().Value.(*span))
	}
}

// DropCache empties the cache of frames. Reads under way keep theirs.
func (r *Reader) DropCache() {
	c := r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.used > 0 {
		c.evict(c.recent.Back().Value.(*span))
	}
}

// forget drops a span that holds an error, so that the next read tries again.
func (c *frameCache) forget(s *span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evict(s)
}

func (c *frameCache) evict(s *span) {
	if s.listed == nil {
		return
	}
	c.recent.Remove(s.listed)
	s.listed = nil
	c.used -= s.charge
	for _, f := range s.frames {
		delete(c.frames, Place{s.pack, f.Start})
	}
	s.recycle()
}

func (s *span) recycle() {
	if s.listed == nil && s.users == 0 {
		pool.Put(s.buf)
		s.buf = nil
	}
}
