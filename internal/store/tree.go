package store

import (
	"errors"
	"slices"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// A piece has between rootFanout and fanout extents, so a change anywhere in a file
// rewrites a few KiB, and a copy of it touches at most rootFanout counts.
const (
	fanout     = 64
	rootFanout = 8
)

// trees reads files' trees of extents.
type trees struct {
	s     *Store
	r     meta.Reader
	built map[meta.PieceNo]meta.Extents // by the operation under way
}

func (t *txn) trees() trees { return trees{t.s, t, t.counts.built} }

// open returns the extents of a piece, which the caller must not change.
func (t trees) open(e *meta.Extent) (meta.Extents, error) {
	if extents, ok := t.built[e.Piece]; ok {
		return extents, nil
	}
	if extents, ok := t.s.pieces.GetIfPresent(e.Piece); ok {
		return extents, nil
	}
	var piece meta.Piece
	if err := meta.Require(t.r, meta.Key(meta.KindPiece, e.Piece), &piece); err != nil {
		return nil, err
	}
	if length, data := piece.Extents.Sum(); length != e.Len || data != e.Data || piece.Extents[0].Height != e.Height-1 {
		return nil, codec.Corruptf("piece %d does not fill the range that names it", e.Piece)
	}
	t.s.pieces.Set(e.Piece, piece.Extents)
	return piece.Extents, nil
}

// errStop ends a walk early.
var errStop = errors.New("stop")

// walk visits, in order and with their offsets, extents that tile what lies in
// [from, to) of those given, which start at offset at. A piece that lies wholly
// inside is visited as it is if whole says so, and any other is opened.
func (t trees) walk(extents meta.Extents, at, from, to uint64, whole func(*meta.Extent) bool, visit func(at uint64, e meta.Extent) error) error {
	for i := 0; i < len(extents) && at < to && from < to; i++ {
		e, start := &extents[i], at
		if at += e.Len; at <= from {
			continue
		}
		var err error
		switch {
		case e.Height == 0:
			lo, hi := max(start, from), min(at, to)
			err = visit(lo, trim(*e, lo-start, hi-lo))
		case from <= start && at <= to && whole(e):
			err = visit(start, *e)
		default:
			var inner meta.Extents
			if inner, err = t.open(e); err == nil {
				err = t.walk(inner, start, from, to, whole, visit)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// trim returns length bytes of a hole or a block, after the first skip.
func trim(e meta.Extent, skip, length uint64) meta.Extent {
	if e.IsBlock() {
		e.Offset, e.Data = e.Offset+uint32(skip), length
	}
	e.Len = length
	return e
}

// edit lays an extent over a file.
type edit struct {
	at uint64
	meta.Extent
}

func (e edit) end() uint64 { return e.at + e.Len }

// slice returns the edits that would copy [from, to) of a file to offset at. They
// share every piece that they can.
func (t trees) slice(root meta.Extents, from, to, at uint64) ([]edit, error) {
	var edits []edit
	err := t.walk(root, 0, from, to, always, func(offset uint64, e meta.Extent) error {
		edits = append(edits, edit{at + offset - from, e})
		return nil
	})
	return edits, err
}

func always(*meta.Extent) bool { return true }

// splice returns the root of a file of the given size that has the edits, which are
// in order and apart, and elsewhere what root has, or holes past its end.
func (t *txn) splice(root meta.Extents, edits []edit, size uint64) (meta.Extents, error) {
	out := make(meta.Extents, 0, len(root)+len(edits)+1)
	var done uint64
	push := func(_ uint64, e meta.Extent) error {
		done += e.Len
		if last := len(out) - 1; last >= 0 && continues(&out[last], &e) {
			out[last].Len += e.Len
			out[last].Data += e.Data
		} else {
			out = append(out, e)
		}
		return nil
	}
	keepUntil := func(end uint64) error {
		err := t.trees().walk(root, 0, done, end, always, push)
		if err == nil && done < end {
			err = push(done, meta.Extent{Len: end - done})
		}
		return err
	}
	for _, e := range edits {
		if err := errors.Join(keepUntil(e.at), push(e.at, e.Extent)); err != nil {
			return nil, err
		}
	}
	if err := keepUntil(size); err != nil {
		return nil, err
	}
	return t.build(out)
}

// continues reports whether two holes or two parts of a block can be one.
func continues(a, b *meta.Extent) bool {
	return a.Height == 0 && b.Height == 0 && a.IsBlock() == b.IsBlock() &&
		(!a.IsBlock() || a.Block == b.Block && uint64(a.Offset)+a.Len == uint64(b.Offset))
}

// build turns extents of any heights into a root, from the bottom up: at each height
// it gathers the extents of that height into pieces.
func (t *txn) build(extents meta.Extents) (_ meta.Extents, err error) {
	for height := uint8(0); ; height++ {
		if extents, err = t.widenRuns(extents, height); err != nil {
			return nil, err
		}
		if len(extents) <= rootFanout && runEnd(extents, 0, height) == len(extents) {
			return extents, nil
		}
		var above meta.Extents
		for i := 0; i < len(extents); {
			end := runEnd(extents, i, height)
			if end == i {
				above, i = append(above, extents[i]), i+1
			}
			for i < end {
				pieces := (end - i + fanout - 1) / fanout
				n := (end - i) / pieces
				above, i = append(above, t.newPiece(extents[i:i+n:i+n])), i+n
			}
		}
		extents = above
	}
}

// runEnd returns the end of the run of extents of a height that starts at i.
func runEnd(extents meta.Extents, i int, height uint8) int {
	for i < len(extents) && extents[i].Height == height {
		i++
	}
	return i
}

// widenRuns opens the neighbours of each run of a height that is too short to make
// a piece. That keeps the tree balanced.
func (t *txn) widenRuns(extents meta.Extents, height uint8) (meta.Extents, error) {
	for i := 0; i < len(extents); {
		end := runEnd(extents, i, height)
		if end == i || end-i >= rootFanout || end-i == len(extents) {
			i = max(end, i+1)
			continue
		}
		neighbour := end
		if i > 0 {
			neighbour = i - 1
		}
		inner, err := t.trees().open(&extents[neighbour])
		if err != nil {
			return nil, err
		}
		extents, i = slices.Replace(extents, neighbour, neighbour+1, inner...), min(i, neighbour)
	}
	return extents, nil
}

func (t *txn) newPiece(extents meta.Extents) meta.Extent {
	e := meta.Extent{Height: extents[0].Height + 1, Piece: t.totals.NextPiece}
	e.Len, e.Data = extents.Sum()
	t.totals.NextPiece++
	if t.counts.built == nil {
		t.counts.built = map[meta.PieceNo]meta.Extents{}
	}
	t.counts.built[e.Piece] = extents
	t.counts.add(meta.Extents{e}, 0) // so that it is settled even if nothing keeps it
	t.counts.add(extents, +1)
	return e
}
