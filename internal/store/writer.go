package store

import (
	"cmp"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/pool"
)

const (
	// A writer buffers batchSize before it cuts, or when all writers together hold
	// more than bufferBudget, only leanStep more than it could not yet cut.
	batchSize    = 1 << 20
	bufferBudget = 24 << 20
	leanStep     = 32 << 10

	// The kernel may reorder neighbouring writes. This many, that land within
	// earlyReach past the stream's end, wait for it.
	maxEarly   = 8
	earlyReach = 4 << 20

	// A stream at the end of its file goes on across a gap this short, as zeros.
	// Sparse copiers seek over even one zero byte.
	maxGap = 16 << 10
)

// writer cuts writes into blocks. A run of writes that each start where the last
// ended is a stream, and is cut the same however it was split, and wherever it was
// flushed: a flush stores the uncut end as it is, but also keeps it, and the real
// blocks take its place later.
type writer struct {
	queue

	cutter cas.Cutter
	cuts   []cas.Cut
	at     uint64 // where buf starts in the file
	blank  uint64 // the file has nothing from here on
	// A stream that starts inside its file is a scattered write until it passes reach.
	reach uint64
	buf   []byte // not yet cut
	uncut int    // what the last cutting left in buf
	saved int    // how much of buf a flush has stored
	aside aside
	// patchy says that flushes have stored the stream's end otherwise than ending it
	// would.
	patchy bool
	early  []earlyWrite // in order of offset
	held   int          // what the writer has added to Store.buffered
}

type earlyWrite struct {
	at   uint64
	data []byte
}

func (w *writer) end() uint64 { return w.at + uint64(len(w.buf)) }

func (w *writer) lean() bool { return w.s.buffered.Load() > bufferBudget }

// write takes a copy of data.
func (w *writer) write(at uint64, data []byte) {
	defer w.weigh()
	end := at + uint64(len(data))
	overlaps := slices.ContainsFunc(w.early, func(e earlyWrite) bool { return e.at < end && at < e.at+uint64(len(e.data)) })
	switch {
	case !overlaps && at > w.end() && end-w.end() <= earlyReach && len(w.early) < maxEarly && !w.lean():
		w.early = append(w.early, earlyWrite{at, pool.Append(nil, data)})
		slices.SortFunc(w.early, func(a, b earlyWrite) int { return cmp.Compare(a.at, b.at) })
		return
	case overlaps || at != w.end():
		w.takeEarly(true)
	}
	w.put(at, data)
	w.takeEarly(false)
}

// adopt is write for the last n bytes of a buffer from the pool, which it takes over
// if that spares a large copy.
func (w *writer) adopt(at uint64, buf []byte, n int) bool {
	start := len(buf) - n - len(w.buf)
	if n < batchSize/2 || start < 0 || at != w.end() || len(w.early) > 0 {
		return false
	}
	copy(buf[start:], w.buf)
	pool.Put(w.buf)
	w.buf, w.blank = buf[start:], max(w.blank, at+uint64(n))
	w.cut(false, false)
	w.start(true)
	w.weigh()
	return true
}

// takeEarly puts the early writes that the stream has reached, or all of them.
func (w *writer) takeEarly(all bool) {
	for len(w.early) > 0 && (all || w.early[0].at == w.end()) {
		w.put(w.early[0].at, w.early[0].data)
		pool.Put(w.early[0].data)
		w.early = w.early[1:]
	}
}

// put adds to the stream, or ends it and starts another.
func (w *writer) put(at uint64, data []byte) {
	if end := w.end(); end >= w.blank && at > end && at-end <= maxGap {
		w.put(end, zeros[:at-end])
	} else if at != end {
		w.endStream()
		if at < w.blank {
			w.reach = at + cas.MinBlock
		}
		if w.at = at; w.gathered() >= scatteredBatch || w.lean() {
			w.start(true)
		}
	}
	w.blank = max(w.blank, at+uint64(len(data)))
	for len(data) > 0 {
		n := min(len(data), batchSize-len(w.buf))
		w.buf, data = pool.Append(w.buf, data[:n]), data[n:]
		if len(w.buf) == batchSize || len(w.buf) >= w.uncut+leanStep && w.lean() {
			w.cut(false, true)
			w.start(true)
		}
	}
}

