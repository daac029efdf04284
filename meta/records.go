package meta

import (
	"math"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
)

// Block says where a block is, and how many extents name it.
type Block struct {
	Size  uint64
	Place cas.Place
	Refs  uint64
}

// Ref returns what it takes to read the block.
func (b *Block) Ref(id cas.BlockID) cas.Ref {
	return cas.Ref{ID: id, Size: uint32(b.Size), Place: b.Place}
}

// Layout implements codec.Record.
func (b *Block) Layout(c *codec.Codec) {
	const placeLen = 16
	c.Begin("block")
	codec.U64(c, &b.Size)
	pathLen, offset := uint8(placeLen), uint64(b.Place.Offset)
	codec.U8(c, &pathLen)
	c.Require(pathLen == placeLen, "path length")
	codec.U64(c, &b.Place.Pack)
	codec.U64(c, &offset)
	b.Place.Offset = uint32(offset)
	codec.U64(c, &b.Refs)
	c.Require(b.Size > 0 && b.Size <= cas.MaxBlock, "size")
	c.Require(offset <= math.MaxUint32, "path")
}

// Entry is a name in a directory, found by that name.
type Entry struct {
	Ino      Ino
	Type     uint32 // the S_IFMT bits of the inode's mode
	Position uint64 // of its Listing
}

// Layout implements codec.Record.
func (e *Entry) Layout(c *codec.Codec) {
	c.Begin("entry")
	codec.U64(c, &e.Ino)
	codec.U32(c, &e.Type)
	codec.U64(c, &e.Position)
}

// Listing is a name in a directory, found by its position. Positions follow the
// order of creation and are never reused, so a listing can resume at any of them.
type Listing struct {
	Ino  Ino
	Type uint32
	Name string
}

// Layout implements codec.Record.
func (l *Listing) Layout(c *codec.Codec) {
	c.Begin("listing")
	codec.U64(c, &l.Ino)
	codec.U32(c, &l.Type)
	c.String(&l.Name, "name")
}

// Xattr is the value of an extended attribute.
type Xattr struct{ Value []byte }

// Layout implements codec.Record.
func (x *Xattr) Layout(c *codec.Codec) {
	c.Begin("xattr")
	c.Bytes(&x.Value, "value")
}

// Marker is the value of a key that says it all.
type Marker struct{}

// Layout implements codec.Record.
func (*Marker) Layout(c *codec.Codec) { c.Begin("marker") }

// Policy is a set of rules for a Bucket.
type Policy uint32

// The rules.
const (
	Frozen      Policy = 1 << iota // a snapshot: nothing in it changes
	Locked                         // no writes
	WriteOnce                      // no overwrite or delete
	Public                         // RESP reads need no password
	ContentKeys                    // RESP keys are the values' hashes
	Adopting                       // not every inode of the bucket carries its Realm yet
)

// Bucket holds the rules and totals of a realm: a bucket that was given rules, or
// a snapshot. A plain top-level directory needs none.
type Bucket struct {
	Ctime     int64
	Name      string
	Policy    Policy
	MaxSize   uint64 // zero for no limit
	KeepUntil int64  // Unix seconds before which a snapshot stays
	Password  []byte // hashed; empty for none
	Files     uint64 // names of regular files
	Bytes     uint64 // their sizes
	Source    Ino    // the directory that a snapshot was taken of, while the snapshot has a name
}

// Layout implements codec.Record.
func (b *Bucket) Layout(c *codec.Codec) {
	c.Begin("bucket")
	codec.U64(c, &b.Ctime)
	c.String(&b.Name, "name")
	codec.U32(c, &b.Policy)
	codec.U64(c, &b.MaxSize)
	codec.U64(c, &b.KeepUntil)
	c.Bytes(&b.Password, "password")
	codec.U64(c, &b.Files)
	codec.U64(c, &b.Bytes)
	codec.U64(c, &b.Source)
}

// Totals are the store's counters. Sizes are those of regular files that have a name.
type Totals struct {
	NextIno   Ino
	NextPiece PieceNo
	Inodes    uint64
	// Files and Bytes leave snapshots out; the rest take them in.
	Files, Bytes       uint64
	SnapshotBytes      uint64
	DataBytes          uint64 // not holes
	InlineBytes        uint64
	Blocks, BlockBytes uint64 // with a count above zero
}

// Layout implements codec.Record.
func (t *Totals) Layout(c *codec.Codec) {
	c.Begin("totals")
	codec.U64(c, &t.NextIno)
	codec.U64(c, &t.NextPiece)
	for _, n := range t.Sums() {
		codec.U64(c, n)
	}
}

// Sums returns the fields that add records up.
func (t *Totals) Sums() [8]*uint64 {
	return [...]*uint64{&t.Inodes, &t.Files, &t.Bytes, &t.SnapshotBytes, &t.DataBytes, &t.InlineBytes, &t.Blocks, &t.BlockBytes}
}

// PackTotals sum the recorded packs.
type PackTotals struct {
	Last                   cas.PackNo // the highest number ever recorded
	Packs, Stored, Content uint64
}

// Layout implements codec.Record.
func (t *PackTotals) Layout(c *codec.Codec) {
	c.Begin("pack totals")
	codec.U64(c, &t.Last)
	codec.U64(c, &t.Packs)
	codec.U64(c, &t.Stored)
	codec.U64(c, &t.Content)
}

// PackUse exists for each pack that a Block names.
type PackUse struct {
	Live     uint64 // the sizes of its blocks with a count above zero
	Verified int64  // Unix nanoseconds when it was written, or last read through
	Damaged  bool   // a bad block was found in it
}

// Layout implements codec.Record.
func (u *PackUse) Layout(c *codec.Codec) {
	c.Begin("pack use")
	codec.U64(c, &u.Live)
	codec.U64(c, &u.Verified)
	c.Bool(&u.Damaged, "damage flag")
}
