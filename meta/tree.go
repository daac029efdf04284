package meta

import (
	"math"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
)

// PieceNo names a piece. None is used twice.
type PieceNo uint64

// Extent is Len bytes of a file: a hole, part of a block, or all of a piece.
type Extent struct {
	Len  uint64
	Data uint64 // how much of Len is not holes
	// Height is zero for a hole or a block, and for a piece one more than the
	// height of the extents in it.
	Height uint8
	Offset uint32 // in Block
	Block  cas.BlockID
	Piece  PieceNo
}

// IsBlock reports whether the extent is part of a block.
func (e *Extent) IsBlock() bool { return e.Height == 0 && e.Data > 0 }

// Extents are consecutive ranges of a file.
type Extents []Extent

// Sum returns the extents' length, and how much of that is not holes.
func (es Extents) Sum() (length, data uint64) {
	for i := range es {
		length += es[i].Len
		data += es[i].Data
	}
	return length, data
}

// Tree is one node of a file's tree: extents that all have the same height.
type Tree struct {
	Width   cas.Width
	Extents Extents
}

// maxHeight is far above that of the largest file's tree.
const maxHeight = 32

// The ids of the blocks come first, one for each extent that is a block.
func (t *Tree) layout(c *codec.Codec) {
	var ids []cas.BlockID
	var height uint8
	if !c.Decoding() && len(t.Extents) > 0 {
		height = t.Extents[0].Height
		for i := range t.Extents {
			if t.Extents[i].IsBlock() {
				ids = append(ids, t.Extents[i].Block)
			}
		}
	}
	layoutIDs(c, &t.Width, &ids)
	codec.U8(c, &height)
	c.Require(height <= maxHeight, "height")
	codec.List(c, (*[]Extent)(&t.Extents), 24, "extents")
	var total uint64
	for i := range t.Extents {
		e := &t.Extents[i]
		ref := uint64(e.Piece) + uint64(e.Offset)
		codec.U64(c, &e.Len)
		codec.U64(c, &e.Data)
		if codec.U64(c, &ref); !c.Decoding() {
			continue
		}
		c.Require(e.Len > 0 && e.Len <= math.MaxInt64-total && e.Data <= e.Len, "extent")
		total += e.Len
		switch e.Height = height; {
		case height > 0:
			e.Piece = PieceNo(ref)
		case e.Data == 0:
			c.Require(ref == 0, "extent")
		case len(ids) > 0 && e.Data == e.Len && ref < cas.MaxBlock && e.Len <= cas.MaxBlock-ref:
			e.Block, e.Offset, ids = ids[0], uint32(ref), ids[1:]
		default:
			c.Require(false, "extent")
		}
	}
	c.Require(len(ids) == 0, "ids")
}

// layoutIDs passes a list of ids. An empty one is written with width zero.
func layoutIDs(c *codec.Codec, width *cas.Width, ids *[]cas.BlockID) {
	w := *width
	if len(*ids) == 0 {
		w = 0
	}
	codec.U8(c, &w)
	invalid := codec.Error{Fault: codec.InvalidIDWidth, Got: uint64(w)}
	if w != 0 && !w.Valid() {
		c.Fail(invalid)
		return
	}
	if codec.List(c, ids, max(int(w), 1), "ids"); w == 0 && len(*ids) > 0 {
		c.Fail(invalid)
		return
	}
	for i := range *ids {
		c.Fixed((*ids)[i][:w])
	}
	if c.Decoding() {
		*width = w
	}
}

func (t *Tree) layoutOfSize(c *codec.Codec, size uint64) {
	t.layout(c)
	length, _ := t.Extents.Sum()
	c.Require(length == size, "size")
}

// Piece is a node of one or more files' trees, below the root. Only its count
// ever changes.
type Piece struct {
	Refs uint64
	Tree
}

// Layout implements codec.Record.
func (p *Piece) Layout(c *codec.Codec) {
	c.Begin("piece")
	codec.U64(c, &p.Refs)
	p.layout(c)
}