// endStream stores the rest of the stream for good.
func (w *writer) endStream() {
	if w.patchy || w.saved < len(w.buf) || w.aside.saved < len(w.aside.runs) {
		w.cut(true, false)
	}
	w.forgetStream()
}

func (w *writer) forgetStream() {
	pool.Put(w.buf)
	w.at, w.buf, w.uncut, w.saved = w.end(), nil, 0, 0
	w.cutter, w.aside, w.patchy, w.reach = cas.Cutter{}, aside{}, false, 0
}

func (w *writer) block(data []byte, at uint64) newBlock {
	return newBlock{data, at, w.end() <= w.reach}
}

// cut gathers the blocks whose ends are certain. more says that the stream is flowing.
func (w *writer) cut(final, more bool) {
	w.cuts = w.cutter.Cut(w.cuts[:0], w.buf, final)
	b, used := w.gather(), 0
	for _, c := range w.cuts {
		data, at := w.buf[used:used+c.Len], w.at+uint64(used)
		if a := &w.aside; len(a.runs) > 0 && (len(a.data)+c.Len > asideSize && c.Aside || at-a.runs[0].at > asideReach) {
			a.addTo(b, 0)
			w.aside = aside{}
		}
		if c.Aside {
			w.aside.gather(at, data)
		} else {
			b.put(w.block(data, at))
		}
		used += c.Len
	}
	if final {
		w.aside.addTo(b, 0)
	}
	if w.uncut = len(w.buf) - used; used == 0 {
		return
	}
	spent := w.buf
	if w.buf = nil; more && !w.lean() {
		w.buf = pool.Get(batchSize)[:0]
	}
	w.buf = pool.Append(w.buf, spent[used:])
	w.at, w.saved = w.at+uint64(used), max(w.saved-used, 0)
	b.hold(spent)
}

// saveCut gathers all that has been cut.
func (w *writer) saveCut() {
	w.patchy = w.patchy || w.aside.saved > 0 && w.aside.saved < len(w.aside.runs)
	w.aside.addTo(w.gather(), w.aside.saved)
	w.aside.saved = len(w.aside.runs)
}

// markCut marks the batches after getting all that has been cut into them.
func (w *writer) markCut() {
	w.saveCut()
	w.start(true)
	w.mark()
}

// save gets all that has been written into marked batches, and leaves the stream open.
func (w *writer) save() {
	defer w.weigh()
	// A stream that is flushed in small steps is cut when its buffer is full, as if it
	// were not. Until then a flush has only its own bytes to store.
	if w.takeEarly(true); w.saved == 0 || len(w.buf)-w.saved >= cas.MinBlock {
		w.cut(false, false)
	}
	w.saveCut()
	if rest := w.buf[w.saved:]; len(rest) > 0 {
		w.gather().put(w.block(rest, w.at+uint64(w.saved)))
		w.patchy, w.saved = w.patchy || w.saved > 0 || !w.endsInOneBlock(), len(w.buf)
	}
	w.start(false)
	w.mark()
}

// endsInOneBlock reports whether ending the stream now would store buf as it is.
func (w *writer) endsInOneBlock() bool {
	trial := w.cutter
	w.cuts = trial.Cut(w.cuts[:0], w.buf, true)
	return w.cuts[0] == cas.Cut{Len: len(w.buf)}
}

// finish gets all that has been written into marked batches, and ends the stream.
func (w *writer) finish() {
	w.takeEarly(true)
	w.endStream()
	w.start(false)
	w.mark()
	w.weigh()
}

// weigh keeps Store.buffered true.
func (w *writer) weigh() {
	held := cap(w.buf) + cap(w.aside.data) + w.gathered()
	for _, e := range w.early {
		held += cap(e.data)
	}
	if held != w.held {
		w.s.buffered.Add(int64(held - w.held))
		w.held = held
	}
}

// discard drops whatever has not been committed.
func (w *writer) discard() {
	for _, e := range w.early {
		pool.Put(e.data)
	}
	w.early = nil
	w.forgetStream()
	w.drop()
	w.weigh()
}
