package cas

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"sort"

	"github.com/qssfs/qssfs/internal/codec"
)

// PackNo is the metadata's name for a pack, known while the pack is still open.
type PackNo uint64

// Place is where a block is kept.
type Place struct {
	Pack PackNo
	// Offset counts the bytes of the pack's earlier blocks before compression.
	Offset uint32
}

// Ref is all that it takes to read a block and verify it.
type Ref struct {
	ID   BlockID
	Size uint32
	Place
}

// Frame is a run of blocks that is stored as a unit: as one zstd frame, or raw
// when Stored equals Size.
type Frame struct {
	Start, Size uint32 // the blocks' range, in the units of Place.Offset
	At, Stored  uint32 // the range in the pack's file
}

func (f Frame) holds(ref Ref) bool {
	return ref.Offset >= f.Start && uint64(ref.Offset)+uint64(ref.Size) <= uint64(f.Start)+uint64(f.Size)
}

func (f *Frame) layout(c *codec.Codec) {
	codec.U32(c, &f.Start)
	codec.U32(c, &f.Size)
	codec.U32(c, &f.At)
	codec.U32(c, &f.Stored)
	c.Require(f.Size <= maxFrame && f.Stored <= f.Size && f.At <= MaxObjectBytes, "frame")
}

// Frames are a pack's frames in order of Start.
type Frames []Frame

// after returns the index of the first frame that starts past offset.
func (fs Frames) after(offset uint32) int {
	return sort.Search(len(fs), func(i int) bool { return fs[i].Start > offset })
}

// Find returns the frame that holds a block.
func (fs Frames) Find(ref Ref) (Frame, bool) {
	if i := fs.after(ref.Offset); i > 0 && fs[i-1].holds(ref) {
		return fs[i-1], true
	}
	return Frame{}, false
}

// SizeFor returns the size of frame that a block was given, to be kept when it moves. The
// last frame is small only because its pack ended.
func (fs Frames) SizeFor(ref Ref) int {
	if i := fs.after(ref.Offset); 0 < i && i < len(fs) {
		return int(fs[i-1].Size)
	}
	return LargeFrame
}

func (fs *Frames) layout(c *codec.Codec) {
	codec.List(c, (*[]Frame)(fs), 16, "frames")
	for i := range *fs {
		(*fs)[i].layout(c)
	}
}

// Pack is what the metadata knows of a published pack. It never changes.
type Pack struct {
	Digest Digest
	Size   uint64
	Frames Frames
}

// Layout implements codec.Record.
func (p *Pack) Layout(c *codec.Codec) {
	c.Begin("pack")
	c.Fixed(p.Digest[:])
	codec.U64(c, &p.Size)
	p.Frames.layout(c)
}

// Content is the size of the pack's blocks before compression.
func (p *Pack) Content() uint64 { return p.Frames.content() }

func (fs Frames) content() (size uint64) {
	for _, f := range fs {
		size += uint64(f.Size)
	}
	return size
}

// Kind says what a pack is for.
type Kind uint8

// The kinds of pack.
const (
	DataPack  Kind = iota + 1
	LabelPack      // empty: it only tells whose shelf this is
	CopyPack       // part of a copy of the metadata
)

// Head starts a pack, and is repeated in its table of contents.
type Head struct {
	Kind  Kind
	Width Width
	Store StoreID
	No    PackNo
	// Nonce keeps a pack from ever having the name of one that was deleted.
	Nonce [8]byte
}

var packMagic = [4]byte{'Q', 'S', 'P', 'K'}

// Layout implements codec.Record.
func (h *Head) Layout(c *codec.Codec) {
	c.Begin("pack contents")
	magic := packMagic
	c.Fixed(magic[:])
	c.Require(magic == packMagic, "magic")
	if codec.U8(c, &h.Kind); h.Kind < DataPack || h.Kind > CopyPack {
		c.Fail(codec.Error{Fault: codec.UnknownType, Got: uint64(h.Kind)})
	}
	h.Width.Layout(c)
	c.Fixed(h.Store[:])
	codec.U64(c, &h.No)
	c.Fixed(h.Nonce[:])
}

// Layout passes a width byte as part of a record.
func (w *Width) Layout(c *codec.Codec) {
	if codec.U8(c, w); !w.Valid() {
		c.Fail(codec.Error{Fault: codec.InvalidIDWidth, Got: uint64(*w)})
		*w = Full // so that the rest of the layout can index by it
	}
}

// numbered returns the head of a new pack.
func (h Head) numbered(no PackNo) Head {
	h.No = no
	_, _ = rand.Read(h.Nonce[:]) // never fails
	return h
}

// TOC is a pack's table of contents, from which the block index can be rebuilt.
type TOC struct {
	Head
	Frames Frames
	Blocks []Ref // in order of Offset
}

// Layout implements codec.Record.
func (t *TOC) Layout(c *codec.Codec) {
	t.Head.Layout(c)
	t.Frames.layout(c)
	codec.List(c, &t.Blocks, int(t.Width)+8, "blocks")
	for i := range t.Blocks {
		b := &t.Blocks[i]
		if b.layout(c, t.Width); c.Decoding() {
			b.Pack = t.No
		}
	}
}

// layout passes all of a Ref but its pack.
func (r *Ref) layout(c *codec.Codec, width Width) {
	c.Fixed(r.ID[:width])
	codec.U32(c, &r.Offset)
	codec.U32(c, &r.Size)
	c.Require(r.Size > 0 && r.Size <= MaxBlock, "block size")
}

// footerSize covers the table's length (u64) and its checksum (u32).
const footerSize = 12

// trailer returns the bytes that end a pack: the table and the footer.
func (t *TOC) trailer() []byte {
	table := codec.Append(nil, t)
	sum := codec.Checksum(0, table)
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(table, uint64(len(table))), sum)
}

// ReadTOC reads the table of contents of a pack of the given size.
func ReadTOC(pack io.ReaderAt, size int64) (*TOC, error) {
	if size < footerSize || size > MaxObjectBytes {
		return nil, codec.Corruptf("a pack cannot have %d bytes", size)
	}
	var footer [footerSize]byte
	if err := readFull(pack, footer[:], size-footerSize); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(footer[:])
	if length > uint64(size-footerSize) {
		return nil, codec.Corruptf("the pack does not end in a table of contents")
	}
	table := make([]byte, length)
	if err := readFull(pack, table, size-footerSize-int64(length)); err != nil {
		return nil, err
	}
	if codec.Checksum(0, table) != binary.LittleEndian.Uint32(footer[8:]) {
		return nil, codec.Corruptf("the pack's table of contents fails its checksum")
	}
	var toc TOC
	return &toc, codec.Decode(table, &toc)
}

var errCutShort = codec.Corruptf("the pack is cut short")

func readFull(r io.ReaderAt, p []byte, off int64) error {
	n, err := r.ReadAt(p, off)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return errCutShort
	default:
		return err
	}
}

// Label returns the pack that marks a shelf as a store's own.
func Label(store StoreID, width Width) []byte {
	toc := TOC{Head: Head{Kind: LabelPack, Width: width, Store: store}}
	return append(codec.Append(nil, &toc.Head), toc.trailer()...)
}

// Shelved is one pack on a shelf, as an io.ReaderAt.
type Shelved struct {
	Shelf  Shelf
	Digest Digest
}

// ReadAt implements io.ReaderAt.
func (s Shelved) ReadAt(p []byte, off int64) (int, error) { return s.Shelf.ReadAt(s.Digest, p, off) }
