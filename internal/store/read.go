package store

import (
	"context"
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// MaxView bounds a View, and so the blocks that one read has in memory.
const MaxView = 1 << 20

// View shows use up to length bytes of the file, fewer only at its end. The parts
// lie in the store's cache: they must not be changed, and last only for the call.
// After an error use has not been called.
func (h *Handle) View(offset, length uint64, use func(parts [][]byte)) error {
	s := h.s
	if sh := s.files.shown(h.ino); sh.dirty && offset < sh.to && sh.from < offset+length {
		if err := s.flushFile(h.ino); err != nil {
			return err
		}
	}
	return h.view(s.reader, s.cfg.VerifyOnRead, offset, length, func(p *plan, n uint64) {
		h.ahead.note(h, offset, n, p.size)
		if offset+n == p.size && p.size < MaxView && len(p.refs) > 0 {
			s.fetchNeighbours(p.refs[len(p.refs)-1])
		}
		s.counters.read.Add(n)
	}, use)
}

// ReadAt implements io.ReaderAt. It gives the right bytes or an error.
func (h *Handle) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, syscall.EINVAL
	}
	for n < len(p) && err == nil {
		end := min(n+MaxView, len(p))
		err = h.View(uint64(offset)+uint64(n), uint64(end-n), func(parts [][]byte) {
			for _, part := range parts {
				n += copy(p[n:], part)
			}
		})
		if err == nil && n < end {
			err = io.EOF
		}
	}
	return n, err
}

// Verify reads a file's blocks from storage, past the cache and whatever
// verify_on_read says, and hashes them. Damage is an error that wraps codec.ErrCorrupt.
func (h *Handle) Verify(ctx context.Context) error {
	err, reader := h.Flush(), h.s.reader.Uncached()
	for at, end := uint64(0), uint64(1); at < end && err == nil; at += MaxView {
		if err = ctx.Err(); err == nil {
			err = h.view(reader, true, at, MaxView, func(p *plan, _ uint64) { end = p.size }, func([][]byte) {})
		}
	}
	return err
}

// view holds no lock while it reads blocks. If the collector moves one meanwhile, or
// a writer replaces it and it is collected, the read fails and is planned again.
// Before the first try, planned sees the plan, and how much there is to read.
func (h *Handle) view(reader *cas.Reader, verify bool, from, length uint64, planned func(*plan, uint64), use func([][]byte)) error {
	s := h.s
	var failed *cas.DamageError
	for {
		p, err := s.planRead(h.ino, from, from+length)
		if err != nil {
			return err
		}
		n := min(length, minus(p.size, from))
		if failed == nil {
			planned(&p, n)
		} else if slices.Contains(p.refs, failed.Ref) {
			s.markDamaged(failed.Pack)
			return failed
		}
		if err = p.carryOut(reader, verify, from, from+n, use); !errors.As(err, &failed) {
			return err
		}
		s.places.forget(p.refs)
		if err := s.db.Advance(); err != nil { // the collector may be another machine's
			return err
		}
	}
}

// carryOut shows use the bytes in [from, to), which the plan covers.
func (p *plan) carryOut(reader *cas.Reader, verify bool, from, to uint64, use func([][]byte)) (failure error) {
	parts := make([][]byte, 0, len(p.segments)+1)
	if p.inline != nil && from < to {
		use(append(parts, p.inline[from:to]))
		return nil
	}
	holeUntil := func(end uint64) {
		for from < end {
			hole := zeros[:min(end-from, uint64(len(zeros)))]
			parts, from = append(parts, hole), from+uint64(len(hole))
		}
	}
	reader.Lend(p.refs, verify, func(i int, block []byte, err error) {
		seg := p.segments[i]
		if err == nil && int(seg.offset+seg.length) > len(block) {
			err = &cas.DamageError{Ref: p.refs[i], Cause: errors.New("it is shorter than an extent of it")}
		}
		if err != nil {
			failure = err
			return
		}
		holeUntil(seg.at)
		parts, from = append(parts, block[seg.offset:][:seg.length]), from+uint64(seg.length)
	}, func() {
		if holeUntil(to); failure == nil {
			use(parts)
		}
	})
	return failure
}

// markDamaged stops a pack from attracting matches on trust.
func (s *Store) markDamaged(no cas.PackNo) {
	s.counters.damage.Add(1)
	if s.writable() != nil {
		return
	}
	err := s.update(func(t *txn) error { return t.changeUse(no, func(use *meta.PackUse) { use.Damaged = true }) })
	if err != nil {
		s.log.Error("cannot mark a pack as damaged", "pack", no, "cause", err)
	}
}
